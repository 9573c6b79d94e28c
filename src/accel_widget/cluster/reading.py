"""What a node says of itself, and how that crosses to the kernel."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from accel_widget.gauge import GaugePart
from accel_widget.model import Device, Holder, Memory, Snapshot, finding_from_json, plain
from accel_widget.text.outside import printable

# The codes of the two mismatches between what the engine has assigned and what the driver shows.
ASSIGNED_IDLE, UNASSIGNED_USE = "cluster.assigned-idle", "cluster.unassigned-use"
# In JSON, any escape but those of our own · and ×. Most answers have none, and need no closer look.
_ESCAPE = re.compile(r"\\(?!u00b7|u00d7)")


class DeviceUse(NamedTuple):
    """What the cards need beyond the snapshot."""

    # To whom the engine has given it. None: that cannot be told.
    assigned_to: tuple[str, ...] | None
    # Whose its memory is. Empty for a device that is unused or split.
    shares: Sequence[GaugePart]
    # As in DeviceReading.
    split: bool
    # What tells it from the machine's other devices, whichever container sees it.
    identity: str


class NodeReading(NamedTuple):
    snapshot: Snapshot
    # By device id.
    uses: Mapping[str, DeviceUse]
    versions: tuple[str, ...] = ()
    # How many of the free devices the engine has set aside, without saying which.
    reserved: int = 0
    # The machine's id. A merged reading can have several, since a sandbox may not show its host's.
    machine_ids: tuple[str, ...] = ()


def encode_reading(reading: NodeReading) -> str:
    return json.dumps(reading._asdict() | {"snapshot": plain(reading.snapshot)}, separators=(",", ":"))


def decode_reading(text: str) -> NodeReading:
    """All that a node sends passes here, so this is where it is made safe to print."""
    data = json.loads(text)
    if _ESCAPE.search(text) or not text.isprintable():
        data = _printable(data)
    snapshot = data["snapshot"]
    for device in snapshot["devices"]:
        device["memory"] = Memory(**device["memory"])
        if device["holders"] is not None:
            device["holders"] = tuple(Holder(**holder) for holder in device["holders"])
    snapshot["host_memory"] = Memory(**snapshot["host_memory"])
    snapshot["devices"] = tuple(Device(**device) for device in snapshot["devices"])
    snapshot["findings"] = tuple(map(finding_from_json, snapshot["findings"]))
    uses = {
        id_: DeviceUse(None if names is None else tuple(names), *rest)
        for id_, (names, *rest) in data["uses"].items()
    }
    versions = tuple(data["versions"])
    machine_ids = tuple(data["machine_ids"])
    return NodeReading(Snapshot(**snapshot), uses, versions, data["reserved"], machine_ids)


def _printable(value: Any) -> Any:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, list):
        return [_printable(item) for item in value]
    if isinstance(value, dict):
        return {printable(name): _printable(item) for name, item in value.items()}
    return value
