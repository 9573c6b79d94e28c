"""Our figures against the vendor's tool."""

import subprocess
from dataclasses import replace

import pytest

from accel_widget.model import Device, Holder, Memory
from accel_widget.vendors.verification import Listing
from accel_widget.verify.figures import Attempt, judge

from rig import GIB, MIB
from rig.verifying import verify

GPU = Device("nvidia:0", "nvidia", 0, uuid="GPU-aaaa", state="busy", memory=Memory(80 * GIB, 10 * GIB))


def using(gib):
    return replace(GPU, memory=Memory(80 * GIB, gib * GIB))


def judged(*attempts, **options):
    return judge(GPU.id, [Attempt(*attempt) for attempt in attempts], Listing("smi", ()), **options)


@pytest.mark.parametrize(
    ("attempts", "result", "words"),
    [
        ([(using(10), using(15), using(20))], "pass", "agrees on UUID, total memory, used memory."),
        ([(GPU, using(30), GPU), (GPU, GPU, GPU)], "pass", "used memory."),
        ([(using(10), using(28), using(20))], "pass", "too fast to compare: used memory"),
        ([(using(10), using(40), using(11))], "fail", "used memory is 11264 MiB, and smi shows 40960 MiB"),
        ([(using(0), using(1), using(0)), (using(0), using(9), using(0))], "fail", "used memory is 0 MiB"),
        ([(GPU, replace(GPU, uuid="GPU-bbbb"), GPU)], "fail", "The UUID is not the one that smi shows."),
        ([(GPU, replace(GPU, power=70.0), GPU)], "pass", "Unknown to us: power."),
        ([(GPU, None, GPU)], "fail", "smi does not"),
        ([(None, GPU, None)], "fail", "we do not"),
        ([(GPU, Device(GPU.id, "nvidia", 0), GPU)], "skip", "no figure to compare"),
    ],
)
def test_a_figure_may_move_but_not_be_wrong(attempts, result, words):
    check = judged(*attempts)
    assert check.result == result
    assert words in check.detail


def test_unknown_memory_fails_unless_a_finding_explains_it():
    blank = replace(GPU, memory=Memory())
    assert judged((blank, GPU, blank)).result == "fail"
    assert judged((blank, GPU, blank), is_explained=True).result == "pass"


def test_a_holder_that_we_always_miss_fails_and_passing_ones_do_not():
    ours, one, another = (replace(GPU, holders=tuple(map(Holder, pids))) for pids in ((), (7,), (8,)))
    assert judged((ours, one, ours), (ours, one, ours)).result == "fail"
    assert judged((ours, one, ours), (ours, another, ours)).result == "pass"


@pytest.mark.slow
def test_an_nvml_that_misreports_memory_fails(machine):
    machine.nvidia(2).nvidia_smi().set("cuda", shows=1)
    truth = subprocess.check_output(["nvidia-smi", "-q", "-x"], env=machine.env, text=True)
    # As if the reserved memory were counted as used.
    machine.nvidia_smi({"-q -x": truth}).set("nvidia:0", used=480 * MIB, reserved=0)
    checks = verify(machine)
    assert checks.failed == [("figures", "nvidia:0")]
    assert "Our used memory is 480 MiB, and nvidia-smi shows 0 MiB." in checks.detail("figures")


@pytest.mark.slow
def test_a_missing_tool_is_skipped_and_one_that_hangs_fails(machine):
    machine.nvidia(1).set("cuda", shows=1)
    assert verify(machine).detail("figures") == "nvidia-smi is not installed."
    machine.set("nvidia:0", used=0)
    machine.tool("nvidia-smi", "import time; time.sleep(600)")
    checks = verify(machine, deadline=9)
    assert checks.failed == [("figures", None)]
    assert "did not answer in 3 s" in checks.detail("figures")
    assert checks.results("runtime") == ["pass"]


def test_a_tool_that_lists_nobody_confirms_none_of_our_holders():
    ours, theirs = replace(GPU, holders=(Holder(7),)), replace(GPU, holders=())
    assert "holders" not in judge(GPU.id, [Attempt(ours, theirs, ours)], Listing("tool", ())).detail
