"""One kernel's record: its claim on devices, and what it remembers across a restart. Pure.

It is one JSON object. Every later release must read each version ever written. Version 1 has:

    version                    1
    pid, birth, notebook       The process, its start, and the name that cards show
    claims, last_choice        The pinned devices, and those that `auto` last chose
    saved                      The pins to restore, each with vendor, devices, force and the layout variables.
                               Optional: claimed, false for `pin all`; launch, the mask of the allocation

And these, which are optional:

    lasting_claims, restarted  The claims that outlast a restart, and whether an earlier process made them
    launcher                   The pid and birth of what restarts the kernel, and the connection_file
    command                    The program and script of `accel-widget run`
    rooms                      What --min-free has claimed: a device, the bytes asked, and those unexplained
    pid_space                  The boot and the PID namespace. Another container's record claims nothing here

A device is stored as id, uuid and pci. It is found again by UUID, else by address, and else by id.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple, TypeVar

from accel_widget.pinning.identity import DeviceIdentity, Launcher
from accel_widget.text.outside import printable
from accel_widget.wording import listed

VERSION = 1
T = TypeVar("T")


class SavedPin(NamedTuple):
    """A pin to restore. Without devices, it hides them all."""

    vendor: str
    devices: tuple[DeviceIdentity, ...]
    force: bool
    # The variables that decide how the hardware is divided, where they were set.
    layout: dict[str, str]
    # False for `pin all`, which prefers no device to another.
    claimed: bool = True
    # The mask at the launch of the kernel that saved it, whose allocation the pin was checked against.
    launch: dict[str, str] | None = None

    def __str__(self) -> str:
        return listed(device.id for device in self.devices)


class Room(NamedTuple):
    """What `--min-free` asked of one claimed device, in bytes."""

    # The id that the claim has for it.
    device: str
    asked: int
    # As `claims.Promised` had it when the claim was made.
    unexplained: int = 0


class KernelRecord(NamedTuple):
    pid: int
    birth: int | None
    notebook: str | None = None
    claims: tuple[DeviceIdentity, ...] = ()
    last_choice: tuple[DeviceIdentity, ...] = ()
    saved: tuple[SavedPin, ...] = ()
    launcher: Launcher | None = None
    # What it claims for after a restart. `claims` end with the process.
    lasting_claims: tuple[DeviceIdentity, ...] = ()
    # True while the lasting claims are still those of an earlier process.
    restarted: bool = False
    # The program and script that `accel-widget run` has claimed the devices for.
    command: str | None = None
    rooms: tuple[Room, ...] = ()
    # Where `pid` means this process. Containers that share a folder do not share their PIDs.
    pid_space: str | None = None


class NewerRecordError(ValueError):
    """A later release wrote it."""


def encode(record: KernelRecord) -> str:
    return json.dumps({"version": VERSION, **_as_json(record)})


def _as_json(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _as_json(item) for name, item in value._asdict().items()}
    return [_as_json(item) for item in value] if isinstance(value, tuple) else value


def decode(text: str) -> KernelRecord:
    """Raises ValueError for anything but a whole record."""
    try:
        data = json.loads(text)
        if _as(int, data["version"]) > VERSION:
            raise NewerRecordError("a later release of accel_widget wrote it")
        saved = tuple(map(_saved, data["saved"]))
        # The first release wrote no lasting claims, and let each saved pin be one.
        lasting = data.get("lasting_claims", [device for item in data["saved"] for device in item["devices"]])
        return KernelRecord(
            _as(int, data["pid"]),
            None if data["birth"] is None else _as(int, data["birth"]),
            _text(data["notebook"] or "") or None,
            _identities(data["claims"]),
            _identities(data["last_choice"]),
            saved,
            None if data.get("launcher") is None else _launcher(data["launcher"]),
            _identities(lasting),
            _as(bool, data.get("restarted", False)),
            _text(data.get("command") or "") or None,
            tuple(map(_room, _as(list, data.get("rooms", [])))),
            _text(data.get("pid_space") or "") or None,
        )
    except (KeyError, TypeError, RecursionError, json.JSONDecodeError):
        raise ValueError("it is damaged") from None


def _saved(item: Any) -> SavedPin:
    return SavedPin(
        _text(item["vendor"]),
        _identities(item["devices"]),
        _as(bool, item["force"]),
        _texts(item["layout"]),
        _as(bool, item.get("claimed", True)),
        None if item.get("launch") is None else _texts(item["launch"]),
    )


def _room(item: Any) -> Room:
    return Room(_text(item["device"]), _as(int, item["asked"]), _as(int, item["unexplained"]))


def _launcher(item: Any) -> Launcher:
    return Launcher(_as(int, item["pid"]), _as(int, item["birth"]), _as(str, item["connection_file"]))


def _identities(items: Any) -> tuple[DeviceIdentity, ...]:
    return tuple(
        DeviceIdentity(_text(item["id"]), _text(item["uuid"] or "") or None, _text(item["pci"] or "") or None)
        for item in _as(list, items)
    )


def _texts(items: Any) -> dict[str, str]:
    return {_text(name): _as(str, value) for name, value in _as(dict, items).items()}


def _text(value: object) -> str:
    return printable(_as(str, value))


def _as(kind: type[T], value: object) -> T:
    if not isinstance(value, kind):
        raise TypeError
    return value
