"""The JupyterLab plugin: the gauge in the status bar, and the cards that it opens."""

import os
import re

import pytest
from playwright.sync_api import expect

from rig import CHECKOUT, GIB, until

pytestmark = pytest.mark.browser
AXE = CHECKOUT / "js/node_modules/axe-core/axe.min.js"
LOAD = "%load_ext accel_widget\n%config Accel.interval = 0.3\n"
UNTIL_TOLD = "import os, time\nopen('began', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.05)"
# Enough of them that Lab's full windowing takes the first cell out of the page.
FILLER = ["#\n" * 12] * 30
SHORT_OF = """
from accel_widget.usage.figures import Shortage
from accel_widget.usage.record import UsageRecord
found = tuple(Shortage(device, f"{{device}} is nearly full", ".", None, None) for device in {devices!r})
UsageRecord.shortages = property(lambda record: found, lambda record, value: None)
"""
CHANGE_FRAMES = """
import json
from accel_widget.widget.live import LiveWidget
def with_status(*args, real=LiveWidget._with_status, **kwargs):
    return json.dumps(json.loads(real(*args, **kwargs)) | {changes})
LiveWidget._with_status = with_status
"""
RED = "rgb(194, 47, 47)"


def count_requests(notebook):
    """From now on, `sent` has the type of each message that the page sends to the kernel."""
    notebook.page.evaluate(
        f"""() => {{
            window.sent = [];
            {notebook.KERNEL}.anyMessage.connect((_, {{ msg, direction }}) => {{
                if (direction === "send") sent.push(msg.header.msg_type);
            }});
        }}"""
    )


def expect_liveness(notebook, liveness):
    expect(notebook.bar).to_have_attribute("data-liveness", liveness)


@pytest.mark.parametrize("app", ["jupyterlab", "notebook"])
def test_the_gauge_and_its_cards_are_live_after_a_reload_during_a_cell(machine, start_lab, app):
    machine.nvidia(2)
    holder = machine.start(notebook="/x/theirs.ipynb")
    machine.set("nvidia:0", used=GIB, compute=f"{holder}:{GIB}")
    notebook = start_lab(app=app).open(f"{LOAD}%accel pin 1\n%accel", UNTIL_TOLD)
    page, bar, popup = notebook.page, notebook.bar, notebook.popup
    expect(bar).to_have_count(0)
    notebook.run(0)
    expect(bar).to_contain_text("nvidia:1")
    notebook.begin(1)
    assert until((machine.notebooks / "began").exists)
    notebook.command("docmanager:save")
    page.reload()

    machine.set("nvidia:1", used=9 * GIB, load=55)
    expect(bar).to_have_text("nvidia:19.0 / 79.6 GiB · 55% loadRAM28.0 / 128.0 GiB", timeout=90_000)
    expect(bar).to_be_in_viewport(ratio=1)
    expect(notebook.snapshot).to_be_visible()
    bar.click()
    expect(popup).to_be_in_viewport(ratio=1)
    expect(popup).to_contain_text("This page has missed part of the timeline.")
    machine.set("nvidia:1", used=20 * GIB)
    meter = popup.get_by_role("meter", name="nvidia:1 memory")
    expect(meter).to_have_attribute("aria-valuenow", str(20 * GIB))
    popup.get_by_role("button", name="Show nvidia:0").click()
    expect(popup.locator(".accel-panel")).to_contain_text("theirs.ipynb")
    expect(popup.locator("button:not(.accel-select)")).to_have_count(0)

    (machine.notebooks / "go").touch()
    notebook.expect_liveness("live")
    expect(popup).not_to_contain_text("missed")
    expect_liveness(notebook, "live")


def test_the_plugin_sends_nothing_and_the_idle_kernel_is_culled(machine, start_lab):
    machine.nvidia(2)
    options = ("cull_idle_timeout=25", "cull_interval=1", "cull_connected=True")
    lab = start_lab(*(f"--MappingKernelManager.{option}" for option in options))
    notebook = lab.open(f"{LOAD}%config Accel.pause_after = 3\n%accel", *FILLER)
    notebook.run(0)
    expect(notebook.widget).to_be_visible()
    # Cards that are in sight would wake the kernel at any input.
    notebook.scroll_to(len(FILLER))
    expect(notebook.widget).not_to_be_in_viewport()
    expect_liveness(notebook, "paused")
    expect(notebook.bar).to_contain_text("Paused")
    expect(notebook.bar.locator(".accel-item").first).to_have_css("filter", "grayscale(1)")

    count_requests(notebook)
    notebook.bar.click()
    notebook.popup.get_by_role("button", name="Show nvidia:1").click()
    notebook.popup.get_by_role("slider").first.press("Home")
    expect_liveness(notebook, "paused")
    assert until(lambda: notebook.page.keyboard.press("Shift") or not lab.kernels(), 90)
    assert "comm_msg" not in notebook.page.evaluate("sent")
    assert set(notebook.page.evaluate("sent")) <= {"kernel_info_request"}  # Lab's own, as it reconnects.


@pytest.mark.parametrize(
    "host", [{}, {"windowing": "full"}, {"app": "notebook"}], ids=["lab", "lab-full", "notebook"]
)
def test_the_gauge_replaces_the_strip_and_input_in_the_notebook_still_wakes_it(machine, start_lab, host):
    machine.nvidia(1)
    notebook = start_lab(**host).open(f"{LOAD}%config Accel.pause_after = 3\n%accel", *FILLER)
    notebook.run(0)
    expect(notebook.widget).to_be_visible()
    notebook.scroll_to(len(FILLER))
    expect(notebook.strip).to_have_count(1)
    expect(notebook.strip).to_be_hidden()
    expect_liveness(notebook, "paused")
    machine.set("nvidia:0", used=9 * GIB)
    notebook.page.mouse.move(600, 500)
    expect(notebook.bar).to_contain_text("9.0 / 79.6 GiB")

    if "app" not in host:
        notebook.command("statusbar:toggle")
        expect(notebook.strip).to_be_visible()
        notebook.command("statusbar:toggle")
        expect(notebook.strip).to_be_hidden()
        expect(notebook.bar).to_be_visible()


def test_the_gauge_follows_the_current_notebook_and_prefers_real_hardware(machine, start_lab):
    machine.nvidia(2)
    lab = start_lab()
    lab.open(f"{LOAD}%accel pin 0\n%accel", name="other.ipynb").page.close()
    notebook = lab.open(f"{LOAD}%accel demo cluster", "%accel demo", "%accel pin 1\n%accel", "%accel demo")
    page, bar = notebook.page, notebook.bar

    def switch_to(path):
        page.evaluate("path => jupyterapp.commands.execute('docmanager:open', {path}).then(() => null)", path)
        page.wait_for_function("path => jupyterapp.shell.currentWidget.context.path === path", arg=path)
        notebook.settle()

    switch_to("work.ipynb")
    notebook.run(0)
    expect(bar).to_contain_text(re.compile(r"^SimulatedCluster\d+ devices · \d+ free"))
    bar.click()
    expect(notebook.popup.locator(".accel-node").first).to_be_visible()
    notebook.run(1)
    expect(bar).to_contain_text(re.compile("^Simulated.*RAM"))
    notebook.run(2)
    notebook.run(3)
    expect(notebook.widget).to_have_count(4)
    expect(bar).to_contain_text(re.compile("^nvidia:1"))

    switch_to("other.ipynb")
    expect(bar).to_have_count(0)
    expect(notebook.popup).to_have_count(0)
    notebook.run(0)
    expect(bar).to_contain_text(re.compile("^nvidia:0"))
    switch_to("work.ipynb")
    expect(bar).to_contain_text(re.compile("^nvidia:1"))
    notebook.command("notebook:clear-all-cell-outputs")
    expect(bar).to_have_count(0)


def test_a_stale_restarted_or_dead_kernel_never_looks_live(machine, start_lab):
    machine.nvidia(1)
    # The call holds Python's lock until the pipe is opened for writing.
    hold_the_gil = "import ctypes; ctypes.PyDLL(None).open(b'pipe', 0);"
    os.mkfifo(machine.notebooks / "pipe")
    notebook = start_lab().open(f"{LOAD}%accel", hold_the_gil, "import os; os.kill(os.getpid(), 9)", "1")
    bar = notebook.bar
    notebook.run(0)
    expect_liveness(notebook, "live")
    notebook.begin(1)
    expect(bar).to_contain_text("Stale")
    (machine.notebooks / "pipe").write_text("")
    expect_liveness(notebook, "live")

    notebook.restart()
    expect(bar).to_have_text("Accelerators ○ Disconnected")
    notebook.run(0)
    expect_liveness(notebook, "live")
    notebook.begin(2)
    expect(bar).to_have_text("Accelerators ○ Disconnected")
    notebook.page.locator(".jp-Dialog .jp-mod-accept").click()  # "The kernel appears to have died."
    bar.click()
    expect(notebook.popup).to_contain_text("The kernel has restarted or ended.")
    notebook.settle()
    notebook.run(3)
    expect(bar).to_have_count(0)
    expect(notebook.popup).to_have_count(0)


def test_eight_devices_fit_and_what_is_short_of_memory_is_red(machine, start_lab):
    machine.nvidia(8).set("nvidia:5", used=60 * GIB)
    shortages = SHORT_OF.format(devices=("nvidia:2", "cpu", "/dev/shm"))
    notebook = start_lab().open(f"{LOAD}%accel pin 0,1,2,3,4,5,6,7\n%accel", shortages)
    page, bar = notebook.page, notebook.bar
    page.set_viewport_size({"width": 1280, "height": 800})
    notebook.run(0)
    expect(bar).to_contain_text("8 devicesnvidia:5 60.0 / 79.6 GiB")
    expect(bar.locator(".accel-bars i")).to_have_count(8)
    expect(bar.locator(".accel-short")).to_have_count(0)
    expect(bar.get_by_text("60.0 / 79.6 GiB")).to_be_visible()

    notebook.run(1)
    expect(bar.locator(".accel-short")).to_contain_text(["nvidia:2", "RAM", "/dev/shm"])
    expect(bar.locator(".accel-short").first).to_have_css("color", RED)
    expect(bar).to_have_accessible_name(re.compile("/dev/shm is nearly full"))
    for width in (1280, 1000):
        page.set_viewport_size({"width": width, "height": 800})
        expect(page.locator(".jp-StatusBar-Right")).to_be_in_viewport(ratio=1)
        expect(bar.get_by_text("RAM", exact=True)).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("dark", [False, True], ids=["light", "dark"])
def test_the_keyboard_opens_and_closes_the_cards_in_both_themes(machine, start_lab, dark):
    machine.nvidia(2)
    notebook = start_lab(dark=dark).open(f"{LOAD}{SHORT_OF.format(devices=('cpu',))}\n%accel")
    page, bar, popup = notebook.page, notebook.bar, notebook.popup
    notebook.run(0)
    notebook.expect_liveness("live")
    bar.press("Enter")
    expect(bar).to_have_attribute("aria-expanded", "true")
    expect(popup.locator("section")).to_have_css("color", "rgb(231, 234, 238)" if dark else "rgb(27, 31, 36)")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(popup.get_by_role("button", name="Show nvidia:1")).to_be_focused()

    if AXE.exists() or os.environ.get("CI"):
        page.evaluate(AXE.read_text())
        check = "axe.run(['#accel-widget-status', '#accel-widget-cards']).then(found => found.violations)"
        # On a slow machine, a card can be greyed as late for a moment.
        assert any(page.evaluate(check) == [] for _ in range(5)), [
            (found["id"], found["nodes"][0]["failureSummary"]) for found in page.evaluate(check)
        ]

    page.keyboard.press("Escape")
    expect(popup).to_have_count(0)
    expect(bar).to_be_focused()
    page.keyboard.press("Space")
    expect(popup).to_be_visible()
    page.mouse.click(1200, 200)
    expect(popup).to_have_count(0)


def test_frames_of_another_release_leave_the_strip_and_break_nothing(machine, start_lab):
    machine.nvidia(1)
    newer, broken = (CHANGE_FRAMES.format(changes=each) for each in ({"format": 99}, {"activity": {}}))
    notebook = start_lab().open(f"{LOAD}{newer}\n%accel", f"{LOAD}%accel", broken, "6 * 7", *FILLER)
    errors = []
    notebook.page.on("pageerror", lambda error: errors.append(error.stack))
    notebook.run(0)
    notebook.expect_liveness("live")
    notebook.scroll_to(len(FILLER))
    expect(notebook.strip).to_be_visible()
    expect(notebook.bar).to_have_count(0)

    notebook.restart()
    notebook.run(1)
    expect_liveness(notebook, "live")
    notebook.run(2)
    expect(notebook.bar).to_have_count(0)
    expect(notebook.run(3)).to_contain_text("42")
    assert [stack for stack in errors if "plugin.js" in stack] == []
