"""The probe's life beside a real kernel."""

import os
import shutil
import signal
import sys
import sysconfig
from pathlib import Path

import psutil
import pynvml
import pytest
import traitlets

import accel_widget

from rig import codes, column, until
from rig.kernel import is_gone


@pytest.fixture
def kernel(machine, start_kernel):
    machine.nvidia(2)
    kernel = start_kernel()
    kernel.run("%accel")
    return kernel


def test_no_accelerator_means_a_probe_only_to_sample_the_host(start_kernel):
    kernel = start_kernel("--Accel.record=False")
    kernel.run("%accel info")
    assert psutil.Process(kernel.pid).children() == []
    kernel.run("%accel")
    kernel.frame(lambda frame: frame["activity"]["cpu"])
    assert [probe.cmdline()[3] for probe in psutil.Process(kernel.pid).children()] == ["cpu"]


def test_the_drivers_chatter_reaches_no_cell(machine, start_kernel):
    machine.nvidia(1)
    kernel = start_kernel(load=False)
    # The driver chatters as it starts. Once this cell's own marks have come through, so has all before them.
    marks = "import os; os.write(1, b'out'); os.write(2, b'err');"
    cell = kernel.run(f"%load_ext accel_widget\n%accel info\n{marks}")
    said = [cell.text]

    def has_both_marks():
        said.extend(m["content"]["text"] for m in kernel.listen(0.05) if m["msg_type"] == "stream")
        return len("".join(said)) >= len("outerr")

    until(has_both_marks)
    assert "".join(said) in ("outerr", "errout")


@pytest.mark.slow
def test_the_probe_survives_interrupt(kernel):
    (probe,) = kernel.probes
    request = kernel.begin("import time; time.sleep(60)")
    kernel.listen(1)
    kernel.manager.interrupt_kernel()
    assert kernel.finish(request).error["ename"] == "KeyboardInterrupt"
    assert column(kernel.snapshot(), "state") == ["free", "free"]
    assert kernel.probes == [probe]


def test_the_probe_ends_with_a_restart(kernel):
    (probe,) = kernel.probes
    kernel.manager.restart_kernel()
    assert until(lambda: is_gone(probe))


@pytest.mark.slow
def test_a_hung_probe_ends_with_a_killed_kernel_whose_worker_lives(machine, kernel):
    (probe,) = kernel.probes
    # A fork from C skips Python's fork hooks, so this worker keeps the probe's pipes open.
    kernel.run("%config Accel.timeout = 100\nimport ctypes; libc = ctypes.PyDLL(None)")
    worker = kernel.value("libc.fork() or (libc.sleep(60), libc._exit(0))")
    try:
        machine.fail("nvidia:0", "hang")
        kernel.listen(1)
        os.kill(kernel.pid, signal.SIGKILL)
        assert until(lambda: is_gone(probe), 5)
        assert not is_gone(psutil.Process(worker))
    finally:
        os.kill(worker, signal.SIGKILL)


def test_a_forked_worker_starts_afresh_and_leaves_the_kernels_probe_alone(kernel):
    (probe,) = kernel.probes
    kernel.run(
        "import multiprocessing, accel_widget\ndef count(): return len(accel_widget.snapshot().devices)\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool: counted = pool.apply(count)"
    )
    assert (kernel.value("counted"), kernel.probes) == (2, [probe])


@pytest.mark.slow
@pytest.mark.parametrize("path", [None, "."])
def test_modules_in_the_notebooks_folder_do_not_reach_the_probe(machine, start_kernel, path):
    machine.nvidia(1)
    kernel = start_kernel(**({"PYTHONPATH": path} if path else {}))
    for name in ("json", "pynvml", "dataclasses"):
        (machine.notebooks / f"{name}.py").write_text("raise SystemExit('shadowed')")
    kernel.run("import os, sys; sys.path.insert(0, os.getcwd()); os.chdir('/')")
    assert column(kernel.snapshot(), "state") == ["free"]


@pytest.mark.parametrize("where", ["PYTHONPATH", "user site"])
def test_packages_are_found_wherever_the_kernel_finds_them(machine, where):
    """The base interpreter, unlike a virtual environment, has a user site."""
    machine.nvidia(1)
    base = machine.root / "user"
    folder = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": str(base)}))
    folder.mkdir(parents=True)
    marked = Path(pynvml.__file__).read_text() + "\nnvmlDeviceGetName = lambda handle: 'From there'\n"
    (folder / "pynvml.py").write_text(marked)
    for package in (accel_widget, psutil, traitlets):
        shutil.copytree(Path(package.__file__).parent, folder / package.__name__)
    env = {"PYTHONPATH": str(folder)} if where == "PYTHONPATH" else {"PYTHONUSERBASE": str(base)}
    assert column(machine.snapshot(python=os.path.realpath(sys.executable), **env), "name") == ["From there"]


@pytest.mark.slow
def test_a_driver_that_is_very_slow_to_start_is_a_finding_and_then_works(machine, start_kernel):
    machine.nvidia(1).fail("nvidia", "slow", "nvmlInitWithFlags")
    kernel = start_kernel()
    kernel.run("%config Accel.timeout = 0.25")
    assert codes(kernel.snapshot()) == ["nvidia.timeout"]
    assert until(lambda: column(kernel.snapshot(), "state") == ["free"])


@pytest.mark.slow
def test_even_more_hung_devices_give_a_finding_by_the_deadline(machine):
    machine.nvidia(40, buses=range(40))
    for index in range(40):
        machine.fail(f"nvidia:{index}", "hang")
    code = (
        "import accel_widget, accel_widget.probe.supervisor as s; s.BOOT_ALLOWANCE = 0\n"
        "from accel_widget.session.kernel import session; session().settings.timeout = 0.2\n"
        "print(*(finding.code for finding in accel_widget.snapshot().findings))"
    )
    assert machine.python("-c", code) == "nvidia.timeout\n"


@pytest.mark.slow
def test_a_survey_within_a_time_marks_a_silent_vendor_late_and_not_failed(machine, start_kernel):
    machine.nvidia(1).fail("nvidia", "hang")
    kernel = start_kernel()
    kernel.run("%config Accel.timeout = 100\nfrom accel_widget.session.kernel import session")
    look = "(lambda s: (sorted(s.late), [(len(r.readings), len(r.findings)) for r in s.reports]))"
    assert kernel.value(f"{look}(session().supervisor.read(within=0.2))") == (["nvidia"], [(0, 0)])
    machine.fail("nvidia", None)
    until(lambda: kernel.probes)[0].kill()
    assert until(lambda: kernel.value(f"{look}(session().supervisor.read(within=50))") == ([], [(1, 0)]))
