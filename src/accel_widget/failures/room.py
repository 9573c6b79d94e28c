"""Compares an error with the room on its device, so that a note agrees with its own figures."""

from __future__ import annotations

from collections.abc import Iterator

from accel_widget.doctor import errors
from accel_widget.doctor.errors import FailedAllocation
from accel_widget.failures.note import Note
from accel_widget.frameworks.objects import HOST
from accel_widget.model import Device
from accel_widget.state import MachineState
from accel_widget.system.processes import is_held_here
from accel_widget.vendors import VENDORS
from accel_widget.wording import MIB, size

# A library's handle and workspace, or a new context, take some hundreds of MiB.
_FULL_BELOW, _FULL_SHARE = 768 * MIB, 0.03
# Allocators round a request up, and a driver cannot hand out its last pages.
SLACK = 256 * MIB
# What torch, torch-npu and XLA say was free at the time, and torch's cap.
_WAS_FREE = rf"(?:of which|; |There are) ?{errors.SIZE}(?:i?B|bytes)? (?:is )?free"
_ALLOWED = rf"{errors.SIZE}iB allowed;"
_A_DRIVERS_LIMIT = "The driver or a container can allow a process less than is free. Try a restart."


def devices_meant(kind: str | None, ordinal: int | None, machine: MachineState) -> list[Device]:
    """The device that an error names, else those that this kernel uses, else the one that it would take."""
    fitting = [d for d in machine.snapshot.devices if d.torch_device and VENDORS[d.vendor].serves(kind)]
    if ordinal is not None:
        return [device for device in fitting if device.torch_device == f"{kind}:{ordinal}"]
    used = [device for device in fitting if device.id in machine.pools or is_held_here(device)]
    return used or sorted(fitting, key=lambda device: device.torch_device or "")[:1]


def _free(device: Device, machine: MachineState) -> int | None:
    """Where a runtime takes the whole card as its pool, the driver always shows it as full."""
    pool = machine.pools.get(device.id)
    free = device.memory.free
    if pool and pool.up_front and device.exclusive:
        return pool.cache
    if device.exclusive and device.state != "free" and not is_held_here(device):
        return None
    return free


def _is_full(device: Device, machine: MachineState) -> bool:
    free = _free(device, machine)
    return free is not None and free < max(_FULL_BELOW, _FULL_SHARE * (device.memory.total or 0))


def probable_lack(text: str, machine: MachineState, *, was_refused: bool) -> FailedAllocation | None:
    """For an obscure error. `was_refused` says that the cell had an allocation fail, and carried on."""
    row = errors.with_problem(text, "obscure")
    if row is None:
        return None
    devices = devices_meant(row.torch_type, None, machine)
    full = [device for device in devices if _is_full(device, machine)]
    if not (full or was_refused):
        return None
    kind, ordinal = row.torch_type, None
    if full and (number := (full[0].torch_device or "").partition(":")[2]).isdecimal():
        ordinal = int(number)
    return FailedAllocation(kind, ordinal, None, is_certain=False)


def not_the_cause(text: str, machine: MachineState) -> Iterator[str]:
    """For an obscure error that is no `probable_lack`."""
    if row := errors.with_problem(text, "obscure"):
        devices = devices_meant(row.torch_type, None, machine)
        if (
            devices
            and not machine.probes.late
            and all(_free(device, machine) is not None for device in devices)
        ):
            yield "The device is not full, so a lack of memory is unlikely"


def reusable(failed: FailedAllocation, machine: MachineState, text: str = "") -> int | None:
    """What this kernel could have on the fullest device that is meant, counting its own cache.

    The error's `text`, if it says what was free, goes before the driver.
    """
    rooms, stated = [], errors.stated_size(_WAS_FREE, text)
    for device in devices_meant(failed.kind, failed.ordinal, machine):
        free = device.memory.free if stated is None else stated
        if free is not None:
            pool = machine.pools.get(device.id)
            rooms.append(free + (pool.cache if pool else 0))
    return min(rooms, default=None)


def refused_with_room(
    failed: FailedAllocation, text: str, machine: MachineState, *, in_worker: bool
) -> Note | None:
    """None where the device may well have been too full."""
    devices = devices_meant(failed.kind, failed.ordinal, machine)
    if not failed.is_certain or failed.kind == HOST or len(devices) != 1:
        return None
    (device,) = devices
    if _has_a_fixed_pool(device, machine):
        return None
    free, verb = errors.stated_size(_WAS_FREE, text), "had"
    # A worker that has failed has given its memory back, and a late driver's figure is from before.
    if free is None and not (in_worker or machine.probes.late):
        free, verb = device.memory.free, "now has"
    if free is None or not _would_fit(failed.request, free, device):
        return None
    what = "An allocation"
    if failed.request is not None:
        what = f"A request for {_amount(failed.request)}"
    headline = f"{what} was refused on {device.id} ({device.torch_device}), which {verb} {size(free)} free."
    if allowed := errors.stated_size(_ALLOWED, text):
        cap = f"torch may use only {size(allowed)} of it, as `set_per_process_memory_fraction` has set."
        return Note(headline, (), (f"{cap} Raise that share, or use a smaller batch.",))
    causes = _limits(text)
    if failed.request is None:
        causes.append("The error does not give the request's size, which may have been more than is free.")
    if verb != "had":
        causes.append("The device may have been fuller at that moment.")
    causes += VENDORS[device.vendor].software.why_refused(failed.request)
    return Note(headline, (), ("The possible causes:", *(causes or [_A_DRIVERS_LIMIT])))


def _has_a_fixed_pool(device: Device, machine: MachineState) -> bool:
    """Such a framework runs out of memory when its pool does, whatever the device has beside it."""
    return device.id in machine.pools and machine.pools[device.id].up_front


def _limits(text: str) -> list[str]:
    """What keeps the framework that raised this from using the whole device."""
    rows = (row for row, _ in errors.recognised(text) if row.problem == "out of memory")
    return [row.usual_cause for row in rows if row.usual_cause]


def _would_fit(request: int | None, free: int, device: Device) -> bool:
    if request is not None:
        return free >= request + SLACK
    return device.memory.total is not None and free >= device.memory.total / 2


def _amount(count: int) -> str:
    return size(count) if count >= MIB else f"{count} bytes"


def completed(note: Note, failed: FailedAllocation, text: str, machine: MachineState) -> Note:
    """Adds what the error itself tells to an out-of-memory note, which has the room that there is now."""
    facts = note.facts
    then = errors.stated_size(_WAS_FREE, text)
    devices = devices_meant(failed.kind, failed.ordinal, machine)
    if then is not None and any((device.memory.free or 0) > then + SLACK for device in devices):
        facts = (f"When it failed, {size(then)} was free", *facts)
    fixes = [
        row.fix for row, _ in errors.recognised(text) if row.problem == "maybe out of memory" and row.fix
    ]
    for device in devices:
        if _has_a_fixed_pool(device, machine) and _would_fit(failed.request, device.memory.free or 0, device):
            fixes += _limits(text)
            break
    return Note(note.headline, facts, (*fixes, *note.advice))
