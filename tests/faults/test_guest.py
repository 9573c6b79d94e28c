"""The user's forks and signals behave as they would without us, and a slow start is no fault."""

import pytest

from rig import codes, column, until
from rig.kernel import is_gone

FREE = ["free"] * 3


def cards(frame, field):
    return [card[field] for card in frame["view"]["cards"]]


def test_workers_forked_just_as_a_probe_starts_hold_nothing_up(machine):
    # The pause comes between Popen's pipe and its exec, which is where one fork in forty landed.
    code = """
import multiprocessing, subprocess, threading, time, warnings, accel_widget
warnings.simplefilter("ignore", DeprecationWarning)
launching = threading.Event()
where = subprocess if hasattr(subprocess, "_fork_exec") else subprocess._posixsubprocess
name = "_fork_exec" if where is subprocess else "fork_exec"
launch = getattr(where, name)
setattr(where, name, lambda *arguments: (launching.set(), time.sleep(0.5), launch(*arguments))[2])
found = []
asking = threading.Thread(target=lambda: found.extend(accel_widget.snapshot().devices))
asking.start(); launching.wait()
with multiprocessing.get_context("fork").Pool(2):
    asking.join(30)
    print(len(found))"""
    assert machine.nvidia(3).python("-c", code) == "3\n"


@pytest.mark.slow
def test_pools_that_start_with_each_resume_work_and_so_does_the_widget(kernel):
    kernel.run(
        "import multiprocessing, warnings, accel_widget\n"
        "warnings.simplefilter('ignore', DeprecationWarning)\n"
        "def states(): return [device.state for device in accel_widget.snapshot().devices]\n"
        "%config Accel.pause_after = 0.05"
    )
    for _ in range(10):
        until(lambda: not kernel.probes)
        pool = "with multiprocessing.get_context('fork').Pool(4) as pool:"
        kernel.run(f"{pool} assert states() == pool.apply_async(states).get(30) == {FREE}")
    assert not any(frame["view"]["findings"] for _, frame in kernel.frames)


def test_a_child_forked_while_the_reader_draws_can_use_us(kernel):
    kernel.run(
        """
import multiprocessing, threading, warnings, accel_widget
from accel_widget.vendors import VENDORS
warnings.simplefilter("ignore", DeprecationWarning)
drawing, forked, names = threading.Event(), threading.Event(), VENDORS["nvidia"].pinning.torch_names
def slowly(*arguments):
    if threading.current_thread().name == "accel_widget": drawing.set(); forked.wait()
    return names(*arguments)
def count(): return len(accel_widget.snapshot().devices)
VENDORS["nvidia"].pinning.torch_names = slowly
drawing.wait()
with multiprocessing.get_context("fork").Pool(1) as pool:
    forked.set()
    counted = pool.apply_async(count).get(30)
"""
    )
    assert kernel.value("counted") == 3


@pytest.mark.slow
def test_the_reader_thread_imports_nothing_that_a_fork_could_leave_half_done(machine, start_kernel):
    machine.nvidia(3).gaudi(2).torch(cuda="12.4")
    kernel = start_kernel()
    kernel.run(
        "import sys, threading; imported = []\n"
        "in_reader = lambda: threading.current_thread().name == 'accel_widget'\n"
        "sys.addaudithook(lambda event, what: event == 'import' and in_reader() and imported.append(what[0]))"
    )
    kernel.run("%accel")
    start_kernel().run("%accel pin nvidia:1")
    machine.fail("nvidia:0", "crash")
    kernel.frame(lambda frame: cards(frame, "remarks")[1] and frame["view"]["findings"])
    assert kernel.value("imported") == []


def test_a_write_to_a_dead_probe_raises_no_sigpipe(machine):
    code = """
import os, signal
from accel_widget.probe.launch import Launch
from accel_widget.probe.process import ProbeProcess, ProbeRequest
from accel_widget.vendors import VENDORS
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
probe = ProbeProcess(Launch("nvidia"))
probe.launch._popen.kill(); probe.launch._popen.wait()
probe.ask(ProbeRequest(1, {}, 5, True, {}))
probe.end(); print("alive")"""
    assert machine.nvidia(1).python("-c", code) == "alive\n"


@pytest.mark.slow
@pytest.mark.parametrize("line", ["signal(SIGPIPE, SIG_DFL)", "signal(SIGCHLD, SIG_IGN)"])
def test_a_kernel_with_its_own_signal_settings_outlives_its_probes(kernel, line):
    kernel.run(f"from signal import *; {line}\n%config Accel.interval = 0.05")
    for _ in range(3):
        until(lambda: column(kernel.snapshot(), "state") == FREE, 60)
        for probe in kernel.probes:
            probe.kill()
            until(lambda probe=probe: is_gone(probe))
    assert until(lambda: column(kernel.snapshot(), "state") == FREE, 60)


def test_a_signal_that_the_user_waits_for_is_not_taken_by_our_thread(machine):
    code = """
import os, signal, time, accel_widget
accel_widget.snapshot()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
os.kill(os.getpid(), signal.SIGUSR1); time.sleep(0.2)
print(signal.sigwait([signal.SIGUSR1]).name)"""
    assert machine.nvidia(1).python("-c", code) == "SIGUSR1\n"


def test_waiting_for_any_child_works_once_the_extension_is_unloaded(kernel):
    kernel.run("%unload_ext accel_widget")
    assert kernel.attempt("import os; os.wait()").error["ename"] == "ChildProcessError"


@pytest.mark.slow
def test_a_slow_start_is_waited_for_after_each_pause(machine, start_kernel):
    machine.nvidia(3).fail("nvidia", "slow", "nvmlInitWithFlags")
    kernel = start_kernel()
    kernel.run("%config Accel.timeout = 1\n%config Accel.pause_after = 1")
    document = kernel.snapshot()
    assert (column(document, "state"), codes(document)) == (FREE, [])
    widget = kernel.run("%accel").widget
    for kind, mask in (("pin", "1"), ("unpin", None)):
        kernel.frame(lambda frame: frame["paused"])
        kernel.listen(1.5)
        assert kernel.click(widget, kind, "nvidia:1")["answer"]["tone"] == "info"
        assert kernel.variable() == mask
    assert any(all(cards(frame, "starting")) for _, frame in kernel.frames)
    assert not any(frame["view"]["findings"] for _, frame in kernel.frames)


@pytest.mark.slow
def test_the_widget_shows_that_a_driver_is_starting_and_then_its_cards(machine, start_kernel):
    machine.nvidia(3).fail("nvidia", "slow", "nvmlInitWithFlags")
    kernel = start_kernel()
    cell = kernel.run("%config Accel.timeout = 0.7\n%accel")
    assert "The NVIDIA driver is starting" in cell.displays[0]["text/plain"]
    assert "cpu" not in cell.displays[0]["text/plain"]
    assert kernel.frame(lambda frame: cards(frame, "state") == FREE)["view"]["empty_message"] is None


@pytest.mark.slow
def test_a_hung_device_comes_back_on_a_driver_that_is_slow_to_start(machine, kernel):
    kernel.run("%config Accel.timeout = 1")
    machine.fail("nvidia", "slow", "nvmlInitWithFlags")
    machine.fail("nvidia:0", "hang")
    kernel.frame(lambda frame: cards(frame, "state") == ["unavailable", "free", "free"], 60)
    machine.fail("nvidia:0", None)
    assert kernel.frame(lambda frame: cards(frame, "state") == FREE, 60)


def test_any_failure_of_a_click_is_answered(kernel):
    kernel.run(
        "from accel_widget.vendors import VENDORS; VENDORS['nvidia'].pinning.visibility = lambda *_: 1 / 0"
    )
    assert (
        "The click failed: ZeroDivisionError"
        in kernel.click(kernel.widget, "pin", "nvidia:1")["answer"]["text"]
    )


@pytest.mark.slow
def test_a_failure_of_the_reader_thread_is_a_finding_that_spares_the_driver(kernel):
    kernel.run("import accel_widget.probe.process as p; decode, p.decode_report = p.decode_report, None")
    document = until(lambda: codes(found := kernel.snapshot()) and found)
    assert (column(document, "state"), "TypeError" in document["findings"][0]["message"]) == (
        ["unknown"] * 3,
        True,
    )
    kernel.run("p.decode_report = decode")
    assert until(lambda: column(kernel.snapshot(), "state") == FREE, 60)


@pytest.mark.slow
def test_a_script_that_has_chosen_its_device_is_left_with_no_thread_and_no_child(machine):
    machine.nvidia(2).torch(cuda="12.4")
    script = """
import threading, psutil, accel_widget
for choose in (lambda: accel_widget.pin("auto"), accel_widget.best_device, accel_widget.unpin):
    choose()
    alive = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    print(threading.active_count(), len(alive))
"""
    assert machine.python("-c", script).splitlines() == ["1 0"] * 3
