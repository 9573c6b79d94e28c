import nbformat
import pytest

from rig import CHECKOUT

MACHINES = {
    "cpu": lambda machine: machine,
    "nvidia": lambda machine: machine.nvidia(2),
    "nvidia:0.1": lambda machine: machine.nvidia(1).split(0, [0, 1]),
    "gaudi": lambda machine: machine.gaudi(2),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", MACHINES)
@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_each_notebook_runs_to_its_end(machine, path, kind):
    options = ("--execute", "--to=notebook", "--stdout", "--log-level=ERROR")
    options += ("--ExecutePreprocessor.extra_arguments=--log-level=ERROR",)
    # Another test can take a port between its choice and its use.
    options += ("--KernelManager.transport=ipc", f"--KernelManager.ip={machine.root}/kernel")
    executed = nbformat.reads(MACHINES[kind](machine).python("-m", "nbconvert", *options, path), 4)
    outputs = [output for cell in executed.cells for output in cell.get("outputs", ())]
    table = next(output.data["text/html"] for output in outputs if "text/html" in output.get("data", {}))
    assert f"<b>{kind}" in table
    assert [output for output in outputs if output.get("name") == "stderr"] == []
