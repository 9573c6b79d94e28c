"""Outputs that outlast their page or their kernel."""

import json
import re
import time

import pytest
from playwright.sync_api import expect

from rig import until

pytestmark = pytest.mark.browser
LOAD = "%load_ext accel_widget\n%config Accel.interval = 0.3\n"
UNTIL_TOLD = "import os, time\nopen('began', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.05)"
DATED = re.compile(r"^Not live: a snapshot from \d{4}-\d\d-\d\d \d\d:\d\d:\d\d")
# Adds a sample that the test can find again in the timeline.
RECORD = """
import time
from accel_widget.session.kernel import session
from accel_widget.usage.record import Point
def record(gib):
    now, used = time.time(), gib << 30
    point = Point(now - 0.1, now, None, used, used, 50, None, None, needed=used)
    with session().record.lock:
        session().record.add_point("nvidia:1", None, point)
"""
# Every message of the reader thread is lost, as when a cell trips the server's rate limit.
LOSE_MESSAGES = """
import accel_widget, ipywidgets
real, ipywidgets.Widget._send = ipywidgets.Widget._send, lambda *args, **kwargs: None
accel_widget.pin(1)
record(71)
time.sleep(1.5)
ipywidgets.Widget._send = real
"""


def shows_only_the_snapshot(notebook):
    expect(notebook.snapshot).to_be_visible()
    expect(notebook.snapshot).to_contain_text(DATED)
    expect(notebook.snapshot).to_contain_text("If no cell is running, run this one.")
    expect(notebook.widget).to_have_count(0)
    shown = notebook.output(0).inner_text()
    for text in ("Loading widget", "Error displaying", "pip install", "Current pin", "kernel that has ended"):
        assert text not in shown


def open_without_a_kernel(page, path):
    page.evaluate(
        """async path => {
            jupyterapp.shell.currentWidget.context.model.dirty = false;
            jupyterapp.shell.currentWidget.dispose();
            const kernelPreference = {shouldStart: false, canStart: false};
            await jupyterapp.commands.execute("docmanager:open", {path, kernelPreference});
        }""",
        path,
    )


def marked_samples(notebook):
    """Read with the keyboard, from the oldest."""
    timeline = notebook.widget.get_by_role("slider", name="Timeline of nvidia:1")
    timeline.press("Home")
    values = []
    for _ in range(int(timeline.get_attribute("aria-valuemax")) + 1):
        values.append(timeline.get_attribute("aria-valuetext"))
        notebook.page.keyboard.press("ArrowRight")
    return sorted(set(re.findall(r"(\d+)\.0 GiB this notebook", " ".join(values))))


def test_a_reopened_notebook_shows_a_dated_snapshot_and_nothing_that_looks_live(machine, start_lab):
    machine.nvidia(2)
    lab = start_lab()
    notebook = lab.open(
        f"{LOAD}%accel pin 1\n%accel", "import ipywidgets; ipywidgets.Button(description='Mine')"
    )
    page, saved = notebook.page, machine.notebooks / "work.ipynb"
    notebook.run(0)
    notebook.run(1)
    expect(notebook.button("Unpin nvidia:1")).to_be_visible()

    def reopen_with_a_new_kernel():
        notebook.command("docmanager:save")
        notebook.restart()
        page.reload()
        notebook.settle()

    reopen_with_a_new_kernel()
    expect(notebook.output(0)).to_contain_text("model not found")  # It is there, and hidden.
    shows_only_the_snapshot(notebook)
    expect(notebook.output(1).get_by_text("model not found")).to_be_visible()  # Not ours to hide.

    notebook.run(0)
    notebook.expect_liveness("live")
    expect(notebook.widget).to_be_visible()
    notebook.command("@jupyter-widgets/jupyterlab-manager:saveWidgetState")
    assert until(
        lambda: notebook.command("docmanager:save") or "widgets" in json.loads(saved.read_text())["metadata"]
    )
    reopen_with_a_new_kernel()
    expect(notebook.output(0)).to_contain_text("kernel that has ended")
    shows_only_the_snapshot(notebook)

    # Two days later, with no kernel.
    notebook.command("notebook:shutdown-kernel")
    page.clock.install(time=time.time() + 50 * 3600)
    open_without_a_kernel(page, "work.ipynb")
    expect(notebook.snapshot).to_contain_text(", 2 d ago.")
    shows_only_the_snapshot(notebook)

    # A change from outside makes it untrusted.
    saved.with_name("theirs.ipynb").write_text(saved.read_text().replace("'Mine'", "'Theirs'"))
    open_without_a_kernel(page, "theirs.ipynb")
    shows_only_the_snapshot(notebook)
    assert not re.search("ago|customElements|display:none", notebook.output(0).inner_text())
    assert lab.kernels() == []


def test_the_cards_and_the_whole_timeline_return_after_lost_messages_and_after_a_reload(machine, start_lab):
    machine.nvidia(2)
    notebook = start_lab().open(
        f"{LOAD}{RECORD}\n%accel\nrecord(63)", f"{LOSE_MESSAGES}\n{UNTIL_TOLD}", f"record(77)\n{UNTIL_TOLD}"
    )
    page, began, go = notebook.page, machine.notebooks / "began", machine.notebooks / "go"
    notebook.run(0)
    notebook.expect_liveness("live")

    notebook.begin(1)
    until(began.exists)
    notebook.expect_liveness("stale")
    go.touch()
    expect(notebook.button("Unpin nvidia:1")).to_be_visible()
    notebook.expect_liveness("live")
    assert until(lambda: marked_samples(notebook) == ["63", "71"])

    began.unlink()
    go.unlink()
    notebook.begin(2)
    until(began.exists)
    notebook.command("docmanager:save")
    page.reload()
    expect(notebook.output(0)).to_contain_text("Loading widget", timeout=60_000)
    shows_only_the_snapshot(notebook)
    expect(notebook.snapshot).to_contain_text("-m accel_widget watch")
    go.touch()
    notebook.expect_liveness("live")
    expect(notebook.widget).to_be_visible()
    expect(notebook.snapshot).to_be_hidden()
    assert marked_samples(notebook) == ["63", "71", "77"]
