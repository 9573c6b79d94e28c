"""Faults of the probe, of the holders and of the kernel's own process."""

import ctypes
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from rig import GIB, codes, column, until
from rig.kernel import is_gone

FREE = ["free"] * 3
PTRACE_SEIZE, WAIT_FOR_ANY_KIND = 0x4206, 0x40000000
USE_EVERY_DESCRIPTOR = """
import contextlib, os, resource, sys, accel_widget
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
print(flush=True)  # ipykernel 6 opens a socket for its first output.
hoard = []
with contextlib.suppress(OSError):
    while True: hoard.append(os.open(os.devnull, os.O_RDONLY))
"""
RELEASE = "for descriptor in hoard: os.close(descriptor)"


@pytest.fixture(autouse=True)
def no_history(machine):
    """IPython's history thread prints a traceback of its own when no descriptor is left."""
    profile = Path(machine.env["HOME"], ".ipython/profile_default")
    profile.mkdir(parents=True, exist_ok=True)
    (profile / "ipython_config.py").write_text("c.HistoryManager.enabled = False")


def states(frame):
    return [card["state"] for card in frame["view"]["cards"]]


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_probe_that_is_killed_or_stopped_between_passes_is_replaced_unnoticed(machine, start_kernel, blow):
    machine.nvidia(3)
    kernel = start_kernel()
    # With no record there are no samples, in one of which the blow could land.
    kernel.run("%config Accel.record = False\n%config Accel.timeout = 2")
    kernel.run("%accel info")
    (probe,) = kernel.probes
    probe.send_signal(blow)
    until(lambda: is_gone(probe) or probe.status() == psutil.STATUS_STOPPED)
    document = kernel.snapshot()
    assert (column(document, "state"), codes(document), is_gone(probe)) == (FREE, [], True)


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_the_widget_outlives_a_probe_that_is_killed_or_stopped(machine, kernel, blow):
    kernel.run("%config Accel.timeout = 1")
    probe = kernel.probes[0]
    probe.send_signal(blow)
    until(lambda: is_gone(probe), 60)
    machine.set("nvidia:0", used=GIB)
    assert kernel.frame(lambda frame: states(frame) == ["busy", "free", "free"], 60)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scope", "timeout", "said", "last"),
    [("nvidia", 0.5, "cannot be killed", "unavailable"), ("nvidia:0", 2, "nvidia:0 did not answer", "free")],
)
def test_no_probe_joins_one_that_cannot_be_killed(machine, starts, kernel, scope, timeout, said, last):
    (probe,) = kernel.probes
    # The kernel cannot see the end of a process that we trace until we have, as if it were stuck in a driver.
    if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, probe.pid, None, None):
        pytest.skip("cannot trace a process")
    try:
        kernel.run(f"%config Accel.timeout = {timeout}")
        machine.fail(scope, "hang")
        until(lambda: any(said in finding["message"] for finding in kernel.snapshot()["findings"]), 60)
        before = starts()
        kernel.listen(3)  # A retry would have come after 2 s.
        assert (starts(), column(kernel.snapshot(), "state")[2]) == (before, last)
        machine.fail(scope, None)
    finally:
        probe.kill()
        os.waitpid(probe.pid, WAIT_FOR_ANY_KIND)
    assert kernel.frame(lambda frame: states(frame) == FREE, 60)


@pytest.mark.slow
def test_many_hung_devices_leave_at_most_four_probes_that_cannot_be_killed(machine, start_kernel, starts):
    machine.nvidia(8)
    for index in range(7):
        machine.fail(f"nvidia:{index}", "hang")
    kernel = start_kernel()
    # They start faster than we could trace them, so here the kernel is never told of a process's end.
    kernel.run("import subprocess; poll, subprocess.Popen.poll = subprocess.Popen.poll, lambda _: None")
    kernel.run("%config Accel.timeout = 1\n%accel")
    until(lambda: any("cannot be killed" in f["message"] for f in kernel.snapshot()["findings"]), 60)
    kernel.listen(3)  # A retry would have come after 2 s.
    assert starts() == 4
    for index in range(7):
        machine.fail(f"nvidia:{index}", None)
    kernel.run("subprocess.Popen.poll = poll")
    assert kernel.frame(lambda frame: states(frame) == ["free"] * 8, 60)


def test_an_answer_that_a_starved_reader_finds_late_is_not_blamed_on_the_driver(machine):
    code = """
import time
from accel_widget.probe.vendor_probes import VendorProbes
from accel_widget.probe.process import readable
from accel_widget.vendors import VENDORS
child = VendorProbes(VENDORS["nvidia"], None)
for wanted in (1, 2):
    child.advance(wanted, wanted, 60)
    (process,) = child.processes
    while child.served < wanted:
        readable([process.fileno()], 60)
        process.heard_at -= 1000  # As after a C call of the user's that held the GIL.
        child.advance(wanted, wanted, 60)
print(len(child.report.readings), len(child.report.findings), child.processes == [process])
child.stop()"""
    assert machine.nvidia(3).python("-c", code) == "3 0 True\n"


@pytest.mark.slow
def test_holders_that_exit_while_they_are_read_are_no_fault(machine, kernel):
    kernel.run("%config Accel.interval = 0.05")
    for _ in range(5):
        brief = [subprocess.Popen(["sleep", f"0.{delay:02}"]) for delay in range(0, 16, 2)]
        machine.set("nvidia:0", used=8 * GIB, compute=" ".join(f"{process.pid}:{GIB}" for process in brief))
        # Running, then dead but not yet reaped, then gone.
        for process in brief:
            document = kernel.snapshot()
            assert (len(document["devices"][0]["holders"]), codes(document)) == (8, [])
            process.wait()
    assert {holder["name"] for holder in kernel.snapshot()["devices"][0]["holders"]} == {None}


def test_names_that_are_not_text_are_shown_harmlessly(machine, kernel):
    rename = r"open('/proc/self/comm', 'wb', 0).write(b'\xff) 1 (\x1b[2J\n\x7f')"
    odd = machine.start(notebook=os.fsdecode(b"/x/\xfe\xe2\x80\xae.ipynb"), code=rename)
    machine.set("nvidia:0", used=GIB, compute=f"{odd}:{GIB}", name=os.fsdecode(b"\xf8\x95RTX"))
    machine.set("nvidia:0", uuid="GPU-another")  # A probe reads the name once for each UUID.
    machine.set("nvidia:1", uuid=os.fsdecode(b"GPU-\xff"), name="A\x7f")
    devices = kernel.snapshot()["devices"]
    (holder,) = devices[0]["holders"]
    assert (holder["name"], holder["notebook"]) == ("\ufffd) 1 (\ufffd[2J\ufffd\ufffd", "\ufffd\ufffd.ipynb")
    assert holder["started"] == pytest.approx(psutil.Process(odd).create_time(), abs=2)
    assert (devices[0]["name"], devices[1]["uuid"], devices[1]["name"]) == (None, None, "A\ufffd")
    assert kernel.run("%accel info").displays[0]["text/plain"].replace("\n", "").isprintable()
    assert kernel.frame(lambda frame: states(frame)[0] == "busy")


@pytest.mark.slow
def test_interrupt_ends_any_command_that_waits_and_harms_nothing(machine, kernel):
    kernel.run("%config Accel.timeout = 100")
    machine.fail("nvidia", "hang")
    kernel.frame(lambda frame: frame["view"]["cards"][0]["late"])
    for command in ("", "info", "pin 0", "pin auto --wait 1h", "unpin", "free", "doctor"):
        request = kernel.begin(f"print('waiting', flush=True)\n%accel {command}")
        until(lambda: any(message["msg_type"] == "stream" for message in kernel.listen(0.3)))
        kernel.manager.interrupt_kernel()
        assert kernel.finish(request).error["ename"] == "KeyboardInterrupt", command
    assert kernel.variable() is None
    machine.fail("nvidia", None)
    kernel.probes[0].kill()
    assert kernel.frame(lambda frame: states(frame) == FREE and not frame["view"]["cards"][0]["late"])


@pytest.mark.slow
def test_interrupt_at_any_call_of_a_survey_leaves_the_supervisor_working(machine, start_kernel):
    machine.nvidia(3)
    kernel = start_kernel()
    kernel.run(
        """
import itertools, sys
from accel_widget.session.kernel import session
supervisor = session().supervisor
def survey_until(line):
    steps = itertools.count()
    def trace(frame, event, argument):
        # Python looks for signals as a function begins, and not in the code that leaves a `with`.
        if event == "call" and frame.f_back.f_code.co_filename.endswith("supervisor.py"):
            if next(steps) == line: raise KeyboardInterrupt
    sys.settrace(trace)
    try: supervisor.read()
    except KeyboardInterrupt: return True
    finally: sys.settrace(None)
for line in itertools.count():
    supervisor.stop()
    if not survey_until(line): break
    assert [len(report.readings) for report in supervisor.read().reports] == [3], line
    assert not supervisor._waiting, line
"""
    )
    assert kernel.value("line") > 10


@pytest.mark.slow
def test_forks_beside_a_live_widget_neither_send_frames_nor_keep_its_pipes(machine, kernel):
    kernel.run(
        """
%config Accel.interval = 0.05
import os, threading, time, warnings, accel_widget
warnings.simplefilter("ignore", DeprecationWarning)
def pipes(pid):
    return {os.path.realpath(f"/proc/{pid}/fd/{n}").rpartition("/")[2] for n in os.listdir(f"/proc/{pid}/fd")}
"""
    )
    (probe,) = kernel.probes
    kernel.run(
        f"""
theirs, statuses = {{name for name in pipes({probe.pid}) if name.startswith("pipe")}}, set()
for turn in range(30):
    if (pid := os.fork()) == 0:
        try:
            clean = not pipes("self") & theirs and threading.active_count() == 1
            os._exit(not (clean and (turn % 10 or len(accel_widget.snapshot().devices) == 3)))
        finally:
            os._exit(2)
    statuses.add(os.waitpid(pid, 0)[1])
    time.sleep(0.007)
"""
    )
    assert (kernel.value("statuses"), kernel.value("len(theirs)")) == ({0}, 3)
    machine.set("nvidia:0", used=GIB)
    assert kernel.frame(lambda frame: states(frame)[0] == "busy")
    assert is_gone(probe) is False


def test_with_no_descriptor_left_the_widget_and_commands_carry_on(machine, kernel):
    kernel.frame(lambda frame: frame["pushed"])  # ipykernel opens a socket for each thread's first message.
    kernel.run(f"%accel info{USE_EVERY_DESCRIPTOR}")
    machine.set("nvidia:0", used=GIB)
    assert kernel.frame(lambda frame: states(frame)[0] == "busy")
    document = kernel.snapshot()
    assert (column(document, "state"), document["host_memory"]["used"]) == (["busy", "free", "free"], None)
    assert "nvidia:2" in kernel.run("%accel info").displays[0]["text/plain"]


def test_with_no_descriptor_left_for_a_probe_a_finding_says_so_until_there_is_one(machine, start_kernel):
    machine.nvidia(3)
    kernel = start_kernel()
    kernel.run("%accel info\n%unload_ext accel_widget")  # Python needs a descriptor to import.
    kernel.run(USE_EVERY_DESCRIPTOR)
    (finding,) = kernel.snapshot()["findings"]
    assert (finding["code"], "Too many open files" in finding["message"]) == ("nvidia.probe-failed", True)
    kernel.run(RELEASE)
    assert until(lambda: column(kernel.snapshot(), "state") == FREE, 60)


def test_with_no_descriptor_left_a_machine_never_seems_to_have_no_accelerator(machine, start_kernel):
    kernel = start_kernel()
    kernel.snapshot()
    machine.pci("0000:01:00.0", "0x10de")
    kernel.run(USE_EVERY_DESCRIPTOR)
    kernel.run("try: accel_widget.snapshot()\nexcept OSError as error: said = str(error)")
    assert "Too many open files, so accelerators cannot be looked for" in kernel.value("said")


@pytest.mark.parametrize("earlier", ["pass", "1 / 0"])
def test_a_device_error_with_no_descriptor_left_is_remembered(machine, start_kernel, earlier):
    machine.nvidia(1)
    kernel = start_kernel()
    kernel.attempt(earlier)
    kernel.run(f"%accel info{USE_EVERY_DESCRIPTOR}")
    kernel.attempt("raise RuntimeError('CUDA error: unknown error')")
    kernel.run(RELEASE)
    assert "CUDA error: unknown error" in kernel.run("%accel doctor --json").text


@pytest.mark.parametrize(
    "later", [["1 / 0", RELEASE], [RELEASE, "1 / 0"], [f"{RELEASE}\n1 / 0"]], ids=["before", "after", "with"]
)
def test_a_later_error_does_not_hide_one_that_came_with_no_descriptor_left(machine, start_kernel, later):
    machine.nvidia(1)
    kernel = start_kernel()
    kernel.run(f"%accel info{USE_EVERY_DESCRIPTOR}")
    kernel.attempt("raise RuntimeError('CUDA error: unknown error')")
    for code in later:
        kernel.attempt(code)
    assert "CUDA error: unknown error" in kernel.run("%accel doctor --json").text


def test_an_error_that_came_with_no_descriptor_left_is_let_go_once_there_is_one(machine, start_kernel):
    machine.nvidia(1)
    kernel = start_kernel()
    kernel.run("import gc, weakref\nclass Failed(RuntimeError): pass\nalive = weakref.WeakSet()")
    kernel.run(f"%accel info{USE_EVERY_DESCRIPTOR}")
    kernel.attempt("error = Failed('CUDA error: unknown error'); alive.add(error); raise error")
    kernel.run(f"del error\n{RELEASE}")
    kernel.run("%accel free")
    assert kernel.value("len(alive)") == 0


def test_with_no_descriptor_left_a_runtime_that_has_started_is_still_seen(machine, start_kernel):
    machine.gaudi(2, "hl-smi")
    kernel = start_kernel()
    kernel.run(f"%accel pin all\ncard = open('{machine.root}/dev/accel/accel0'){USE_EVERY_DESCRIPTOR}")
    assert "Too late" in kernel.refusal("%accel pin 1")


@pytest.mark.slow
def test_a_long_cell_gets_fewer_frames_whatever_it_asks_of_us(kernel):
    kernel.run("import time, accel_widget, accel_widget.probe.supervisor as s; s._LONG_CELL = 1")
    kernel.run("s._LONG_CELL_INTERVAL = 1")
    request = kernel.begin("while True: accel_widget.snapshot(); time.sleep(0.3)")
    times = [kernel.frame(lambda frame: frame["interval"] == 1)["time"] for _ in range(4)]
    assert times[3] - times[0] > 1.5
    kernel.manager.interrupt_kernel()
    kernel.finish(request)
    assert kernel.frame(lambda frame: frame["interval"] == 0.2 and not frame["busy"])
