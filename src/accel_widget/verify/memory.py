"""The checks of memory: 1 GiB is followed through the gauge, the holders, a real error and `free`."""

from __future__ import annotations

import re
import sys
import time
from typing import Any

from accel_widget import log
from accel_widget.doctor import errors
from accel_widget.failures.out_of_memory import out_of_memory_note
from accel_widget.gauge import gauge_parts
from accel_widget.memory.release import release, resident
from accel_widget.model import Holder
from accel_widget.state import MachineState
from accel_widget.system.host import system_memory
from accel_widget.system.processes import is_held_here
from accel_widget.vendors.verification import FailedError, SkippedError
from accel_widget.verify.trial import TrialDevice
from accel_widget.wording import GIB, MIB, size

_AMOUNT = GIB
# Allocators round up, and drivers add page tables.
SLACK = 128 * MIB
# Room for the runtime too. In host memory there must be more, so that nothing else runs short.
_ROOM, _SHARED_ROOM = 2 * GIB, 4 * GIB


def gauge(trial: TrialDevice) -> str:
    trial.need_device()
    if not trial.may_allocate:
        raise SkippedError("The runtime is not known to have the free device, so nothing was allocated.")
    _need_room(trial)
    # The runtime's own memory comes with the first use, and must not count.
    _first_use(trial)
    before = trial.refresh()
    if trial.torch:
        trial.tensor = new_tensor(trial, _AMOUNT)
    else:
        trial.verification.allocate(_AMOUNT)
    trial.is_filled = True
    means = "torch" if trial.torch else "the runtime alone"
    return _moved(trial, before, _AMOUNT, f"{size(_AMOUNT)} was allocated through {means}")


def _need_room(trial: TrialDevice) -> None:
    machine = trial.refresh()
    memory = trial.reading(machine).device.memory
    # The host's figure honours a container's limit.
    rooms = [memory.free, machine.snapshot.host_memory.free] if memory.shared else [memory.free]
    room = min((room for room in rooms if room is not None), default=None)
    needed = _SHARED_ROOM if memory.shared else _ROOM
    if room is None or room < needed:
        raise SkippedError(f"It needs {size(needed)} of free memory, and the device has {size(room)}.")


def _first_use(trial: TrialDevice) -> None:
    if trial.torch:
        try:
            new_tensor(trial, 1)
            return
        except Exception as error:  # As with a build for a newer driver, or for other GPUs.
            log.swallowed()
            trial.torch, trial.torch_fault = None, f"{type(error).__name__}: {error}"
    trial.verification.allocate(1)


def new_tensor(trial: TrialDevice, count: int) -> Any:
    tensor = trial.torch.ones(count, dtype=trial.torch.uint8, device=trial.torch_device)
    tensor[-1].item()  # Some runtimes allocate nothing until a value is needed.
    return tensor


def _moved(trial: TrialDevice, before: MachineState, expected: int, cause: str) -> str:
    """Check that the gauge has moved by so many bytes."""

    def changes(after: MachineState) -> list[int]:
        """In all, and without other processes, since a display server's share moves too."""
        old = trial.reading(before).device
        new = trial.reading(after).device
        if old.memory.used is None or new.memory.used is None:
            raise SkippedError(f"{cause}, but the driver does not say how much memory is in use.")
        others = [sum(h.memory or 0 for h in d.holders or () if h.name and not h.own) for d in (old, new)]
        change = new.memory.used - old.memory.used
        return [change, change - (others[1] - others[0])]

    def agrees(after: MachineState) -> bool:
        return any(abs(change - expected) <= SLACK for change in changes(after))

    after = trial.settled(agrees)
    detail = f"{cause}, and the gauge moved by {changes(after)[0] / MIB:+.0f} MiB."
    if agrees(after):
        return detail
    if trial.reading(after).device.memory.shared:
        raise SkippedError(f"{detail} It is the host's memory, which every other program moves too.")
    raise FailedError(detail)


def _need_memory(trial: TrialDevice) -> None:
    trial.need_device()
    if not trial.is_filled:
        raise SkippedError("Nothing was allocated.")


def need_torch(trial: TrialDevice) -> str:
    device = trial.need_device()
    if trial.torch_fault:
        raise SkippedError("torch cannot use the device, which the doctor can explain:", trial.torch_fault)
    _need_memory(trial)
    if trial.torch is None:
        raise SkippedError("It needs a torch that can use the device.")
    return device


def holder(trial: TrialDevice) -> str:
    _need_memory(trial)

    def own(machine: MachineState) -> Holder | None:
        return next((h for h in trial.reading(machine).device.holders or () if h.own), None)

    def is_complete(machine: MachineState) -> bool:
        found = own(machine)
        return found is not None and (found.memory is None or found.memory >= _AMOUNT - SLACK)

    machine = trial.settled(is_complete)
    reading, found = trial.reading(machine), own(machine)
    if reading.device.state == "free":
        raise FailedError(f"The device shows as free while this process holds {size(_AMOUNT)} of it.")
    if found is not None:
        if not is_complete(machine):
            raise FailedError(f"This process holds {size(_AMOUNT)}, but is listed with {size(found.memory)}.")
        amount = "no figure for its memory" if found.memory is None else size(found.memory)
        if found.inferred:
            return f"The driver does not name this process, which was worked out to hold {amount}."
        return f"The device is {reading.device.state}, and lists this process with {amount}."
    if reading.device.state == "unknown" or trial.verification.may_hide_holders(reading):
        raise SkippedError("The device is no longer free, but here the driver does not name this process.")
    raise FailedError("This process is not among the device's holders.")


def split(trial: TrialDevice) -> str:
    device = need_torch(trial)
    _check_share(trial, device, "tensors")
    trial.tensor = None
    if (pool := trial.refresh().pools.get(device)) and pool.up_front:
        if pool.tensors > SLACK:
            raise FailedError(f"After the tensor was deleted, {size(pool.tensors)} still counts as tensors.")
        return f"{size(_AMOUNT)} showed as this process's, until the tensor was deleted."
    _check_share(trial, device, "cache")
    return f"{size(_AMOUNT)} showed as tensors, and as cache once the tensor was deleted."


def _check_share(trial: TrialDevice, device: str, word: str) -> None:
    """Both torch's figure and the part of the gauge that is drawn from it."""
    machine = trial.refresh()
    reading = trial.reading(machine)
    pool = machine.pools.get(device)
    if pool is None:
        raise FailedError("torch's figures were not found for this device.")
    counted, kind = (pool.tensors, "own") if word == "tensors" else (pool.cache, "cache")
    if abs(counted - _AMOUNT) > SLACK:
        raise FailedError(f"torch's {size(_AMOUNT)} of {word} was read as {size(counted)}.")
    # The gauge follows the driver where a pool is taken whole, and the gauge check has covered that.
    if pool.up_front or not (total := reading.device.memory.total):
        return
    parts = gauge_parts(reading, pool, time.time())
    drawn = total * sum(part["fraction"] for part in parts if part["kind"] == kind)
    if abs(drawn - counted) > SLACK:
        if not is_held_here(reading.device) and trial.verification.may_hide_holders(reading):
            raise SkippedError(
                "torch's figure is right, but the driver lists that memory as another process's."
            )
        raise FailedError(f"The gauge draws {size(round(drawn))} as {word}, where torch has {size(counted)}.")


def out_of_memory(trial: TrialDevice) -> str:
    device = need_torch(trial)
    trial.tensor = None
    # One request that is refused outright. Windows and WSL spill into host memory, so it exceeds that too.
    total = trial.reading(trial.refresh()).device.memory.total
    request = 2 * ((total or 0) + (system_memory().total or 0))
    try:
        _run_out(trial, request)
    except Exception as error:
        log.swallowed()
        # As the interpreter does with an error that it has shown, which keeps the failed call's tensors.
        sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
        trial.has_failed_call, text = True, errors.text_of(error)
    else:
        raise SkippedError(f"The runtime raised no error for a request of {size(request)}.")
    if (failed := errors.failed_allocation(text)) is None:
        raise FailedError("torch's error is not recognised as out of memory:", text)
    headline = out_of_memory_note(failed, trial.refresh()).headline
    if not re.search(rf"{re.escape(device)}(?!\.?\d)", headline):
        raise FailedError(f"The note does not name the device: {headline}")
    return f"A request of {size(request)} failed, and got the note: {headline}"


def _run_out(trial: TrialDevice, request: int) -> tuple[Any, Any]:
    held = new_tensor(trial, _AMOUNT)
    return held, trial.torch.empty(request, dtype=trial.torch.uint8, device=trial.torch_device)


def free(trial: TrialDevice) -> str:
    device = need_torch(trial)
    trial.tensor = None
    before = trial.refresh()
    pool = before.pools.get(device)
    is_pooled = pool is not None and pool.up_front
    if is_pooled and not trial.has_failed_call:
        raise SkippedError("There is no failed call to release, and this runtime keeps its pool.")
    # The memory is the failed call's, or else in the cache.
    was_resident = resident()
    regained = release(None, before.snapshot.devices, outputs=False).regained
    of_host = max(was_resident - resident(), 0)
    cause = f"free reported {size(regained)}"
    if regained < _AMOUNT - SLACK:
        raise FailedError(f"{cause} of the {size(_AMOUNT)} that no variable held.")
    if regained > _AMOUNT + SLACK + of_host:
        raise FailedError(f"{cause}, though there was only {size(_AMOUNT)} to release.")
    if is_pooled:
        return f"{cause}, inside the pool that this runtime keeps."
    return _moved(trial, before, -_AMOUNT, cause)
