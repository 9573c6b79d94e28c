"""How the kernel and a probe talk: over pipes, in JSON, and of each device only what has changed."""

from __future__ import annotations

from typing import Any, TypeVar

from accel_widget.model import Device, Holder, Memory, changed, finding_from_json
from accel_widget.text.outside import printable
from accel_widget.vendors.readings import DeviceReading, DriverReport, Opener

T = TypeVar("T")

# A probe's first line. Each later one is a JSON object.
GREETING = b"accel_widget probe"
# The kernel's line to say that it has read so far. Each other one is a JSON object.
MORE = b"more"
# The bytes that a probe may write unasked until the kernel's next line. A pipe takes 64 KiB without blocking.
CREDIT = 16 * 1024
# Seconds. A command often follows a probe's start, and would have to wait for a sample that is under way.
COMMANDS_FIRST = 0.1


def next_beat(after: float, every: float) -> float:
    """When a probe samples unasked. The kernel works it out too, and so knows when to read."""
    return (after // every + 1) * every


def encode_report(report: DriverReport, last: DriverReport | None) -> dict[str, Any]:
    """The result still has records in it, whose attributes are their fields. Change none of them in place."""
    earlier = {reading.device.id: reading for reading in last.readings} if last else {}
    readings = []
    for reading in report.readings:
        old = earlier.get(reading.device.id)
        device = _changes(reading.device, old and old.device) | {"id": reading.device.id}
        readings.append(_changes(reading, old) | {"device": device})
    return vars(report) | {"readings": readings}


def _changes(new: object, old: object) -> dict[str, Any]:
    if old is None:
        return vars(new)
    before = vars(old)
    return {
        name: value
        for name, value in vars(new).items()
        if value is not before[name] and name != "device" and value != before[name]
    }


def decode_report(data: dict[str, Any], last: DriverReport | None, *, escapes: bool) -> DriverReport:
    """Every name from a driver or a process passes here, so this is where it is made safe to print.

    JSON without `escapes` holds nothing but printable ASCII.
    """

    def record(kind: type[T], fields: dict[str, Any], old: T | None = None) -> T:
        if escapes:
            fields = {
                key: printable(value) if isinstance(value, str) else value for key, value in fields.items()
            }
        if old is None:
            return kind(**fields)
        return changed(old, **fields)

    earlier = {reading.device.id: reading for reading in last.readings} if last else {}
    readings = []
    for reading in data["readings"]:
        device = reading["device"]
        old = earlier.get(reading["device"]["id"])
        if "memory" in device:
            device["memory"] = record(Memory, device["memory"])
        if device.get("holders") is not None:
            device["holders"] = tuple(record(Holder, holder) for holder in device["holders"])
        if reading.get("openers") is not None:
            with_holders = (one | {"holder": record(Holder, one["holder"])} for one in reading["openers"])
            reading["openers"] = tuple(record(Opener, one) for one in with_holders)
        reading["device"] = record(Device, device, old.device if old else None)
        readings.append(record(DeviceReading, reading, old))
    findings = tuple(map(finding_from_json, data["findings"]))
    return DriverReport(data["vendor"], tuple(readings), findings, tuple(map(printable, data["versions"])))
