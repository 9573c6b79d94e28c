import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.model import Finding, PinError
from accel_widget.pinning.clicks import click
from accel_widget.system.launch import parse_environment
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport

from rig import GIB, codes, column
from rig.machine import uuid_of
from rig.records import Desk, gaudi, gpu, nvidia, unreachable

VARIABLES = [name for vendor in VENDORS.values() for name in vendor.variables]
environments = st.dictionaries(
    st.sampled_from(VARIABLES), st.sampled_from(["", "0", "1,2", "3,1,0", "x", "PCI_BUS_ID", "FASTEST_FIRST"])
)
requests = st.tuples(
    st.sampled_from(list(VENDORS)), st.lists(st.integers(0, 4), min_size=1, max_size=4), st.booleans()
)


@pytest.mark.slow
@given(environments, st.lists(requests, max_size=5))
def test_every_pin_is_true_or_refused_and_unpin_restores_everything(launch, attempts):
    desk = Desk(nvidia(), gaudi(), **launch)
    allocation = desk.ids("allocated")
    for vendor, indices, force in attempts:
        ids, before = [f"{vendor}:{index}" for index in indices], dict(desk.environ)
        with contextlib.suppress(PinError):
            desk.pin(ids, force)
            assert [id_ for id_ in desk.ids("visible") if id_.startswith(vendor)] == sorted(ids)
            assert force or set(ids) <= set(allocation)
            before = {n: v for n, v in before.items() if n not in VENDORS[vendor].variables}
            before |= {n: v for n, v in desk.environ.items() if n in VENDORS[vendor].variables}
        assert desk.environ == before
        assert desk.ids("allocated") == allocation
    desk.unpin()
    assert (desk.environ, desk.ids("pinned")) == (launch, [])


def test_all_is_the_whole_allocation_or_nothing():
    assert Desk(nvidia(), CUDA_VISIBLE_DEVICES="3,1").pin("all").pin.devices == ("nvidia:3", "nvidia:1")
    desk = Desk(nvidia(gpu(0), unreachable(1, "lost")))
    for devices in ("all", 1):
        with pytest.raises(PinError, match="nvidia:1 is unavailable"):
            desk.pin(devices, force=True)


def test_without_an_accelerator_only_all_and_none_are_true():
    assert Desk().pin("all").pin.devices == Desk().pin("none").pin.devices == ()
    with pytest.raises(PinError, match="no accelerator"):
        Desk().pin(0)


def test_a_broken_driver_refuses_with_its_finding_but_can_be_hidden():
    desk = Desk(
        DriverReport(
            "nvidia", findings=(Finding("nvidia.driver-mismatch", "error", "Out of step.", "Reboot."),)
        )
    )
    for devices in ("0", "all"):
        with pytest.raises(PinError, match=r"Out of step\. Reboot\."):
            desk.pin(devices)
    desk.pin("none")
    assert desk.environ == {"CUDA_VISIBLE_DEVICES": ""}


def test_a_click_adds_and_removes_but_never_forces():
    desk = Desk(nvidia(), CUDA_VISIBLE_DEVICES="0,1")
    for device, pinned, mask in (
        ("1", True, "1"),
        ("0", True, "1,0"),
        ("1", False, "0"),
        ("0", False, "0,1"),
    ):
        click(desk.pins, "add" if pinned else "unpin", f"nvidia:{device}", desk.reports)
        assert desk.environ["CUDA_VISIBLE_DEVICES"] == mask
    with pytest.raises(PinError, match="outside"):
        click(desk.pins, "add", "nvidia:2", desk.reports)


def test_the_launch_mask_is_the_allocation(machine, start_kernel):
    machine.nvidia(4)
    kernel = start_kernel(load=False, CUDA_VISIBLE_DEVICES="2,3")
    kernel.run("%env CUDA_VISIBLE_DEVICES=3\n%load_ext accel_widget")
    assert column(kernel.snapshot(), "allocated") == [False, False, True, True]
    assert "allows nvidia:2, nvidia:3" in kernel.refusal("%accel pin 0")
    assert "Pinned nvidia:2 as cuda:0" in kernel.run("%accel pin 2").text
    assert "Outside this kernel's allocation" in kernel.run("%accel pin 0 --force").text
    kernel.run("%accel unpin")
    assert (kernel.variable(), kernel.variable("CUDA_DEVICE_ORDER")) == ("3", None)


WIPE = """
import ctypes, os
start, end = map(int, open("/proc/self/stat").read().rpartition(")")[2].split()[47:49])
saved = dict(os.environ); os.environ.clear(); ctypes.memset(start, 0, end - start); os.environ.update(saved)
import accel_widget
print([device.index for device in accel_widget.snapshot().devices if device.allocated])"""


def test_the_allocation_outlasts_setproctitle(machine):
    def allocated(first, wrapper=()):
        code = f"import os; {first}{WIPE}"
        return machine.python("-c", code, wrapper=wrapper, CUDA_VISIBLE_DEVICES="1,2").strip()

    machine.nvidia(3)
    assert allocated("import accel_widget; os.environ['CUDA_VISIBLE_DEVICES'] = '0'") == "[1, 2]"
    # Where it is wiped before our import, the parent still has it. Ray narrows a worker's mask in place.
    parent = ("sh", "-c", '"$@"; exit', "sh")
    assert allocated("os.environ['CUDA_VISIBLE_DEVICES'] = '0'", parent) == "[1, 2]"
    assert allocated("del os.environ['CUDA_VISIBLE_DEVICES']", parent) == "[1, 2]"
    assert allocated("os.environ['CUDA_VISIBLE_DEVICES'] = '2'", parent) == "[2]"
    assert parse_environment(b"ray::IDLE\0\0\0A=1\0") == {}
    assert parse_environment(b"A=1\0B=x=y\0A=2\0") == {"A": "1", "B": "x=y"}


def test_a_pin_binds_shell_commands_and_warns_of_a_holder(machine, start_kernel):
    pid = machine.nvidia(2).start(notebook="/x/sweep.ipynb")
    machine.set("nvidia:1", used=9 * GIB, compute=f"{pid}:{9 * GIB}")
    kernel = start_kernel()
    reply = kernel.run("%accel pin 1").text
    assert "CUDA_VISIBLE_DEVICES is now 1, and CUDA_DEVICE_ORDER is PCI_BUS_ID." in reply
    assert f"Warning: nvidia:1 is busy, held by a child of sweep.ipynb (python, PID {pid}," in reply.replace(
        "python3", "python"
    )
    assert kernel.run("!echo $CUDA_VISIBLE_DEVICES").text.strip() == "1"
    assert "UserWarning: nvidia:1 is busy" in kernel.run("import accel_widget; accel_widget.pin(1)").text


def test_a_pin_that_the_user_overwrites_no_longer_shows(machine, start_kernel):
    machine.nvidia(2)
    kernel = start_kernel()
    kernel.run("%accel pin 0\n%env CUDA_VISIBLE_DEVICES=1")
    document = kernel.snapshot()
    assert (column(document, "pinned"), column(document, "visible")) == ([False, False], [False, True])
    assert codes(document) == ["mask.pin-broken"]


def test_the_functions_work_without_ipython(machine):
    code = """
import sys, accel_widget
pin = accel_widget.pin([1, 0])
print(pin.devices, pin.torch_devices, pin.variables, accel_widget.unpin(), "IPython" in sys.modules)"""
    assert machine.nvidia(2).python("-W", "error", "-c", code) == (
        "('nvidia:1', 'nvidia:0') ('cuda:0', 'cuda:1') "
        "{'CUDA_VISIBLE_DEVICES': '1,0', 'CUDA_DEVICE_ORDER': 'PCI_BUS_ID'} None False\n"
    )


def test_a_gaudi_card_in_its_brief_reset_is_pinned_with_a_warning(machine, start_kernel):
    machine.gaudi(2).write("/sys/class/accel/accel0/device/status", "In reset after device release")
    kernel = start_kernel()
    assert "Warning: gaudi:0 is unavailable" in kernel.run("%accel pin all").text
    assert kernel.variable("HABANA_VISIBLE_MODULES") == "0,4"


def test_the_warning_tells_of_a_holder_that_cannot_be_seen(machine, start_kernel):
    machine.nvidia(1)
    kernel = start_kernel()
    machine.set("nvidia:0", used=GIB, compute=f"{kernel.pid}:{GIB}")
    assert "Warning" not in kernel.run("%accel pin 0").text
    machine.set("nvidia:0", used=70 * GIB)
    assert "held by a process that cannot be seen" in kernel.run("%accel pin 0").text


@pytest.mark.slow
@pytest.mark.parametrize(
    "mask", ["1,2", f"{uuid_of('nvidia:1')},{uuid_of('nvidia:2')}"], ids=["integers", "UUIDs"]
)
def test_a_gpu_that_is_lost_later_does_not_unsettle_the_allocation(machine, start_kernel, mask):
    machine.nvidia(3)
    kernel = start_kernel(CUDA_VISIBLE_DEVICES=mask)
    before = kernel.snapshot()
    machine.fail("nvidia:1", 15)
    after = kernel.snapshot()
    assert (column(after, "allocated"), column(after, "uuid")) == (
        [False, True, True],
        column(before, "uuid"),
    )
    kernel.run("%accel pin 2")
    assert kernel.variable() == uuid_of("nvidia:2")


def test_a_uuid_mask_outlasts_a_gpu_that_was_lost_before_we_looked():
    mask = f"{uuid_of('nvidia:0')},{uuid_of('nvidia:1')}"
    desk = Desk(nvidia(unreachable(0, "lost"), gpu(1), gpu(2)), CUDA_VISIBLE_DEVICES=mask)
    assert (desk.ids("allocated"), desk.pin(1).pin.devices) == (["nvidia:1"], ("nvidia:1",))


@pytest.mark.slow
def test_a_pin_waits_for_a_driver_that_is_slow_to_start(machine, start_kernel):
    machine.nvidia(1).fail("nvidia", "slow", "nvmlInitWithFlags")
    assert "Pinned nvidia:0" in start_kernel().run("%config Accel.timeout = 1\n%accel pin 0").text
