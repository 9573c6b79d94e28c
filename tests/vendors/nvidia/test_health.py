import json

import pytest

from accel_widget.vendors.nvidia import checks

from rig import codes, column
from rig.machine import uuid_of

EXTRAS = """
import json
from accel_widget.session.kernel import session
(report,) = session().supervisor.read().reports
print(json.dumps([[r.extra.get("architecture"), r.extra["cuda"]] for r in report.readings]))"""


def test_readings_carry_the_architecture_and_the_drivers_cuda(machine):
    machine.nvidia(3).split(2, slots=[0]).set("nvidia", cuda=13000)
    machine.set("nvidia:0", capability="12.0")
    machine.fail("nvidia:1", 3, "nvmlDeviceGetCudaComputeCapability")
    assert json.loads(machine.python("-c", EXTRAS)) == [
        [architecture, 13000] for architecture in ("sm_120", None, "sm_90", "sm_90")
    ]


@pytest.mark.parametrize("driver", ["nvidia", "old"])
def test_uncorrected_errors_and_heat_are_findings_on_their_gpus_alone(machine, driver):
    machine.nvidia(4).env["LD_LIBRARY_PATH"] = str(machine.libraries / driver)
    machine.set("nvidia:0", ecc=2, reserved=0)
    machine.set("nvidia:1", throttle=0x48, reserved=0)
    machine.set("nvidia:2", throttle=0x4, ecc=2**64 - 1, reserved=0)
    machine.set("nvidia:3", nvmlDeviceGetTotalEccErrors=3, reserved=0)
    document = machine.snapshot()
    assert codes(document) == ["nvidia.ecc-errors", "nvidia.throttled"]
    assert [finding["device"] for finding in document["findings"]] == ["nvidia:0", "nvidia:1"]
    assert "2 uncorrected memory errors" in document["findings"][0]["message"]
    assert column(document, "state") == ["free"] * 4


@pytest.mark.parametrize(
    ("reasons", "cause"), [(0x20, "too hot"), (0x49, "too hot"), (0x88, "power brake"), (0x8, "protection")]
)
def test_a_harmful_slowdown_names_its_cause(reasons, cause):
    assert cause in checks.throttled("nvidia:0", reasons).message


@pytest.mark.parametrize("reasons", [None, 0, 0x1, 0x2, 0x4, 0x10, 0x100, 0x25])
def test_ordinary_clock_limits_are_quiet(reasons):
    assert checks.throttled("nvidia:0", reasons) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "answers",
    [
        {"*": 16},
        {"nvmlDeviceGetTemperature": 16},
        {"nvmlDeviceGetUtilizationRates": 3, "nvmlDeviceGetPerformanceState": 16},
    ],
)
def test_a_gpu_that_needs_a_reset_is_never_chosen_nor_counted(machine, start_kernel, answers):
    machine.nvidia(2).set("nvidia:0", **answers)
    kernel = start_kernel()
    document = kernel.snapshot()
    assert (column(document, "state"), codes(document)) == (["unavailable", "free"], ["nvidia.needs-reset"])
    kernel.run("%accel pin auto")
    assert kernel.variable() == uuid_of("nvidia:1")


def test_a_gpu_that_only_has_no_load_needs_no_reset(machine):
    machine.nvidia(1).fail("nvidia:0", 3, "nvmlDeviceGetUtilizationRates")
    for answer in (None, 3, 999):
        machine.fail("nvidia:0", answer, "nvmlDeviceGetPerformanceState")
        document = machine.snapshot()
        assert (column(document, "state"), codes(document)) == (["free"], [])


def test_a_gpu_that_needs_a_reset_keeps_its_name_and_makes_later_integers_ambiguous(machine):
    machine.nvidia(3).fail("nvidia:0", 16, "nvmlDeviceGetTemperature")
    document = machine.snapshot(CUDA_VISIBLE_DEVICES="1")
    assert (document["devices"][0]["model"], "mask.ambiguous" in codes(document)) == ("H100", True)
    document = machine.snapshot(CUDA_VISIBLE_DEVICES=uuid_of("nvidia:1"))
    assert column(document, "torch_device") == [None, "cuda:0", None]
