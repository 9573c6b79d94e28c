"""A vendor's image in a sandbox, which has no PCI bus and whose user can load no driver."""

import pytest

from rig import codes
from rig.sandbox import as_gvisor

FAILING_TOOL = "raise SystemExit('no driver')"


@pytest.mark.slow
@pytest.mark.parametrize("is_gvisor", [True, False])
def test_images_without_a_card_are_healthy(machine, is_gvisor):
    machine.nvidia(0).fail("nvidia", 9)
    machine.tool("hl-smi", FAILING_TOOL)
    machine.tool("npu-smi", FAILING_TOOL)
    machine.contain()
    if is_gvisor:
        as_gvisor(machine)
    assert codes(machine.snapshot()) == ["nvidia.no-card", "gaudi.no-card", "ascend.no-card"]
    text = machine.python("-m", "accel_widget", "doctor")
    assert "modprobe" not in text
    assert "this sandbox was given no NVIDIA card" in text
    assert text.endswith("No problem found. Your code runs on the CPU.\n")


def test_a_gpu_whose_library_finds_no_driver_is_an_error_without_modprobe(machine):
    as_gvisor(machine).nvidia(1).fail("nvidia", 9)
    (finding,) = machine.snapshot()["findings"]
    assert (finding["code"], finding["severity"]) == ("nvidia.driver-not-loaded", "error")
    assert "modprobe" not in finding["fix"]
