import pytest
from playwright.sync_api import expect

from rig.install import new_python, pip

pytestmark = [
    pytest.mark.browser,
    pytest.mark.install,
    pytest.mark.timeout(900),
    pytest.mark.xdist_group("wheels"),
]


@pytest.mark.parametrize("server_has", [("jupyterlab",), ("jupyterlab", "ipywidgets")], ids="+".join)
def test_pip_install_into_a_running_lab_shows_the_snapshot_until_a_reload(
    machine, start_lab, wheels, server_has
):
    python = new_python(machine.root / "venv", with_pip=True)
    pip(python, "install", "--no-compile", "--no-index", "-f", wheels, *server_has)
    machine.nvidia(2)
    notebook = start_lab(python=python).open(
        f"%pip install -q --no-index -f {wheels} accel-widget", "%load_ext accel_widget\n%accel"
    )
    notebook.run(0)
    notebook.run(1)
    expect(notebook.snapshot).to_be_visible()
    for text in (
        "nvidia:1",
        "reload the page",
        "in the Jupyter server's environment",
        "pip install anywidget",
    ):
        expect(notebook.snapshot).to_contain_text(text)
    expect(notebook.widget).to_have_count(0)

    notebook.reload()
    if "ipywidgets" not in server_has:
        # That page closed the widget's channel, so cards from before the reload would have dead buttons.
        expect(notebook.output(1)).to_contain_text("model not found")
        expect(notebook.snapshot).to_be_visible()
        notebook.run(1)
    notebook.button("Pin nvidia:1").click()
    expect(notebook.card("nvidia:1")).to_contain_text("Pinned")
    expect(notebook.snapshot).to_be_hidden()
    expect(notebook.bar).to_contain_text("nvidia:1")
