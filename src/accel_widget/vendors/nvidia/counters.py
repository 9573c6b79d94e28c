"""NVML's running counts of energy and of time slowed. Runs in the probe alone."""

from __future__ import annotations

from typing import Any

from accel_widget.vendors.nvidia.calls import Calls

# Fields that count nanoseconds: the thermal policy, which older drivers have, then software and hardware
# thermal slowdown, and the power brake. The power cap is left out, since a busy GPU is meant to reach it.
_SLOWDOWNS = (75, 269, 270, 271)
_UNSIGNED_LONG_LONG = 3
# By UUID: the fields as last read, and our own total.
_slowed: dict[str, tuple[dict[int, int], int]] = {}


def counters(handle: Any, uuid: str | None) -> dict[str, Any]:
    """A DeviceReading's `energy` and `throttled`."""
    calls = Calls()  # Its failures are dropped: no card lacks a figure for them.
    energy = calls.get("energy", "nvmlDeviceGetTotalEnergyConsumption", handle)
    return {
        "energy": energy / 1000 if energy else None,
        "throttled": _throttled(calls, handle, uuid) if uuid else None,
    }


def _throttled(calls: Calls, handle: Any, uuid: str) -> float | None:
    fields = calls.get("time slowed", "nvmlDeviceGetFieldValues", handle, _SLOWDOWNS) or ()
    now = {
        field.fieldId: field.value.ullVal
        for field in fields
        if not field.nvmlReturn and field.valueType == _UNSIGNED_LONG_LONG
    }
    if not now:
        return None
    # The reasons overlap, so of each step only the longest counts.
    before, total = _slowed.get(uuid, (now, max(now.values())))
    total += max(0, *(count - before.get(field, count) for field, count in now.items()))
    _slowed[uuid] = before | now, total
    return total / 1e9
