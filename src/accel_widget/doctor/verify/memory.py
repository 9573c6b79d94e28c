"""The checks of memory: 1 GiB is followed through the gauge, the holders, a real error and `free`."""

from __future__ import annotations

import re
import sys
import time
from typing import Any

import psutil

import accel_widget
from accel_widget import log
from accel_widget.doctor.verify.bench import Bench
from accel_widget.model import Holder
from accel_widget.session.machine import Status
from accel_widget.session.memory.pools import is_held_here
from accel_widget.ui.notes import errors
from accel_widget.ui.notes.out_of_memory import explain
from accel_widget.ui.shares import shares
from accel_widget.vendors import system
from accel_widget.vendors.verification import FailedError, SkippedError
from accel_widget.wording import GIB, MIB, size

_AMOUNT = GIB
# Allocators round up, and drivers add page tables.
_SLACK = 128 * MIB
# Room for the runtime too. In host memory there must be more, so that nothing else runs short.
_ROOM, _SHARED_ROOM = 2 * GIB, 4 * GIB


def gauge(bench: Bench) -> str:
    bench.need_device()
    if not bench.may_allocate:
        raise SkippedError("The runtime is not known to have the free device, so nothing was allocated.")
    _need_room(bench)
    # The runtime's own memory comes with the first use, and must not count.
    _first_use(bench)
    before = bench.status()
    if bench.torch:
        bench.tensor = _tensor(bench, _AMOUNT)
    else:
        bench.verification.allocate(_AMOUNT)
    bench.is_filled = True
    means = "torch" if bench.torch else "the runtime alone"
    return _moved(bench, before, _AMOUNT, f"{size(_AMOUNT)} was allocated through {means}")


def _need_room(bench: Bench) -> None:
    status = bench.status()
    memory = bench.reading(status).device.memory
    # The host's figure honours a container's limit.
    rooms = [memory.free, status.snapshot.host_memory.free] if memory.shared else [memory.free]
    room = min((room for room in rooms if room is not None), default=None)
    needed = _SHARED_ROOM if memory.shared else _ROOM
    if room is None or room < needed:
        raise SkippedError(f"It needs {size(needed)} of free memory, and the device has {size(room)}.")


def _first_use(bench: Bench) -> None:
    if bench.torch:
        try:
            _tensor(bench, 1)
            return
        except Exception as error:  # As with a build for a newer driver, or for other GPUs.
            log.swallowed()
            bench.torch, bench.torch_fault = None, f"{type(error).__name__}: {error}"
    bench.verification.allocate(1)


def _tensor(bench: Bench, count: int) -> Any:
    tensor = bench.torch.ones(count, dtype=bench.torch.uint8, device=bench.torch_device)
    tensor[-1].item()  # Some runtimes allocate nothing until a value is needed.
    return tensor


def _moved(bench: Bench, before: Status, expected: int, cause: str) -> str:
    """Check that the gauge has moved by so many bytes."""

    def changes(after: Status) -> list[int]:
        """In all, and without other processes, since a display server's share moves too."""
        old, new = bench.reading(before).device, bench.reading(after).device
        if old.memory.used is None or new.memory.used is None:
            raise SkippedError(f"{cause}, but the driver does not say how much memory is in use.")
        others = [sum(h.memory or 0 for h in d.holders or () if h.name and not h.own) for d in (old, new)]
        change = new.memory.used - old.memory.used
        return [change, change - (others[1] - others[0])]

    def agrees(after: Status) -> bool:
        return any(abs(change - expected) <= _SLACK for change in changes(after))

    after = bench.settled(agrees)
    detail = f"{cause}, and the gauge moved by {changes(after)[0] / MIB:+.0f} MiB."
    if agrees(after):
        return detail
    if bench.reading(after).device.memory.shared:
        raise SkippedError(f"{detail} It is the host's memory, which every other program moves too.")
    raise FailedError(detail)


def _need_memory(bench: Bench) -> None:
    bench.need_device()
    if not bench.is_filled:
        raise SkippedError("Nothing was allocated.")


def _need_torch(bench: Bench) -> str:
    device = bench.need_device()
    if bench.torch_fault:
        raise SkippedError("torch cannot use the device, which the doctor can explain:", bench.torch_fault)
    _need_memory(bench)
    if bench.torch is None:
        raise SkippedError("It needs a torch that can use the device.")
    return device


def holder(bench: Bench) -> str:
    _need_memory(bench)

    def own(status: Status) -> Holder | None:
        return next((h for h in bench.reading(status).device.holders or () if h.own), None)

    def is_complete(status: Status) -> bool:
        found = own(status)
        return found is not None and (found.memory is None or found.memory >= _AMOUNT - _SLACK)

    status = bench.settled(is_complete)
    reading, found = bench.reading(status), own(status)
    if reading.device.state == "free":
        raise FailedError(f"The device shows as free while this process holds {size(_AMOUNT)} of it.")
    if found is not None:
        if not is_complete(status):
            raise FailedError(f"This process holds {size(_AMOUNT)}, but is listed with {size(found.memory)}.")
        amount = "no figure for its memory" if found.memory is None else size(found.memory)
        return f"The device is {reading.device.state}, and lists this process with {amount}."
    if reading.device.state == "unknown" or bench.verification.may_hide_holders(reading):
        raise SkippedError("The device is no longer free, but here the driver does not name this process.")
    raise FailedError("This process is not among the device's holders.")


def split(bench: Bench) -> str:
    device = _need_torch(bench)
    _check_share(bench, device, "own", "tensors")
    bench.tensor = None
    if (pool := bench.status().observed.pools.get(device)) and pool.up_front:
        if pool.tensors > _SLACK:
            raise FailedError(f"After the tensor was deleted, {size(pool.tensors)} still counts as tensors.")
        return f"{size(_AMOUNT)} showed as this process's, until the tensor was deleted."
    _check_share(bench, device, "cache", "cache")
    return f"{size(_AMOUNT)} showed as tensors, and as cache once the tensor was deleted."


def _check_share(bench: Bench, device: str, kind: str, word: str) -> None:
    """Both torch's figure and the part of the gauge that is drawn from it."""
    status = bench.status()
    reading, pool = bench.reading(status), status.observed.pools.get(device)
    if pool is None:
        raise FailedError("torch's figures were not found for this device.")
    counted = pool.tensors if kind == "own" else pool.cache
    if abs(counted - _AMOUNT) > _SLACK:
        raise FailedError(f"torch's {size(_AMOUNT)} of {word} was read as {size(counted)}.")
    # The gauge follows the driver where a pool is taken whole, and the gauge check has covered that.
    if pool.up_front or not (total := reading.device.memory.total):
        return
    drawn = sum(share.fraction for share in shares(reading, pool, time.time()) if share.kind == kind) * total
    if abs(drawn - counted) > _SLACK:
        if not is_held_here(reading.device) and bench.verification.may_hide_holders(reading):
            raise SkippedError(
                "torch's figure is right, but the driver lists that memory as another process's."
            )
        raise FailedError(f"The gauge draws {size(round(drawn))} as {word}, where torch has {size(counted)}.")


def out_of_memory(bench: Bench) -> str:
    device = _need_torch(bench)
    bench.tensor = None
    # One request that is refused outright. Windows and WSL spill into host memory, so it exceeds that too.
    total = bench.reading(bench.status()).device.memory.total
    request = 2 * ((total or 0) + (system.system_memory().total or 0))
    try:
        _run_out(bench, request)
    except Exception as error:
        log.swallowed()
        # As the interpreter does with an error that it has shown, which keeps the failed call's tensors.
        sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
        bench.has_failed_call, text = True, errors.text_of(error)
    else:
        raise SkippedError(f"The runtime raised no error for a request of {size(request)}.")
    if (shortage := errors.shortage(text)) is None:
        raise FailedError("torch's error is not recognised as out of memory:", text)
    headline = explain(shortage, bench.status(), None).headline
    if not re.search(rf"{re.escape(device)}(?!\.?\d)", headline):
        raise FailedError(f"The note does not name the device: {headline}")
    return f"A request of {size(request)} failed, and got the note: {headline}"


def _run_out(bench: Bench, request: int) -> tuple[Any, Any]:
    held = _tensor(bench, _AMOUNT)
    return held, bench.torch.empty(request, dtype=bench.torch.uint8, device=bench.torch_device)


def free(bench: Bench) -> str:
    device = _need_torch(bench)
    bench.tensor = None
    before = bench.status()
    pool = before.observed.pools.get(device)
    is_pooled = pool is not None and pool.up_front
    if is_pooled and not bench.has_failed_call:
        raise SkippedError("There is no failed call to release, and this runtime keeps its pool.")
    # The memory is the failed call's, or else in the cache.
    resident = psutil.Process().memory_info().rss
    regained = accel_widget.release_memory()
    of_host = max(resident - psutil.Process().memory_info().rss, 0)
    cause = f"free reported {size(regained)}"
    if regained < _AMOUNT - _SLACK:
        raise FailedError(f"{cause} of the {size(_AMOUNT)} that no variable held.")
    if regained > _AMOUNT + _SLACK + of_host:
        raise FailedError(f"{cause}, though there was only {size(_AMOUNT)} to release.")
    if is_pooled:
        return f"{cause}, inside the pool that this runtime keeps."
    return _moved(bench, before, -_AMOUNT, cause)
