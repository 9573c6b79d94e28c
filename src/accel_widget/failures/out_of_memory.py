"""The note under an out-of-memory error, vLLM's included: who has the memory, and how to get some back."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping, Sequence

from accel_widget.doctor.errors import FailedAllocation
from accel_widget.failures import device_notes
from accel_widget.failures.note import (
    NO_SURROUNDINGS,
    Note,
    Surroundings,
    holder_lines,
    move_to,
    pin_first,
    roomiest,
)
from accel_widget.frameworks.contract import Pool
from accel_widget.frameworks.objects import HOST
from accel_widget.frameworks.vllm import Demand
from accel_widget.memory.holdings import Holding, amount, holdings, row_amount
from accel_widget.memory.pools import device_ids, sample
from accel_widget.model import Device, Memory
from accel_widget.state import MachineState, VendorState
from accel_widget.system.processes import is_held_here, is_this_kernel
from accel_widget.text.advice import Advice, Message, accel, as_advice
from accel_widget.usage.cell_name import cell_title
from accel_widget.usage.recorder import Recorder
from accel_widget.wording import GIB, MIB, size

# The note was not asked for, so its search is shorter than that of %accel vars.
_LIMIT = 1_500_000
_LARGEST = 3
_MOST_CELLS = 3

# The engine measures what is free once its own context is on the device.
_CONTEXT = GIB


def out_of_memory_note(
    failed: FailedAllocation, machine: MachineState, around: Surroundings = NO_SURROUNDINGS
) -> Note:
    devices = machine.snapshot.devices
    found = holdings(around.shell, devices, _LIMIT)
    # A search that was cut short may have missed a variable that shares the failed call's tensors.
    rows = tuple(row for row in found.rows if found.complete or row.name.origin != "traceback")
    has_none = not (devices or machine.probes.late or any(state.report.findings for state in machine.vendors))
    out = "Out" if failed.is_certain else "Probably out"
    if failed.kind == HOST or (failed.kind is None and has_none):
        rows = tuple(row for row in rows if row.device == HOST)
        memory = machine.snapshot.host_memory
        advice = (*_too_large(failed, memory), *_tidy(rows, HOST))
        return Note(
            f"{out} of host memory{_free_clause(memory)}.",
            (*_takers(HOST, around.recorder), *_largest(rows)),
            advice,
        )
    pools = sample(devices)
    device = _culprit(failed, devices, pools)
    if device is None:
        rows = tuple(row for row in rows if row.device != HOST)
        in_sight = [each.id for each in devices if each.visible is not False]
        others = around.forgotten_on(in_sight, machine)
        who = () if others else (Advice("To see who holds each device:", accel("info")),)
        advice = (*others, *_tidy(rows), *who)
        return Note(f"{out} of device memory.", _largest(rows), advice)
    state = next(state for state in machine.vendors if device.id in state.readings)
    rows = tuple(row for row in rows if row.device == device.id)
    pool = pools.get(device.id)
    spare = roomiest(state, [device.id, *machine.claims])
    name = f" ({device.torch_device})" if device.torch_device else ""
    return Note(
        f"{out} of memory on {device.id}{name}{_free_clause(device.memory)}.",
        (*_who(device, state, pool), *_takers(device.id, around.recorder), *_largest(rows)),
        (
            *_too_large(failed, device.memory),
            *around.forgotten_on([device.id], machine),
            *_tidy(rows),
            *_elsewhere(failed, device, state, pool, spare),
        ),
    )


def _culprit(failed: FailedAllocation, devices: Sequence[Device], pools: Mapping[str, Pool]) -> Device | None:
    """The device that the error names, else the only one that it can mean."""
    if failed.kind and failed.ordinal is not None:
        id_ = device_ids(devices).get(f"{failed.kind}:{failed.ordinal}")
        return next((device for device in devices if device.id == id_), None)
    fitting = [d for d in devices if d.torch_device and d.torch_device.startswith(failed.kind or "")]
    used = [device for device in fitting if device.id in pools or is_held_here(device)] or fitting
    return used[0] if len(used) == 1 else None


def _free_clause(memory: Memory) -> str:
    if memory.free is None or memory.total is None:
        return ""
    return f", which now has {size(memory.free)} free of {size(memory.total)}"


def _who(device: Device, state: VendorState, pool: Pool | None) -> Iterator[str]:
    reading = state.readings[device.id]
    if pool and not pool.is_sized:
        yield f"{pool.framework}: {amount(pool.tensors)} in tensors, and a cache of unknown size"
        pool = None
    if pool:
        kept = "reserved" if pool.up_front else "cached"
        yield f"This kernel: {amount(pool.tensors)} in tensors, {amount(pool.cache)} {kept}"
    yield from holder_lines(reading, with_kernel=pool is None)
    if reading.has_unseen_holder and not device.memory.shared and reading.unattributed >= GIB:
        yield f"Not attributed: {size(reading.unattributed)}"


def _takers(device: str, recorder: Recorder | None) -> Iterator[str]:
    if recorder is None:
        return
    recorder.close(time.monotonic())  # The failed cell too. The note has had its wait for a sample.
    if takers := recorder.record.takers(device)[:_MOST_CELLS]:
        cells = (f"{cell_title(cell.cell, cell.source)} +{size(count)}" for cell, count in takers)
        yield f"Cells that took it: {'; '.join(cells)}"


def _largest(rows: Sequence[Holding]) -> tuple[str, ...]:
    large = [row for row in rows if row.size >= MIB and row.name.origin != "traceback"][:_LARGEST]
    return (f"Largest found: {', '.join(f'{r.name.text} {row_amount(r)}' for r in large)}",) if large else ()


def _tidy(rows: Sequence[Holding], device: str | None = None) -> Iterator[Message]:
    stuck = sum(row.unshared for row in rows if row.name.origin == "traceback")
    what = f"the {amount(stuck)} that" if stuck >= MIB else "whatever"
    yield Advice(f"To release {what} the failed call holds:", accel("free"))
    yield Advice("To list the rest:", accel("vars", device=device))


def _too_large(failed: FailedAllocation, memory: Memory) -> Iterator[str]:
    if failed.request is not None and memory.total is not None and failed.request > memory.total:
        yield f"The request for {size(failed.request)} can never fit. Check the shapes and batch size."


def _elsewhere(
    failed: FailedAllocation, device: Device, state: VendorState, pool: Pool | None, spare: Device | None
) -> Iterator[Message]:
    """Another device helps only if others hold enough of this one to have made the difference."""
    by_driver = next((h.memory for h in device.holders or () if is_this_kernel(h)), None)
    mine = pool.tensors + pool.cache if by_driver is None and pool and pool.is_sized else by_driver
    memory = device.memory
    if mine is None or memory.used is None or memory.total is None or memory.shared or device.exclusive:
        return
    others = memory.used - state.readings[device.id].baseline - mine
    need = mine + (failed.request or 0)
    if not state.vendor.variables or others < max(2 * GIB, memory.total / 10) or need > memory.total:
        return
    if spare is not None and (spare.memory.free or 0) > need:
        yield move_to(spare, state).after(f"{spare.id} has {size(spare.memory.free)} free.")
    else:
        # What failed is only the next allocation, so ask for more than this device could give.
        wanted = math.ceil(max(need, mine + (memory.free or 0) + GIB) / GIB)
        yield pin_first(accel("pin", "auto", min_free=f"{wanted}GiB", wait="10m"), "waits for room", state)


def vllm_short_of_memory(demand: Demand, machine: MachineState, around: Surroundings) -> Note | None:
    """None if the engine failed in its child, and nothing shows that memory was why."""
    wanted = _devices(demand, machine)
    short = [device for device in wanted if _is_short(device, demand.share)]
    if not (short or demand.is_about_memory):
        return None
    if not (short or wanted):
        return out_of_memory_note(FailedAllocation(None, None, None), machine, around)
    device = min(short or wanted, key=lambda device: device.memory.free or 0)
    kind, _, ordinal = (device.torch_device or "").partition(":")
    note = out_of_memory_note(
        FailedAllocation(kind, int(ordinal or 0), None, demand.is_about_memory), machine, around
    )
    free, total = device.memory.free, device.memory.total
    if demand.is_too_small:
        advice = "Give vLLM a higher `gpu_memory_utilization`, a lower `max_model_len` or a smaller model."
        return note._replace(advice=(*note.advice, advice))
    if free is None or not total or not short:
        return note
    needed = round(demand.share * total)
    fact = f"vLLM starts only with {size(needed)} free (gpu_memory_utilization={demand.share:g})"
    more: list[Message] = []
    if (fitting := math.floor(100 * (free - _CONTEXT) / total) / 100) >= 0.05:
        more.append(f"To use only what is free, give vLLM `gpu_memory_utilization={fitting:g}`.")
    state = next(state for state in machine.vendors if device.id in state.readings)
    spare = roomiest(state, [device.id, *machine.claims])
    actions = [action for advice in note.advice for action in as_advice(advice).actions]
    is_said = any(action.words[0] == "pin" for action in actions)
    if spare and len(demand.ordinals) == 1 and not is_said and not _is_short(spare, demand.share):
        more.append(move_to(spare, state).after(f"{spare.id} is free."))
    return Note(note.headline, (fact, *note.facts), (*note.advice, *more))


def vllm_unexplained(machine: MachineState) -> Note:
    headline = "vLLM's engine failed in a child process, which printed its own error above."
    return device_notes.what_is_known(machine, None)._replace(headline=headline)


def _devices(demand: Demand, machine: MachineState) -> list[Device]:
    """vLLM takes the first of the visible devices."""
    for state in sorted(machine.vendors, key=lambda state: state.vendor.software.preference):
        named = {d.torch_device.partition(":")[2]: d for d in state.devices if d.torch_device}
        if found := [d for at, d in named.items() if at.isdecimal() and int(at) in demand.ordinals]:
            return found
    return []


def _is_short(device: Device, share: float) -> bool:
    free, total = device.memory.free, device.memory.total
    return free is not None and total is not None and free < share * total
