import json
import time

import pytest
from playwright.sync_api import expect

from rig import GIB, until
from rig.kernel import START_CUDA

pytestmark = pytest.mark.browser
LOAD = "%load_ext accel_widget\n%config Accel.interval = 0.3\n"
SHOW_MASK = "import os; print('mask', os.environ.get('CUDA_VISIBLE_DEVICES'))"
UNTIL_TOLD = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)"


def test_a_click_sets_the_variable_and_the_magic_can_be_copied(machine, start_lab):
    machine.nvidia(3)
    notebook = start_lab(CUDA_VISIBLE_DEVICES="1,2").open(f"{LOAD}%accel", SHOW_MASK, "%accel unpin")
    notebook.run(0)
    expect(notebook.widget.get_by_role("meter", name="nvidia")).to_have_count(2)
    expect(notebook.snapshot).to_be_hidden()
    expect(notebook.card("nvidia:0")).to_contain_text("Outside this notebook's allocation")
    expect(notebook.card("nvidia:0").locator("[data-kind]")).to_have_count(0)

    notebook.button("Pin nvidia:2").click()
    expect(notebook.card("nvidia:2")).to_contain_text("cuda:0")
    expect(notebook.panel).to_contain_text("In your code: cuda:0")
    expect(notebook.run(1)).to_contain_text("mask 2")
    notebook.button("Copy the pin's code").click()
    assert notebook.page.evaluate("navigator.clipboard.readText()") == "%accel pin 2"

    machine.fail("nvidia:0", 15)
    expect(notebook.card("nvidia:0")).to_contain_text("cannot reach nvidia:0: GPU is lost.")
    notebook.select("nvidia:0")
    expect(notebook.panel).to_contain_text("cannot reach nvidia:0: GPU is lost. Use another GPU.")
    machine.fail("nvidia:0", None)

    notebook.run(2)
    expect(notebook.widget).not_to_contain_text("Pinned")
    notebook.run(0)
    expect(notebook.widget).to_have_count(1)
    notebook.reload()
    notebook.button("Pin nvidia:1").click()
    expect(notebook.button("Unpin nvidia:1")).to_be_visible()


def test_during_a_cell_the_gauge_moves_and_a_click_is_pending(machine, start_lab):
    machine.nvidia(2)
    notebook = start_lab().open(f"{LOAD}%accel\n{UNTIL_TOLD}", SHOW_MASK)
    notebook.begin(0)
    meter = notebook.widget.get_by_role("meter", name="nvidia:1 memory")
    for used in (10 * GIB, 60 * GIB):
        machine.set("nvidia:1", used=used)
        expect(meter).to_have_attribute("aria-valuenow", str(used))
    assert until(
        lambda: 0.7 < meter.locator("i").bounding_box()["width"] / meter.bounding_box()["width"] < 0.8
    )

    for device in ("nvidia:0", "nvidia:1", "nvidia:0"):  # The third click takes back the first.
        notebook.button(f"Pin {device}").click()
    notebook.page.wait_for_timeout(1000)
    expect(notebook.button("Pin nvidia:1")).to_have_text("Pin pending…")
    expect(notebook.widget).not_to_contain_text("Pinned")
    (machine.notebooks / "go").touch()
    expect(notebook.card("nvidia:1")).to_contain_text("Pinned")
    expect(notebook.run(1)).to_have_text("mask 1")


def test_paused_stale_and_restarted_look_so(machine, start_lab):
    machine.nvidia(1)
    hold_the_gil = "import ctypes; ctypes.PyDLL(None).sleep(7);"
    notebook = start_lab().open(f"{LOAD}%config Accel.pause_after = 2\n%accel", hold_the_gil)
    notebook.run(0)
    page = notebook.page
    for resume in (lambda: page.mouse.move(600, 600), lambda: page.keyboard.press("Shift")):
        expect(notebook.widget).to_contain_text("Paused")
        expect(notebook.widget.locator(".accel-grid")).to_have_css("filter", "grayscale(1)")
        resume()
        notebook.expect_liveness("live")
    notebook.begin(1)
    notebook.expect_liveness("stale")
    notebook.expect_liveness("live")

    notebook.select("nvidia:0")
    notebook.button("Pin nvidia:0").click()
    expect(notebook.card("nvidia:0")).to_contain_text("Pinned")
    notebook.restart()
    expect(notebook.widget).to_contain_text("The kernel has restarted")
    expect(notebook.widget).not_to_contain_text("Pinned")
    expect(notebook.card("nvidia:0")).to_contain_text("Disconnected")
    expect(notebook.widget.locator("[data-kind]")).to_have_count(0)


def test_the_server_culls_an_idle_kernel_after_docked_cards_and_with_the_strip_open(machine, start_lab):
    machine.nvidia(1)
    options = ("cull_idle_timeout=10", "cull_interval=1", "cull_connected=True")
    lab = start_lab(*(f"--MappingKernelManager.{option}" for option in options), plugin=False)
    notebook = lab.open(f"{LOAD}%config Accel.pause_after = 3\n%accel", *["#\n" * 40] * 4)
    notebook.run(0)
    notebook.expect_liveness("live")
    page = notebook.page
    notebook.command("notebook:create-output-view")
    expect(notebook.widget).to_have_count(2)
    page.locator(".jp-Notebook .jp-InputPrompt").first.click()
    notebook.scroll_to(4)
    expect(notebook.widget.first).not_to_be_in_viewport()
    page.wait_for_timeout(500)
    expect(notebook.strip).to_have_count(0)  # The docked cards are in sight.
    page.locator(".lm-TabBar-tab", has_text="Output View").locator(".lm-TabBar-tabCloseIcon").click()
    expect(notebook.strip).to_contain_text("nvidia:0")
    assert lab.kernels()
    deadline = time.monotonic() + 60
    while lab.kernels() and time.monotonic() < deadline:
        notebook.page.wait_for_timeout(500)
    assert (lab.kernels(), notebook.strip.count()) == ([], 1)
    notebook.command("notebook:clear-all-cell-outputs")
    expect(notebook.strip).to_have_count(0)


def test_the_keyboard_pins_and_keeps_its_focus(machine, start_lab):
    machine.nvidia(2)
    notebook = start_lab().open(f"{LOAD}%accel")
    notebook.run(0)
    notebook.button("Pin nvidia:0").focus()
    notebook.page.keyboard.press("Tab")
    notebook.page.keyboard.press("Enter")
    expect(notebook.button("Unpin nvidia:1")).to_be_focused()
    notebook.page.wait_for_timeout(1000)
    notebook.page.keyboard.press("Space")
    expect(notebook.button("Pin nvidia:1")).to_be_focused()


@pytest.mark.parametrize("dark", [False, True])
def test_64_devices_and_hostile_names_fit_a_narrow_pane_in_both_themes(machine, start_lab, dark):
    name = "<img src=x onerror=alert(1)> $x^2$ " + "W" * 50
    pid = machine.nvidia(64, names=[name] * 64, buses=range(64)).start(notebook=f"/x/{name}.ipynb")
    machine.set("nvidia:0", used=GIB, compute=f"{pid}:{GIB}")
    notebook = start_lab(dark=dark).open(
        "%load_ext accel_widget\n%config Accel.timeout = 30\n%accel", "%accel info"
    )
    notebook.page.set_viewport_size({"width": 460, "height": 900})
    notebook.run(0)
    expect(notebook.widget.get_by_role("meter", name="nvidia")).to_have_count(64)
    expect(notebook.card("nvidia:0")).to_contain_text(f"{name}.ipynb")
    expect(notebook.run(1)).to_contain_text(f"{name}.ipynb")
    expect(notebook.page.locator(".jp-OutputArea :is(img, mjx-container)")).to_have_count(0)
    expect(notebook.widget).to_have_css("color", "rgb(231, 234, 238)" if dark else "rgb(27, 31, 36)")
    overflowing = (
        "w => [w, ...w.querySelectorAll('.accel-card')].filter(e => e.scrollWidth > e.clientWidth).length"
    )
    assert notebook.widget.evaluate(overflowing) == 0
    assert notebook.widget.bounding_box()["height"] < 900
    notebook.button("Pin nvidia:63").click()
    expect(notebook.button("Unpin nvidia:63")).to_be_visible()


def test_a_saved_notebook_shows_the_snapshot(machine, start_lab):
    machine.nvidia(2)
    notebook = start_lab().open(f"{LOAD}%accel")
    notebook.run(0)
    notebook.expect_liveness("live")
    notebook.command("docmanager:save")
    saved = machine.notebooks / "work.ipynb"
    assert len(json.loads(saved.read_text())["cells"][0]["outputs"]) == 2
    assert saved.stat().st_size < 10_000
    notebook.restart()
    notebook.reload()
    expect(notebook.snapshot).to_be_visible()
    expect(notebook.snapshot.get_by_role("row")).to_have_count(3)
    assert "nvidia:1" in machine.python(
        "-m", "nbconvert", "--to=html", "--stdout", "--log-level=ERROR", saved.name
    )


def test_the_view_sends_nothing_during_run_all(machine, start_lab):
    machine.nvidia(2)
    cells = [f"{LOAD}%accel", *["import time; time.sleep(0.35)"] * 12, UNTIL_TOLD]
    notebook = start_lab().open(*cells)
    notebook.page.evaluate(
        f"""() => {{
            window.sent = [];
            {notebook.KERNEL}.anyMessage.connect((_, {{ msg, direction }}) => {{
                if (direction === "send" && msg.header.msg_type === "comm_msg") sent.push(msg.content.data);
            }});
            jupyterapp.commands.execute("notebook:run-all-cells");
        }}"""
    )
    notebook.button("Pin nvidia:0").click()
    notebook.page.wait_for_timeout(7000)
    requests = "sent.filter(data => data.method === 'custom').map(data => data.content.kind)"
    assert notebook.page.evaluate(requests) == []
    (machine.notebooks / "go").touch()
    expect(notebook.button("Unpin nvidia:0")).to_be_attached()
    assert notebook.page.evaluate(requests) == ["views", "pin"]


def test_a_late_click_applies_after_the_restart(machine, start_lab):
    machine.nvidia(2)
    notebook = start_lab().open(f"{LOAD}%accel", START_CUDA, SHOW_MASK)
    notebook.run(0)
    notebook.run(1)
    notebook.button("Pin nvidia:1 after restart").click()
    expect(notebook.card("nvidia:1")).to_contain_text("Pinned on restart")
    expect(notebook.button("Cancel the change")).to_be_visible()
    notebook.button("Free memory").click()
    expect(notebook.widget.locator(".accel-answer")).not_to_contain_text("after a restart")
    notebook.restart()
    expect(notebook.run(0)).to_contain_text("Restored the pin from before the restart")
    expect(notebook.run(2)).to_have_text("mask 1")


def test_one_click_moves_the_work_to_another_gpu_and_nobody_takes_it_during_the_restart(machine, start_lab):
    machine.nvidia(3)
    lab = start_lab()
    notebook = lab.open(f"{LOAD}%accel pin auto\n%accel", START_CUDA, SHOW_MASK)
    notebook.run(0)
    notebook.run(1)
    notebook.button("Switch to nvidia:1 after restart").click()
    expect(notebook.card("nvidia:0")).to_contain_text("Hidden on restart")
    expect(notebook.widget).to_contain_text("No longer pinned after the restart: nvidia:0.")
    notebook.restart()
    machine.set("nvidia:0", used=70 * GIB)
    other = lab.open(f"{LOAD}%accel pin auto", name="other.ipynb")
    expect(other.run(0)).to_contain_text("Pinned nvidia:2")
    notebook.run(0)
    expect(notebook.run(2)).to_have_text("mask 1")


def test_a_double_click_or_a_held_key_is_one_click(machine, start_lab):
    machine.nvidia(3)
    notebook = start_lab().open(f"{LOAD}%accel", UNTIL_TOLD, SHOW_MASK)
    notebook.run(0)
    mouse, keyboard = notebook.page.mouse, notebook.page.keyboard
    notebook.button("Pin nvidia:1").click()
    expect(notebook.button("Unpin nvidia:1")).to_be_visible()
    # The answer came between the two halves, so the second lands on Unpin.
    notebook.button("Unpin nvidia:1").hover()
    mouse.down(click_count=2)
    mouse.up(click_count=2)
    notebook.button("Add nvidia:0").focus()
    keyboard.down("Enter")
    expect(notebook.button("Pin only nvidia:0")).to_be_focused()
    keyboard.down("Enter")
    keyboard.up("Enter")
    notebook.begin(1)
    notebook.page.wait_for_timeout(1000)
    notebook.button("Add nvidia:2").dblclick()
    expect(notebook.button("Add nvidia:2")).to_have_text("Add pending…")
    (machine.notebooks / "go").touch()
    expect(notebook.button("Unpin nvidia:2")).to_be_visible()
    expect(notebook.run(2)).to_have_text("mask 1,0,2")
