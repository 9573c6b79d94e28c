"""The list and a stop, on every other vendor that names holders. Each stand-in gives a PID and its device."""

import socket

import pytest

from rig import GIB
from rig.vendors import amd, ascend, intel, neuron, tpu

pytestmark = pytest.mark.slow


def on_gaudi(machine):
    return machine.gaudi(1).start("/dev/accel/accel0")


def on_tpu(machine):
    return machine.start(tpu.host(machine, count=1)[0])


def on_neuron(machine):
    return neuron.build(machine, 1).start("/dev/neuron0")


def on_intel(machine):
    intel.install(machine, intel.ARC)
    machine.set("intel:0", free=intel.ARC.size - 4 * GIB)
    return intel.client(machine, 0, {"total-vram0": "4 GiB", "resident-vram0": "4194304 KiB"})


def on_amd(machine):
    host = amd.Host(machine).add(3).set(3, mem_info_vram_used=4 * GIB)
    pid = machine.start("/dev/kfd")
    host.compute(pid, 3, 4 * GIB)
    return pid


def on_amd_through_vulkan_in_a_container(machine):
    machine.contain()
    host = amd.Host(machine).add(3, product=amd.RADEON).display(3)
    host.set(3, mem_info_vram_used=4 * GIB, **{"drm/renderD128/dev": ""})
    return host.client(3, 4 * GIB)


def on_ascend(machine):
    pid = ascend.build(machine, [0]).start("/dev/davinci0")
    ascend.answer(machine, ascend.info(ascend.chip(0, used=7200), processes=[("0  0", pid, "python", 4000)]))
    return pid


@pytest.mark.parametrize(
    ("hold", "outcome"),
    [
        (on_gaudi, "gaudi:0 is free."),
        (on_tpu, "tpu:0 is free."),
        (on_neuron, "neuron:0 is free."),
        # These stand-ins keep the memory.
        (on_intel, "the memory of intel:0 is not back"),
        (on_amd, "the memory of amd:0 is not back"),
        (on_amd_through_vulkan_in_a_container, "the memory of amd:0 is not back"),
        (on_ascend, "the memory of ascend:0 is not back"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_holder_is_described_and_stopped(machine, hold, outcome):
    pid = hold(machine)
    code = (
        "from accel_widget.holders import stopping; stopping._TO_RELEASE = 0\n"
        "from accel_widget.commands.stop import stop\n"
        f"try: stop('{pid}', yes=True)\n"
        "except stopping.StopError as error: print(error)"
    )
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        said = machine.python("-c", code, ACCEL_WIDGET_TPU_METRICS_PORT=str(ours.getsockname()[1]))
    assert "\nCommand: python" in said
    assert "\nFolder: " in said
    assert outcome in said
    assert machine.processes[-1].wait(10) == -15
