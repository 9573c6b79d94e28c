"""Retakes the pictures in docs/: the demos in a real JupyterLab. Needs tests/ on PYTHONPATH."""

import base64
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from rig.lab import Lab
from rig.machine import Machine

DOCS = Path(__file__).parents[1] / "docs"


def picture(browser: Browser, demo: str, *buttons: str, dark: bool = False) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Machine(Path(folder), Path(folder)), browser, dark=dark)
        try:
            notebook = lab.open(f"%load_ext accel_widget\n%accel demo {demo}")
            notebook.page.set_viewport_size({"width": 1040, "height": 800})
            notebook.run(0)
            for name in buttons:
                notebook.widget.get_by_role("button", name=name).first.click()
            notebook.page.mouse.move(0, 0)
            return notebook.widget.screenshot()
        finally:
            lab.close()


with sync_playwright() as playwright:
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])
    (DOCS / "cluster.png").write_bytes(picture(chromium, "cluster", "gaudi-a", "mi300-a", "Show nvidia:2"))
    demos = [picture(chromium, "t4"), picture(chromium, "", "Pin nvidia:1", "Dismiss the answer", dark=True)]
    images = (f'<img src="data:image/png;base64,{base64.b64encode(png).decode()}">' for png in demos)
    page = chromium.new_page()
    page.set_content(f'<div style="display:inline-grid">{"".join(images)}</div>')
    page.locator("div").screenshot(path=DOCS / "widget.png")
