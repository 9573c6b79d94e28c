"""A real JupyterLab on a stand-in machine, and a notebook page in it."""

import json
import subprocess
import sys
import urllib.request

import nbformat
import psutil
from playwright.sync_api import expect

from rig import CHECKOUT
from rig.servers import url_once_listening

TOKEN = "stand-in"
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


class Lab:
    def __init__(
        self,
        machine,
        browser,
        *options,
        python=sys.executable,
        wrapper=(),
        dark=False,
        app="jupyterlab",
        windowing=None,
        plugin=True,
        **env,
    ):
        self.machine, self.browser, self.app = machine, browser, app
        self.is_wrapped = bool(wrapper)
        home = machine.notebooks.parent
        theme = {
            "@jupyterlab/apputils-extension/themes": {"theme": f"JupyterLab {'Dark' if dark else 'Light'}"}
        }
        tracker = {
            "@jupyterlab/notebook-extension/tracker": {"windowingMode": windowing} if windowing else {}
        }
        if python == sys.executable:
            # An editable install has only a copy of the plugin, which may be older than the checkout's build.
            env = {"JUPYTER_PATH": str(CHECKOUT / "share/jupyter"), **env}
        if not plugin:
            file = home / ".jupyter/labconfig/page_config.json"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps({"disabledExtensions": {"accel-widget": True}}))
        for name, values in {**SETTINGS, **theme, **tracker}.items():
            file = home / f".jupyter/lab/user-settings/{name}.jupyterlab-settings"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(values))
        with (home / "lab.log").open("w") as log:
            self.server = subprocess.Popen(
                [
                    *(*wrapper, python, "-m", app, "--no-browser", "--allow-root", "--expose-app-in-browser"),
                    *("--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={TOKEN}"),
                    # Nothing here may ask the internet for news, updates or extensions.
                    "--LabApp.news_url=",
                    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
                    "--LabApp.extension_manager=readonly",
                    *options,
                ],
                env={**machine.env, "JUPYTER_RUNTIME_DIR": str(home / "runtime"), **env},
                cwd=machine.notebooks,
                stdout=log,
                stderr=log,
            )
        self.context = browser.new_context(
            viewport={"width": 1280, "height": 1000}, permissions=["clipboard-read", "clipboard-write"]
        )
        self.url = url_once_listening(home / "runtime")

    def kernels(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}api/kernels?token={TOKEN}", timeout=20) as response:
            return json.load(response)

    def open(self, *cells, name="work.ipynb"):
        if cells:
            notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
            notebook.metadata.kernelspec = {
                "name": "python3",
                "display_name": "Python 3",
                "language": "python",
            }
            nbformat.write(notebook, self.machine.notebooks / name)
        page = self.context.new_page()
        route = "lab/tree" if self.app == "jupyterlab" else "notebooks"
        page.goto(f"{self.url}{route}/{name}?token={TOKEN}")
        return Notebook(page)

    def close(self):
        self.context.close()
        # A wrapper that enters a container passes no signal on.
        server = psutil.Process(self.server.pid)
        (server.children()[0] if self.is_wrapped else server).terminate()
        self.server.wait(30)


class Notebook:
    KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"

    def __init__(self, page):
        self.page = page
        self.widget = page.locator("section.accel:not(.accel-popup *)")
        self.bar = page.locator(".accel-bar")
        self.popup = page.locator(".accel-popup")
        self.panel = self.widget.locator(".accel-panel")
        self.strip = page.locator(".accel-strip")
        self.snapshot = page.locator("[class*=accel-snapshot-]")
        self.settle()
        if "/lab" in page.url and page.evaluate("!jupyterapp.shell.leftCollapsed"):
            self.command("application:toggle-left-area")

    def settle(self):
        self.page.wait_for_function(
            f"{self.KERNEL}?.status === 'idle' && {self.KERNEL}.connectionStatus === 'connected'",
            timeout=90_000,
        )
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0, timeout=30_000)

    def reload(self):
        self.command("docmanager:save")
        self.page.reload()
        self.settle()

    def command(self, name):
        self.page.evaluate("name => jupyterapp.commands.execute(name).then(() => null)", name)

    def begin(self, index):
        self.page.evaluate(
            """index => {
                jupyterapp.shell.currentWidget.content.activeCellIndex = index;
                window.running = jupyterapp.commands.execute("notebook:run-cell");
            }""",
            index,
        )

    def run(self, index):
        self.begin(index)
        self.page.evaluate("running.then(() => null)")
        return self.output(index)

    def output(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-OutputArea")

    def restart(self):
        self.page.evaluate(f"{self.KERNEL}.restart()")
        self.settle()

    def button(self, name):
        return self.widget.get_by_role("button", name=name, exact=True)

    def card(self, device):
        return self.widget.get_by_role("group", name=device, exact=True)

    def scroll_to(self, index):
        self.page.evaluate(
            "index => { jupyterapp.shell.currentWidget.content.scrollToItem(index, 'start'); }", index
        )

    def select(self, device):
        self.button(f"Show {device}").click()

    def expect_liveness(self, liveness):
        expect(self.widget).to_have_attribute("data-liveness", liveness)
