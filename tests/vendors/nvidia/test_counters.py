"""The energy and the time slowed, as they reach a kernel."""

import pytest

from rig import GIB, MIB
from rig.frameworks import cuda_torch

READ = "[(r.energy, r.throttled) for r in session().supervisor.read().reports[0].readings]"
SECOND = 10**9


@pytest.mark.slow
def test_a_gpu_of_ours_has_counters_and_overlapping_reasons_count_once(machine, start_kernel):
    cuda_torch(machine.nvidia(2)).set("cuda", holds=1)
    for device in ("nvidia:0", "nvidia:1"):
        machine.set(device, energy=1500, sw_thermal=50 * SECOND, hw_thermal=0, power_brake=0, power_cap=0)
    machine.set("nvidia:1", compute=f"{machine.start('/dev/nvidia1')}:{GIB}", used=GIB)
    kernel = start_kernel()
    kernel.run("from accel_widget.session.kernel import session")
    assert kernel.value(READ) == [(None, None)] * 2, "one is free, and the other is not ours"

    kernel.run(f"import torch; x = torch.empty({GIB})")
    assert kernel.value(READ) == [(1.5, 50), (None, None)]
    machine.set("nvidia:0", energy=4000, sw_thermal=52 * SECOND, hw_thermal=SECOND, power_cap=9 * SECOND)
    assert kernel.value(READ)[0] == (4, 52)
    machine.set("nvidia:0", power_brake=3 * SECOND)
    assert kernel.value(READ)[0] == (4, 55), "a long past of one reason does not hide another"

    machine.set("nvidia:0", nvmlDeviceGetTotalEnergyConsumption=999, nvmlDeviceGetFieldValues=999)
    assert kernel.value(READ)[0] == (None, None)
    snapshot = kernel.snapshot()
    assert [finding["code"] for finding in snapshot["findings"]] == ["nvidia.runtime-started"]
    [holder] = snapshot["devices"][0]["holders"]
    assert (holder["own"], holder["memory"]) == (True, GIB + 300 * MIB)

    absent = dict.fromkeys(("energy", "sw_thermal", "hw_thermal", "power_brake"))
    machine.set("nvidia:0", nvmlDeviceGetTotalEnergyConsumption=None, nvmlDeviceGetFieldValues=None, **absent)
    assert kernel.value(READ)[0] == (None, None)
