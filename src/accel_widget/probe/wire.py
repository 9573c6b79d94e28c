"""Turns a probe's JSON back into records."""

from __future__ import annotations

from typing import Any, TypeVar

from accel_widget.model import Device, Finding, Holder, Memory, printable
from accel_widget.vendors.readings import DeviceReading, DriverReport

T = TypeVar("T")

# A probe's first line. Each later one is a JSON object.
GREETING = b"accel_widget probe"


def decode_report(data: dict[str, Any], *, escapes: bool) -> DriverReport:
    """Every name from a driver or a process passes here, so this is where it is made safe to print.

    JSON without `escapes` holds nothing but printable ASCII.
    """

    def record(kind: type[T], fields: dict[str, Any]) -> T:
        if escapes:
            fields = {
                key: printable(value) if isinstance(value, str) else value for key, value in fields.items()
            }
        # The probe sends every field, and a frozen record's __init__ is slow.
        made = object.__new__(kind)
        vars(made).update(fields)
        return made

    for reading in data["readings"]:
        device = reading["device"]
        device["memory"] = record(Memory, device["memory"])
        if device["holders"] is not None:
            device["holders"] = tuple(record(Holder, holder) for holder in device["holders"])
        reading["device"] = record(Device, device)
    return DriverReport(
        data["vendor"],
        tuple(record(DeviceReading, reading) for reading in data["readings"]),
        tuple(record(Finding, finding) for finding in data["findings"]),
        tuple(map(printable, data["versions"])),
    )
