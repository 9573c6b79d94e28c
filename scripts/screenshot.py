"""Retakes docs/widget.png: the demo in a real JupyterLab, in both themes. Needs tests/ on PYTHONPATH."""

import base64
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from rig.lab import Lab
from rig.machine import Machine


def picture(browser: Browser, *, dark: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Machine(Path(folder), Path(folder)), browser, dark=dark)
        try:
            notebook = lab.open("%load_ext accel_widget\n%accel demo")
            notebook.page.set_viewport_size({"width": 1040, "height": 800})
            notebook.run(0)
            notebook.button("Pin nvidia:1").click()
            notebook.button("Dismiss the answer").click()
            notebook.page.mouse.move(0, 0)
            return base64.b64encode(notebook.widget.screenshot()).decode()
        finally:
            lab.close()


with sync_playwright() as playwright:
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])
    images = (f'<img src="data:image/png;base64,{picture(chromium, dark=dark)}">' for dark in (False, True))
    page = chromium.new_page()
    page.set_content(f'<div style="display:inline-grid">{"".join(images)}</div>')
    page.locator("div").screenshot(path=Path(__file__).parents[1] / "docs/widget.png")
