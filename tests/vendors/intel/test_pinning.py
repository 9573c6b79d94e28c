"""What a pin writes beside a torch that rejects the selector, in a real kernel."""

import pytest

from accel_widget.vendors.intel import MASK, SELECTOR

from rig import column
from rig.vendors.intel import ARC, START, install


@pytest.fixture
def start(machine, start_kernel):
    def start(torch="2.16.0+xpu", **env):
        install(machine, ARC, ARC, ARC).torch(torch, xpu="20260200")
        return start_kernel(**env)

    return start


def after(kernel, line):
    """The mask, the selector, and the devices that are shown as pinned and visible."""
    kernel.run(line)
    devices = kernel.snapshot()["devices"]
    pinned = [device["index"] for device in devices if device["pinned"] and device["visible"]]
    return kernel.variable(MASK), kernel.variable(SELECTOR), pinned


def test_an_unset_selector_stays_unset_through_every_pin(start):
    kernel = start()
    assert after(kernel, "%accel pin 1,2") == ("1,2", None, [1, 2])
    assert after(kernel, "%accel pin none") == ("9999", None, [])
    document = kernel.snapshot()
    assert (column(document, "visible"), document["findings"]) == ([False] * 3, [])
    assert after(kernel, "%accel pin auto") == ("0", None, [0])
    assert after(kernel, "%accel unpin") == (None, None, [])
    assert kernel.value("'torch' in sys.modules") is False


def test_the_mask_alone_is_too_late_after_the_start(start):
    kernel = start()
    kernel.run(f"%accel pin 2\n{START}")
    for line in ("%accel pin 1", "%accel pin none", "%accel unpin"):
        assert "Too late" in kernel.refusal(line)
    assert after(kernel, "%accel pin 2") == ("2", None, [2])


def test_a_selector_that_was_set_is_renumbered_and_restored(start):
    kernel = start(**{SELECTOR: "level_zero:1,2"})
    assert after(kernel, "%accel pin 2") == ("2", "level_zero:0", [2])
    assert after(kernel, "%accel unpin") == (None, "level_zero:1,2", [])


def test_an_upgrade_of_torch_leaves_no_selector_of_an_earlier_pin(machine, start):
    kernel = start("2.15.1+xpu")
    assert after(kernel, "%accel pin 0") == ("0", "level_zero:0", [0])
    machine.torch("2.16.0.dev20261101+xpu", xpu="20260200")
    assert after(kernel, "%accel pin 1,2") == ("1,2", None, [1, 2])


def test_none_needs_no_selector_where_the_numbers_cannot_be_told(machine, start_kernel):
    install(machine, ARC, ARC).torch("2.16.0+xpu", xpu="20260200").set("intel", order="0", second_driver="1")
    kernel = start_kernel()
    assert "different drivers" in kernel.refusal("%accel pin 0")
    assert after(kernel, "%accel pin none") == ("9999", None, [])
    assert column(kernel.snapshot(), "visible") == [False, False]
