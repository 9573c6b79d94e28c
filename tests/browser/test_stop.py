"""The panel's holders, and their Stop button."""

import psutil
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_the_panel_says_what_a_holder_runs_and_stops_it_after_a_question(holders, start_lab):
    orphan = holders.hold(holders.start("<img src=x>", "--token", "hunter2", orphan=True), 40)
    (holders.machine.notebooks / "sweep/<img src=x>").touch()
    suspect = holders.start()
    holders.hold(None, 9, kept_by=[suspect])
    notebook = start_lab().open("%load_ext accel_widget\n%config Accel.interval = 0.3\n%accel")
    notebook.run(0)
    lines = notebook.panel.get_by_role("listitem")
    line = lines.filter(has_text=f"PID {orphan}")
    for words in ("train.py <img src=x> --token …", "in ~/notebooks/sweep", "parent has ended"):
        expect(line).to_contain_text(words)
    expect(lines.filter(has_text=f"PID {suspect}")).to_contain_text("suspect")

    answer = notebook.widget.locator(".accel-answer")
    line.get_by_role("button").press("Enter")
    expect(answer).to_contain_text("Whatever it has not written to disk is lost.")
    expect(notebook.button("Keep it")).to_be_focused()
    notebook.button("Keep it").click()
    expect(answer).to_be_empty()
    assert psutil.pid_exists(orphan)
    line.get_by_role("button").click()
    notebook.button("Stop it").click()
    expect(answer).to_contain_text("nvidia:0 got 40.0 GiB back")
    expect(line).to_have_count(0)
    assert "hunter2" not in notebook.page.content()
