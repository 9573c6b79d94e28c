"""Hosts other than a plain JupyterLab, and people who cannot see the cards."""

import os

import pytest
from playwright.sync_api import expect

from rig import CHECKOUT, GIB, until

pytestmark = pytest.mark.browser
AXE = CHECKOUT / "js/node_modules/axe-core/axe.min.js"
LOAD = "%load_ext accel_widget\n%config Accel.interval = 0.3\n"
UNTIL_TOLD = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)"
# As Colab is reported to do.
DROP_THREADS = """
import threading, ipywidgets
def send(self, *args, real=ipywidgets.Widget._send, **kwargs):
    if threading.current_thread().name != "accel_widget":
        real(self, *args, **kwargs)
ipywidgets.Widget._send = send
%accel
"""


def test_notebook_7_shows_live_cards_that_pin(machine, start_lab):
    machine.nvidia(2)
    notebook = start_lab(app="notebook").open(f"{LOAD}%accel", "%env CUDA_VISIBLE_DEVICES")
    notebook.run(0)
    machine.set("nvidia:0", used=9 * GIB)
    expect(notebook.card("nvidia:0").get_by_role("meter")).to_have_attribute("aria-valuenow", str(9 * GIB))
    expect(notebook.snapshot).to_be_hidden()
    notebook.button("Pin a free device").click()
    expect(notebook.button("Unpin nvidia:1")).to_be_visible()
    expect(notebook.run(1)).to_contain_text("'1'")


def test_where_frames_are_dropped_the_view_asks_but_not_during_a_cell_or_the_pause(machine, start_lab):
    machine.nvidia(1)
    notebook = start_lab().open(LOAD + DROP_THREADS, UNTIL_TOLD, "%config Accel.pause_after = 3")
    page, sent = notebook.page, []
    page.evaluate(
        f"""() => {{ window.polls = 0; {notebook.KERNEL}.anyMessage.connect((_, {{msg, direction}}) => {{
            window.polls += direction === "send" && msg.content.data?.content?.kind === "poll"; }}); }}"""
    )
    notebook.run(0)
    meter = notebook.card("nvidia:0").get_by_role("meter")

    def follows(used):
        machine.set("nvidia:0", used=used)
        expect(meter).to_have_attribute("aria-valuenow", str(used))

    def stays_silent():
        sent.append(page.evaluate("polls"))
        page.wait_for_timeout(2500)
        return page.evaluate("polls") == sent[-1]

    follows(10 * GIB)
    notebook.begin(1)
    expect(notebook.widget).to_contain_text("no updates while a cell runs")
    assert stays_silent()
    (machine.notebooks / "go").touch()
    follows(20 * GIB)
    notebook.run(2)
    notebook.expect_liveness("paused")
    assert stays_silent()
    assert 0 < sent[0] < sent[1]
    machine.set("nvidia:0", used=30 * GIB)
    expected = str(30 * GIB)
    assert until(lambda: notebook.widget.hover() or meter.get_attribute("aria-valuenow") == expected)


@pytest.mark.parametrize(
    ("mark", "variable"),
    [
        ("documentElement.setAttribute('theme', 'dark')", "--colab-primary-surface-color"),
        ("body.classList.add('vscode-dark')", "--vscode-editor-background"),
    ],
)
def test_the_themes_of_colab_and_vs_code_are_followed(browser, mark, variable):
    page = browser.new_page()
    page.set_content(f'<body style="{variable}: rgb(1, 2, 3)"><section class="accel">cards</section>')
    page.add_style_tag(path=CHECKOUT / "src/accel_widget/widget/static/widget.css")
    page.evaluate(f"document.{mark}")
    expect(page.locator(".accel")).to_have_css("background-color", "rgb(1, 2, 3)")
    expect(page.locator(".accel")).to_have_css("color", "rgb(231, 234, 238)")
    page.close()


@pytest.mark.skipif(not AXE.exists() and not os.environ.get("CI"), reason="needs: npm --prefix js ci")
@pytest.mark.parametrize("dark", [False, True], ids=["light", "dark"])
def test_axe_finds_nothing(machine, start_lab, dark):
    machine.nvidia(4).fail("nvidia:3", 15)
    cells = (
        f"{LOAD}%accel pin 1\n%accel",
        "%accel demo",
        "%accel demo mig",
        "%accel demo cluster",
        "%accel info",
    )
    notebook = start_lab(dark=dark, CUDA_VISIBLE_DEVICES="0,1").open(*cells)
    notebook.page.set_viewport_size({"width": 1280, "height": 3000})
    for index in range(len(cells)):
        notebook.run(index)
    expect(notebook.widget).to_have_count(4)
    notebook.widget.last.get_by_role("button", name="Show nvidia:2").click()
    demo = notebook.widget.nth(1)
    demo.get_by_role("button", name="Pin nvidia:0").click()
    expect(demo.locator(".accel-callout")).to_contain_text("Warning")
    demo.get_by_role("slider").press("Home")
    notebook.page.evaluate(AXE.read_text())

    def violations():
        found = notebook.page.evaluate("axe.run('.tex2jax_ignore.mathjax_ignore').then(r => r.violations)")
        return [(item["id"], item["nodes"][0]["html"], item["nodes"][0]["failureSummary"]) for item in found]

    # On a slow machine, a card can be greyed as late for a moment.
    assert next((found for _ in range(3) if not (found := violations())), None) == [], violations()
