import os
import time
from dataclasses import replace

import pytest

from accel_widget.model import Finding, Holder, PinError
from accel_widget.pinning.auto import NotEnoughFree, best_set, until_it_fits
from accel_widget.pinning.choose import auto_vendor
from accel_widget.pinning.record import Room
from accel_widget.pinning.request import auto_request
from accel_widget.pinning.saved import Claim
from accel_widget.state import StartedRuntime
from accel_widget.text.reply import as_text
from accel_widget.vendors.readings import DriverReport, Opener

from rig import GIB, until
from rig.kernel import START_CUDA
from rig.records import Desk, gaudi, nvidia, sliced, used


def other(gib, name="python"):
    return Holder(4121, name, "ana", notebook=name and "train.ipynb", memory=gib * GIB)


def own(gib):
    return Holder(os.getpid(), "python", own=True, memory=gib * GIB)


def pick(report, claims=None, last=(), runtime=None, launch=None, **asked):
    (state,) = Desk(report, **launch or {}).states([report])
    state = state._replace(runtime=runtime and StartedRuntime(tuple(f"nvidia:{index}" for index in runtime)))
    result = best_set(state, auto_request(**asked), claims or {}, [state.devices[index] for index in last])
    return result if isinstance(result, NotEnoughFree) else [device.id.partition(":")[2] for device in result]


def test_free_devices_with_most_memory_come_first():
    report = nvidia(used(0, 0, total=40), used(1, 1, other(1)), used(2, 0), used(3, 0, total=48))
    assert (pick(report), pick(report, count=2)) == (["2"], ["2", "3"])


def test_only_the_allocation_is_chosen_from():
    assert pick(nvidia(), launch={"CUDA_VISIBLE_DEVICES": "2,3"}) == ["2"]


@pytest.mark.parametrize("state", ["unknown", "unavailable"])
def test_a_device_of_unknown_state_is_never_chosen(state):
    assert isinstance(pick(nvidia(used(0, 0, state=state)), min_free="1g"), NotEnoughFree)


def test_a_busy_device_qualifies_by_its_room_unless_it_is_exclusive():
    report = nvidia(used(0, 70, other(70)), used(1, 50, other(50)), used(2, 1, other(1), exclusive=True))
    assert pick(report, min_free="20GB") == pick(report, min_free="30%") == ["1"]
    assert isinstance(pick(report, min_free="50%"), NotEnoughFree)


def test_a_free_device_that_is_too_small_does_not_qualify():
    assert pick(nvidia(used(0, 0, total=16), used(1, 50, other(50))), min_free="20GB") == ["1"]


def test_a_shortage_says_who_holds_what():
    message = as_text(
        pick(nvidia(used(0, 70, other(70)), used(1, 0)), {"nvidia:1": [Claim("eval.ipynb")]}).messages
    )
    assert "nvidia:0: busy, held by train.ipynb (python, PID 4121, ana, 70.0 GiB), 10.0 GiB free" in message
    assert "nvidia:1: free, pinned by eval.ipynb" in message


def test_a_claimed_device_is_shared_only_by_room_and_only_last():
    report, claims = nvidia(used(0, 0), used(1, 0, total=40)), {"nvidia:0": [Claim("a.ipynb")]}
    assert pick(report, claims, min_free="1g") == ["1"]
    assert pick(report, claims, min_free="50g") == ["0"]


@pytest.mark.parametrize(
    ("report", "asked", "why"),
    [
        (nvidia(), {"count": 5}, "never fit"),
        (nvidia(used(0, 0)), {"min_free": "100GB"}, r"never fit.*80.0 GiB"),
        (nvidia(), {"launch": {"CUDA_VISIBLE_DEVICES": ""}}, "given no device"),
        (nvidia(*sliced(0, 7)), {"count": 2}, "pinned alone"),
        (nvidia(), {"runtime": [0, 1, 2, 3]}, "Too late"),
    ],
)
def test_a_request_that_can_never_fit_fails_at_once(report, asked, why):
    with pytest.raises(PinError, match=why):
        pick(report, **asked)


def test_a_set_that_the_vendor_advises_is_preferred():
    assert pick(gaudi(), count=2) == ["0", "2"]  # Modules 0 and 1.


def test_the_last_choice_is_kept_with_own_memory_counted_as_available():
    report = nvidia(used(0, 0), used(1, 70, own(70)))
    assert pick(report, last=[1], runtime=[1]) == pick(report, last=[1], runtime=[1], min_free="60g") == ["1"]


def test_a_last_choice_that_was_taken_is_replaced_or_refused_as_too_late():
    report = nvidia(used(0, 0), used(1, 70, other(70)))
    assert pick(report, last=[1]) == ["0"]
    assert "Too late" in as_text(pick(report, last=[1], runtime=[1]).messages)


def test_the_first_cell_runs_again_in_a_container_that_hides_whose_memory_it_is():
    assert pick(nvidia(used(0, 0), used(1, 70, other(70, name=None))), last=[1], runtime=[1]) == ["1"]


def test_integrated_gpus_are_passed_over_even_for_a_broken_driver():
    built_in = replace(gaudi([0]), readings=(replace(gaudi([0]).readings[0], integrated=True),))
    broken = DriverReport("nvidia", findings=(Finding("nvidia.driver-error", "error", "Broken.", "Reboot."),))
    for report in (nvidia(), broken):
        desk = Desk(report, built_in)
        assert auto_vendor(None, desk.states()) == "nvidia"
    assert Desk(nvidia(), built_in).pin(0).pin.devices == ("nvidia:0",)
    assert Desk(nvidia(), built_in).pin("gaudi:0").pin.devices == Desk(built_in).pin(0).pin.devices
    with pytest.raises(PinError):
        Desk(broken, built_in).pin(0)


def test_two_vendors_must_be_told_apart(machine, start_kernel):
    machine.nvidia(1).gaudi(1)
    kernel = start_kernel()
    assert "nvidia:auto or gaudi:auto" in kernel.refusal("%accel pin auto")
    assert "Pinned gaudi:0" in kernel.run("%accel pin gaudi:auto").text


@pytest.mark.slow
def test_eight_kernels_at_once_get_eight_devices_and_a_claim_lapses(machine, start_kernel):
    machine.nvidia(8)
    kernels = [start_kernel(JPY_SESSION_NAME=f"/home/n{n}.ipynb") for n in range(8)]
    gate = machine.root / "gate"
    code = f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.01)\n%accel pin auto"
    for kernel in kernels:
        kernel.run("%config Accel.timeout = 60\n%accel info")
    requests = [kernel.begin(code) for kernel in kernels]
    gate.touch()
    assert [kernel.finish(r).status for kernel, r in zip(kernels, requests, strict=True)] == ["ok"] * 8
    chosen = [kernel.variable() for kernel in kernels]
    assert sorted(chosen) == list("01234567")

    ninth = start_kernel()
    assert f"nvidia:{chosen[3]}: free, pinned by n3.ipynb" in ninth.refusal("%accel pin auto")
    assert "pinned by n3.ipynb" in ninth.run("%accel info").displays[0]["text/plain"]
    waiting = ninth.begin("%accel pin auto --wait 2m")
    until(lambda: any("Waiting" in m["content"].get("text", "") for m in ninth.listen(0.2)))
    kernels[3].manager.shutdown_kernel(now=True)
    assert (ninth.finish(waiting).status, ninth.variable()) == ("ok", chosen[3])


@pytest.mark.slow
def test_interrupting_a_wait_changes_nothing(machine, start_kernel):
    machine.nvidia(2).set("nvidia:0", used=70 * GIB)
    kernel = start_kernel()
    kernel.run("%accel pin 1")
    waiting = kernel.begin("%accel pin auto -n 2 --wait 10m")
    until(lambda: any("1 so far" in m["content"].get("text", "") for m in kernel.listen(0.2)))
    kernel.manager.interrupt_kernel()
    assert (kernel.finish(waiting).error["ename"], kernel.variable()) == ("KeyboardInterrupt", "1")
    assert "Gave up after 0:01" in kernel.refusal("%accel pin auto -n 2 --wait 1s")
    began = time.monotonic()
    assert "never fit" in kernel.refusal("%accel pin auto -n 3 --wait 10m")
    assert time.monotonic() - began < 60


@pytest.mark.slow
def test_the_choice_outlasts_a_start_and_a_restart(machine, start_kernel):
    machine.nvidia(3).set("nvidia:0", used=70 * GIB)
    kernel = start_kernel()
    kernel.run(f"%accel pin auto\n{START_CUDA}")
    machine.set("nvidia:0", used=0)
    machine.set("nvidia:1", used=70 * GIB, compute=f"{kernel.pid}:{70 * GIB}")
    assert kernel.value("accel_widget.pin('auto', min_free='60GB').devices") == ("nvidia:1",)
    machine.set("nvidia:1", used=0, compute=None)
    kernel.restart()
    assert kernel.run("%load_ext accel_widget").text == ""
    kernel.run("%accel pin auto")
    assert kernel.variable() == "1"


@pytest.mark.slow
def test_or_cpu_is_for_no_accelerator_and_not_for_a_broken_driver(machine, start_kernel):
    kernel = start_kernel()
    assert "--or-cpu" in kernel.refusal("%accel pin auto")
    assert "runs on the CPU" in kernel.run("%accel pin auto --or-cpu --wait 10m").text
    machine.nvidia(1).fail("nvidia", 18)
    assert "does not match" in start_kernel().refusal("%accel pin auto --or-cpu")


def test_options_that_do_not_go_together_are_usage_errors(machine, start_kernel):
    machine.nvidia(2)
    kernel = start_kernel()
    for line in (
        "0 -n 2",
        "0 --wait 1m",
        "auto --force",
        "auto 0",
        "auto -n {missing}",
        "auto --min-free lots",
    ):
        assert "UsageError" in kernel.refusal(f"%accel pin {line}")
    kernel.run("n, room = 2, '20 GiB'\n%accel pin auto -n {n} --min-free $room  # both")
    assert kernel.variable() == "0,1"


@pytest.mark.slow
def test_health_comes_before_load_and_load_before_room(machine, start_kernel):
    machine.nvidia(4)
    machine.set("nvidia:0", ecc=3)
    machine.set("nvidia:1", throttle=0x40)
    machine.set("nvidia:2", used=10 * GIB, load=100)
    machine.set("nvidia:3", used=11 * GIB, load=2)
    masks = []
    for count in (1, 2, 3, 4):
        kernel = start_kernel()
        reply = kernel.run(f"%accel pin auto -n {count} --min-free 20GB").text
        masks.append(kernel.variable())
        kernel.run("%accel unpin")
    assert masks == ["3", "2,3", "1,2,3", "0,1,2,3"]
    assert "Warning: nvidia:0 has had 3 uncorrected" in reply


def test_a_little_load_is_noise():
    assert pick(
        nvidia(used(0, 40, other(40), utilization=0), used(1, 5, other(5), utilization=4)), min_free="1g"
    ) == ["1"]


def test_health_comes_before_the_last_choice_and_the_vendors_advice():
    def broken(report, device):
        return replace(report, findings=(Finding("x.ecc", "error", "Bad.", "Reset.", device=device),))

    assert pick(broken(nvidia(), "nvidia:1"), last=[1]) == ["0"]
    assert pick(broken(nvidia(), "nvidia:1"), last=[1], runtime=[1]) == ["1"]
    assert pick(broken(gaudi([0, 1, 2, 4]), "gaudi:0"), count=2) == ["1", "2"]


def test_a_small_plain_number_stays_bytes_and_warns(machine, start_kernel):
    machine.nvidia(1).set("nvidia:0", used=78 * GIB)
    kernel = start_kernel()
    for line in (
        "%accel pin auto --min-free 20",
        "import accel_widget; accel_widget.pin('auto', min_free=20);",
    ):
        assert "means 20 bytes, which any device has. Did you mean 20GB?" in kernel.run(line).text
    assert kernel.variable() == "0"
    for amount in ("20B", "0", "20000000", "1GB"):
        assert "Did you mean" not in kernel.run(f"%accel pin auto --min-free {amount}").text


def test_a_share_is_asked_of_a_free_device_too():
    assert isinstance(pick(nvidia(used(0, 60, state="free")), min_free="50%"), NotEnoughFree)
    assert pick(nvidia(used(0, 0.5)), min_free="100%") == ["0"]


def test_or_cpu_carries_on_past_an_integrated_gpu_that_is_not_free():
    laptop = Desk(nvidia(replace(used(0, 1, state="unknown"), integrated=True)))
    outcome = laptop.pin("auto", or_cpu=True)
    assert (outcome.pin.devices, laptop.environ) == ((), {})
    server = Desk(nvidia(used(0, 1, state="unknown")))
    assert isinstance(server.pin("auto", or_cpu=True), NotEnoughFree)


@pytest.mark.slow
def test_a_claim_follows_the_pin_and_does_not_hold_against_the_kernels_own_scripts(machine, start_kernel):
    machine.nvidia(2)
    first, second = start_kernel(), start_kernel()
    script = "import accel_widget; print(accel_widget.pin('auto').devices)"
    assert "('nvidia:0',)" in first.run(f'%accel pin 0\nimport sys\n!{{sys.executable}} -c "{script}"').text
    assert "Warning: The pin of nvidia:0 does not hold" in first.run("%env CUDA_VISIBLE_DEVICES=1").text
    assert first.run("pass").text == ""
    assert "Pinned nvidia:0" in second.run("%accel pin auto").text


def test_a_wait_outlasts_a_fault_that_passes():
    results = iter([NotEnoughFree(0, "Busy."), PinError("The driver failed."), "pinned"])

    def attempt():
        if isinstance(result := next(results), PinError):
            raise result
        return result

    assert until_it_fits(attempt, auto_request(wait="1m"), 0.01) == "pinned"


def test_an_empty_allocation_is_refused_with_the_variable_that_made_it():
    with pytest.raises(PinError, match="was given no device: it started with CUDA_VISIBLE_DEVICES=''"):
        Desk(nvidia(), CUDA_VISIBLE_DEVICES="").pin("auto")


def test_a_crowd_of_holders_makes_a_short_refusal(machine):
    crowd = " ".join(f"{4_000_000 + n}:{(n + 1) * 2**20}" for n in range(100))
    machine.nvidia(1).set("nvidia:0", used=9 * GIB, compute=crowd)
    code = "import accel_widget\ntry: accel_widget.pin('auto')\nexcept Exception as error: print(error)"
    refusal = machine.python("-c", code)
    assert refusal.count("PID") <= 4
    assert "PID 4000099, 100 MiB" in refusal


def job(pid, gib):
    return Holder(pid, "python", memory=gib * GIB)


def asking(gib, pid=4_100_000, unexplained=0):
    return Claim("train.py", pid, Room("nvidia:0", gib * GIB, unexplained * GIB))


def room_left(reading, *claims):
    """The most GiB that a further request gets."""
    fits = (
        n for n in range(80, 0, -10) if pick(nvidia(reading), {"nvidia:0": claims}, min_free=f"{n}g") == ["0"]
    )
    return next(fits, 0)


def test_a_claim_counts_the_room_that_it_asked_for_once():
    assert room_left(used(0, 0), asking(60)) == 20
    assert room_left(used(0, 0), asking(30), asking(30, pid=None)) == 20
    for taken, left in ((10, 20), (60, 20), (70, 10)):
        assert room_left(used(0, taken, job(4_100_000, taken)), asking(60)) == left
    assert room_left(used(0, 10, other(10)), asking(60)) == 10
    refusal = as_text(pick(nvidia(used(0, 0)), {"nvidia:0": [asking(60)]}, min_free="60g").messages)
    assert "80.0 GiB free, 60.0 GiB claimed but not yet in use" in refusal


def test_the_memory_of_a_launchers_workers_counts_against_its_claim():
    assert room_left(used(0, 30, job(os.getpid(), 30)), asking(30, pid=os.getppid())) == 50


def test_where_the_driver_names_nobody_memory_that_came_after_a_claim_counts_against_it():
    def nameless(gib, *openers):
        reading = used(0, gib, other(gib, name=None))
        return replace(reading, openers=tuple(Opener(Holder(pid), 1) for pid in openers))

    assert room_left(nameless(30, 4_100_000), asking(30)) == 50
    assert room_left(nameless(30), asking(30)) == 20  # The job has yet to open the device.
    assert room_left(nameless(30, 4_100_000), asking(30, unexplained=30)) == 20
    assert room_left(nameless(40, 4_100_000), asking(20), asking(20, pid=4_100_001)) == 20
    assert room_left(used(0, 30, state="busy"), asking(30)) == 50


def test_a_device_that_our_own_child_fills_is_not_free():
    child = Holder(4121, "python", own=True, memory=70 * GIB)
    report = nvidia(used(0, 70, child), used(1, 0))
    assert pick(report, last=[0]) == pick(report, last=[0], min_free="20g") == ["1"]
    assert "PID 4121, 70.0 GiB), which this notebook started" in as_text(pick(report, count=2).messages)
    assert pick(report, last=[0], runtime=[0]) == ["0"]  # It is too late for another.
    (warning,) = Desk(nvidia(used(0, 70, child))).pin("auto", min_free="5g").reply.warnings
    assert warning.startswith("nvidia:0 is also used by python (")


@pytest.mark.slow
def test_auto_moves_on_from_the_gpu_of_a_job_that_it_has_started(machine, start_kernel):
    machine.nvidia(2)
    kernel = start_kernel()
    kernel.run("%accel pin auto\nimport subprocess; job = subprocess.Popen('sh', stdin=subprocess.PIPE)")
    machine.set("nvidia:0", used=70 * GIB, compute=f"{kernel.value('job.pid')}:{70 * GIB}")
    assert "Pinned nvidia:1" in kernel.run("%accel pin auto").text
