"""Hangs, crashes and error codes, of one device and of the whole driver, in a real kernel."""

import time

import pytest

from accel_widget.probe import faults

from rig import GIB, codes, column, until
from rig.machine import uuid_of

# Every code of NVML's, and one that it does not have yet.
ERRORS = (*range(1, 30), 999, 12345)
FAULTS = pytest.mark.parametrize(
    ("fault", "code"), [("hang", "nvidia.timeout"), ("crash", "nvidia.probe-failed")]
)


def cards(frame, field):
    return [card[field] for card in frame["view"]["cards"]]


def is_healthy(frame):
    return cards(frame, "state") == ["free"] * 3 and not frame["view"]["findings"]


def follows_load(machine, kernel, load):
    machine.set("nvidia:2", load=load)
    return kernel.frame(lambda frame: cards(frame, "load")[2] == load and not cards(frame, "late")[2])


@pytest.mark.slow
@FAULTS
def test_devices_that_are_bad_at_the_start_cost_one_timeout_in_all(machine, start_kernel, fault, code):
    machine.nvidia(8)
    bad = [0, 2, 3, 5, 7]
    for index in bad:
        machine.fail(f"nvidia:{index}", fault)
    kernel = start_kernel()
    kernel.run("%config Accel.timeout = 4")
    began = time.monotonic()
    document = kernel.snapshot()
    assert time.monotonic() - began < 4 * len(bad)
    assert column(document, "state") == ["unavailable" if i in bad else "free" for i in range(8)]
    assert [(f["device"], f["code"]) for f in document["findings"]] == [(f"nvidia:{i}", code) for i in bad]
    assert len(kernel.probes) <= 2


@pytest.mark.slow
@FAULTS
def test_a_device_that_goes_bad_keeps_its_name_and_recovers_by_itself(machine, kernel, fault, code):
    kernel.run("%config Accel.timeout = 1")
    machine.fail("nvidia:1", fault)
    frame = kernel.frame(lambda frame: cards(frame, "state") == ["free", "unavailable", "free"], 60)
    assert [finding["code"] for finding in frame["view"]["findings"]] == [code]
    assert cards(frame, "name")[1] == "H100 80GB HBM3"
    assert [gauge["used"] for gauge in cards(frame, "gauge")] == [0, None, 0]
    machine.fail("nvidia:1", None)
    assert kernel.frame(is_healthy, 60)
    assert until(lambda: len(kernel.probes) == 1)


@pytest.mark.slow
def test_healthy_cards_stay_live_before_the_verdict_on_a_hung_one(machine, kernel):
    kernel.run("%config Accel.timeout = 20")
    machine.fail("nvidia:0", "hang")
    kernel.frame(lambda frame: cards(frame, "state")[0] == "unknown")
    frame = follows_load(machine, kernel, 77)
    assert (cards(frame, "state"), cards(frame, "load")) == (["unknown", "free", "free"], [None, 0, 77])
    assert (cards(frame, "code"), frame["view"]["findings"]) == (["cuda:0", "cuda:1", "cuda:2"], [])


@pytest.mark.slow
def test_a_retry_that_hangs_holds_up_neither_the_cards_nor_a_command(machine, kernel):
    kernel.run("%config Accel.timeout = 1")
    machine.fail("nvidia:0", "hang")
    kernel.frame(lambda frame: cards(frame, "state")[0] == "unavailable")
    kernel.run("%config Accel.timeout = 20")
    pair = until(lambda: len(probes := set(kernel.probes)) == 2 and probes)
    assert follows_load(machine, kernel, 77)
    machine.set("nvidia:1", used=GIB)
    assert column(kernel.snapshot(), "state") == ["unavailable", "busy", "free"]
    assert set(kernel.probes) == pair


@pytest.mark.slow
def test_a_device_that_is_only_slow_is_no_fault_and_needs_no_second_probe_again(
    machine, start_kernel, starts
):
    machine.nvidia(2).fail("nvidia:0", "slow", "nvmlDeviceGetPowerUsage")
    kernel = start_kernel()
    kernel.run("%config Accel.timeout = 10")
    documents, before = [kernel.snapshot()], starts()
    documents.append(kernel.snapshot())
    assert [(column(d, "state"), codes(d)) for d in documents] == [(["free", "free"], [])] * 2
    assert (starts(), len(kernel.probes)) == (before, 1)


@pytest.mark.slow
@FAULTS
@pytest.mark.parametrize("at_start", [True, False])
def test_a_bad_driver_is_a_finding_and_recovers_by_itself(machine, start_kernel, fault, code, at_start):
    machine.nvidia(3).fail("nvidia", fault if at_start else None)
    kernel = start_kernel()
    kernel.run("%config Accel.timeout = 0.3\n%accel" if at_start else "%accel\n%config Accel.timeout = 0.3")
    machine.fail("nvidia", fault)
    document = until(lambda: code in codes(found := kernel.snapshot()) and found)
    assert column(document, "state") == ([] if at_start else ["unavailable"] * 3)
    assert all(memory["used"] is None for memory in column(document, "memory"))
    machine.fail("nvidia", None)
    assert kernel.frame(is_healthy, 60)


def test_each_error_code_of_a_device_costs_that_device_alone(machine, start_kernel):
    machine.nvidia(len(ERRORS) + 1, buses=range(len(ERRORS) + 1))
    kernel = start_kernel()
    for _ in ("at the start", "later"):
        for index, error in enumerate(ERRORS):
            machine.fail(f"nvidia:{index}", error)
        document = kernel.snapshot()
        assert column(document, "state") == ["unavailable"] * len(ERRORS) + ["free"]
        assert [finding["device"] for finding in document["findings"]] == column(document, "id")[:-1]
        for index in range(len(ERRORS)):
            machine.fail(f"nvidia:{index}", None)
        assert set(column(kernel.snapshot(), "state")) == {"free"}


@pytest.mark.slow
def test_each_error_code_of_a_call_costs_figures_and_never_falsifies_one(machine, start_kernel):
    machine.nvidia(len(ERRORS), buses=range(len(ERRORS)))
    for index in range(len(ERRORS)):
        machine.values |= {f"nvidia:{index}.{k}": v for k, v in (("used", 9 * GIB), ("load", 50))}
    machine.set("nvidia")
    kernel = start_kernel()
    healthy = kernel.snapshot()["devices"]
    calls = "Name UUID PciInfo_v3 MemoryInfo_v2 UtilizationRates Temperature PowerUsage EnforcedPowerLimit"
    calls += " ComputeMode MigMode ComputeRunningProcesses_v2 TotalEccErrors CurrentClocksEventReasons"
    for call in calls.split():
        machine.values |= {f"nvidia:{index}.nvmlDeviceGet{call}": e for index, e in enumerate(ERRORS)}
        machine.set("nvidia")
        document = kernel.snapshot()
        assert "nvidia.probe-failed" not in codes(document), call
        for was, device in zip(healthy, document["devices"], strict=True):
            assert device["state"] != "free", call
            for figure in ("name", "uuid", "pci", "utilization", "temperature", "power", "power_limit"):
                assert device[figure] in (was[figure], None), call
        machine.values = {key: value for key, value in machine.values.items() if "nvmlDeviceGet" not in key}


@pytest.mark.slow
def test_each_error_code_of_the_driver_is_a_finding_that_clears(machine, start_kernel):
    machine.nvidia(1)
    kernel = start_kernel("--Accel.record=False")  # A sample would start the driver between two faults.
    for error in ERRORS:
        for call in ("nvmlInitWithFlags", "nvmlDeviceGetCount_v2"):
            machine.fail("nvidia", error, call)
            document = kernel.snapshot()
            assert (document["devices"], len(codes(document))) == ([], 1), (call, error)
            assert codes(document) != ["nvidia.probe-failed"]
            machine.fail("nvidia", None, call)
            if call == "nvmlInitWithFlags":
                assert column(kernel.snapshot(), "state") == ["free"]


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["nvidia", "nvidia:1"])
def test_a_crash_loop_backs_off_and_leaves_no_core_file(machine, start_kernel, starts, scope):
    machine.nvidia(3).fail(scope, "crash")
    kernel = start_kernel()
    kernel.run("import resource as r; r.setrlimit(r.RLIMIT_CORE, r.getrlimit(r.RLIMIT_CORE)[1:] * 2)")
    began = time.monotonic()
    kernel.run("%config Accel.interval = 0.05\n%accel")
    until(lambda: starts() >= 2 + (scope != "nvidia"), 60)
    assert time.monotonic() - began >= 2
    assert list(machine.notebooks.iterdir()) == []


def test_the_wait_doubles_up_to_a_minute():
    fault = None
    waits = [(fault := faults.backed_off(fault, faults.crash(-11), 0)).retry_at for _ in range(2000)]
    assert (waits[:7], waits[-1]) == ([2, 4, 8, 16, 32, 60, 60], 60)


@pytest.mark.slow
def test_devices_that_appear_and_vanish_are_followed(machine, kernel):
    machine.nvidia(4)
    assert kernel.frame(lambda frame: cards(frame, "state") == ["free"] * 4)
    # The first GPU goes, and another one takes its index.
    machine.set("nvidia:0", name="NVIDIA L4", uuid=uuid_of("nvidia:9"))
    machine.set("nvidia", count=1)
    assert cards(kernel.frame(lambda frame: len(cards(frame, "id")) == 1), "name") == ["L4"]
    assert kernel.click(kernel.widget, "pin", "nvidia:3")["answer"]["tone"] == "error"
    machine.set("nvidia", count=0)
    assert kernel.frame(lambda frame: cards(frame, "id") == [])


def test_garbage_on_stdout_changes_nothing_even_from_a_preloaded_library(machine, start_kernel):
    machine.nvidia(2).set("nvidia", garbage=3_000_000)
    kernel = start_kernel()
    kernel.run(f"%env LD_PRELOAD={machine.libraries}/nvidia/libnvidia-ml.so.1")
    assert kernel.run("%accel info").text == ""
    document = kernel.snapshot()
    assert (column(document, "state"), codes(document)) == (["free", "free"], [])


@pytest.mark.slow
def test_a_slow_device_behind_a_hung_one_gets_its_own_turn(machine, start_kernel):
    machine.nvidia(3).fail("nvidia:0", "hang")
    machine.fail("nvidia:1", "slow", "nvmlDeviceGetPowerUsage")
    kernel = start_kernel()
    kernel.run("%config Accel.timeout = 4")
    assert until(lambda: column(kernel.snapshot(), "state") == ["unavailable", "free", "free"], 60)


@pytest.mark.slow
def test_a_fault_that_cleared_during_the_pause_is_not_reported_again(machine, start_kernel):
    machine.nvidia(2).fail("nvidia:1", "hang")
    kernel = start_kernel()
    kernel.run("%config Accel.timeout = 1\n%config Accel.pause_after = 3")
    kernel.snapshot()
    time.sleep(2.1)  # Until the first retry is due, which then fails after the command has returned.
    kernel.snapshot()
    until(lambda: not kernel.probes, 60)
    machine.fail("nvidia:1", None)
    time.sleep(4.1)  # Until the second is due.
    kernel.run("%config Accel.timeout = 20")
    assert column(kernel.snapshot(), "state") == ["free", "free"]
