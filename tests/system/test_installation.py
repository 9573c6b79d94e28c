"""The package is upgraded or removed under a live kernel."""

import shutil
from pathlib import Path

import pytest

import accel_widget

from rig import column, until

SOURCE = Path(accel_widget.__file__).parent
RESTART = "Restart the kernel."


@pytest.fixture
def package(machine):
    return shutil.copytree(SOURCE, machine.nvidia(2).root / "site-packages/accel_widget")


def upgrade(package):
    for file in package.rglob("*.py"):
        file.write_text("from accel_widget.model import a_name_of_the_next_release")


@pytest.mark.slow
@pytest.mark.parametrize("change", [upgrade, shutil.rmtree])
def test_everything_says_to_restart_and_nothing_blames_the_driver(machine, package, start_kernel, change):
    kernel = start_kernel()
    widget = kernel.run("import accel_widget\n%config Accel.pause_after = 0.5\n%accel pin 1\n%accel").widget
    until(lambda: not kernel.probes)
    change(package)
    waiting = kernel.begin("import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)")
    kernel.frame(lambda frame: frame["view"]["findings"])  # The probe's start has failed by now.
    (machine.notebooks / "go").touch()
    assert kernel.finish(waiting).text == ""
    document = kernel.snapshot()
    (finding,) = document["findings"]
    assert ("upgraded or removed" in finding["message"], "driver" in str(finding), finding["fix"]) == (
        True,
        False,
        RESTART,
    )
    assert (column(document, "state"), column(document, "pinned")) == (["unknown"] * 2, [False, True])
    assert kernel.click(widget, "free")["answer"]["text"].endswith(RESTART)
    magics = ("%accel doctor", "%accel vars", "%accel verify", "%accel pin auto --wait 1h")
    for line in (*magics, "accel_widget.release_memory()", "accel_widget.diagnose()"):
        assert kernel.refusal(line).strip().endswith(RESTART), line
    kernel.run("%accel unpin")
    assert kernel.variable() is None


def test_installing_the_same_release_again_needs_no_restart(package, start_kernel):
    kernel = start_kernel()
    shutil.rmtree(package)
    shutil.copytree(SOURCE, package, copy_function=shutil.copy)
    assert column(kernel.snapshot(), "state") == ["free"] * 2


def test_a_probe_that_cannot_load_gives_its_own_reason(machine, package):
    (package / "probe/worker.py").write_text("import a_lost_dependency")
    (finding,) = machine.snapshot()["findings"]
    assert ("a_lost_dependency" in finding["message"], "dmesg" in finding["fix"]) == (True, False)
