"""The figures that change in every frame, as text."""

from __future__ import annotations

from typing import TypedDict

from accel_widget.model import Device, Memory
from accel_widget.probe.supervisor import ProbeResults
from accel_widget.system.host import Host
from accel_widget.usage.figures import HOST
from accel_widget.wording import GIB


class Activity(TypedDict):
    cpu: str | None
    ram: str
    # By card.
    metrics: dict[str, tuple[str, ...]]


def activity(probes: ProbeResults) -> Activity:
    host = probes.host
    devices = {reading.device.id: reading.device for report in probes.reports for reading in report.readings}
    # A slice has no sensors of its own.
    metrics = {
        id_: () if device.parent in devices else device_metrics(device) for id_, device in devices.items()
    }
    return Activity(
        cpu=None if host.load is None else f"CPU {host.load}%",
        ram=f"RAM {used_of(host.memory)}",
        metrics=metrics or {HOST: _host_metrics(host)},
    )


def used_of(memory: Memory) -> str:
    if not memory.total:
        return "unknown"
    used = "unknown" if memory.used is None else f"{memory.used / GIB:.1f}"
    return f"{used} / {memory.total / GIB:.1f} GiB"


def device_metrics(device: Device) -> tuple[str, ...]:
    """Load, temperature and power."""
    limit = "" if device.power_limit is None else f" / {device.power_limit:.0f}"
    return (
        "load unknown" if device.utilization is None else f"{device.utilization}% load",
        "°C unknown" if device.temperature is None else f"{device.temperature} °C",
        "W unknown" if device.power is None else f"{device.power:.0f}{limit} W",
    )


def _host_metrics(host: Host) -> tuple[str, ...]:
    figures = ((host.load, "% load"), (host.threads, " threads"))
    return tuple(f"{figure}{unit}" for figure, unit in figures if figure is not None)
