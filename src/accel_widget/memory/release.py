"""Releases what no variable needs, and measures what that gave back."""

from __future__ import annotations

import ctypes
import gc
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import psutil

from accel_widget import log
from accel_widget.frameworks import torch_allocator, torch_objects
from accel_widget.frameworks.contract import Allocator, Pool
from accel_widget.frameworks.objects import HOST, Block
from accel_widget.memory import roots
from accel_widget.memory.advice import advice, where
from accel_widget.memory.holdings import Holdings, amount, holdings
from accel_widget.memory.pools import owners, started
from accel_widget.memory.search import Search
from accel_widget.model import Device
from accel_widget.system.processes import is_held_here
from accel_widget.text.advice import Message
from accel_widget.text.host import the_kernel, this_kernel
from accel_widget.text.outside import printable
from accel_widget.text.reply import as_text
from accel_widget.vendors import Vendor
from accel_widget.wording import MIB, listed

# A process's resident size wanders by less than this on its own.
_NOISE = 16 * MIB
_ROOM_FOR_WATCH = 360


@dataclass(frozen=True)
class Released:
    # What the devices or their pools got back, and the fall in resident size.
    regained: int
    lines: tuple[Message, ...]

    def __str__(self) -> str:
        return as_text(self.lines, indent_commands=True)


@dataclass(frozen=True)
class _Change:
    """One framework's pool on one device."""

    device: str
    before: Pool
    after: Pool
    can_shrink: bool
    # The part of the cache that is left in the pools of CUDA graphs.
    in_graphs: int

    @property
    def returned(self) -> int:
        """What other processes can now have."""
        fall = self.before.tensors + self.before.cache - self.after.tensors - self.after.cache
        return max(fall, 0) if self.can_shrink else 0

    @property
    def kept(self) -> int:
        """What else was freed, which only this kernel can use again."""
        return max(self.before.tensors - self.after.tensors - self.returned, 0)


@dataclass(frozen=True)
class _Emptied:
    """What came of emptying one allocator."""

    changes: tuple[_Change, ...]
    fault: str | None
    why_workspaces_stay: str | None


class _HostWatch:
    """A freed block need not leave the process. Make this before objects go, and `finish` it after."""

    def __init__(self, doomed: Sequence[roots.Root]) -> None:
        self._resident = resident()
        # No allocator counts host arrays, so each that might go is watched. By address: its size and owner.
        self._watched: dict[int, tuple[int, weakref.ref[object]]] = {}
        with torch_objects.without_overrides():
            Search(self._watch).run([root.value for root in doomed])
        # A reference that is dead already would prove nothing: older torch gives only those.
        self._watched = {at: (n, owner) for at, (n, owner) in self._watched.items() if owner() is not None}

    def _watch(self, block: Block, node: int) -> int:
        if block.place != HOST or block.owner is None or block.address in self._watched:
            return 0
        self._watched[block.address] = (block.size, weakref.ref(block.owner))
        return _ROOM_FOR_WATCH

    def finish(self) -> tuple[int, int]:
        """The bytes that went back to the system, and the further bytes of arrays that were freed."""
        freed = sum(size for size, owner in self._watched.values() if owner() is None)
        self._watched.clear()
        # glibc keeps small freed blocks for the process until it is told to hand them back.
        with log.suppress(AttributeError, OSError, TypeError):  # Another C library.
            ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
        fall = max(self._resident - resident(), 0)
        if fall >= freed + _NOISE:
            return fall, 0
        # Where the two agree, the arrays' size is the exact one. Pages that a block shares stay resident.
        if fall >= freed - max(MIB, freed // 100):
            return (freed if fall else 0), 0
        return fall, freed - fall


def resident() -> int:
    with log.suppress(psutil.Error):
        return int(psutil.Process().memory_info().rss)
    return 0


def release(
    shell: Any, devices: Sequence[Device], *, outputs: bool, about_others: Sequence[Message] = ()
) -> Released:
    """`shell` is None without IPython. No variable is deleted. `about_others` precedes advice to delete."""
    outputs = outputs and shell is not None
    had_error = bool(roots.last_error(shell))
    allocators = started()
    before = [allocator.pools() for _, allocator in allocators]
    watch = _HostWatch([*roots.failures(shell), *(roots.outputs(shell) if outputs else ())])

    roots.drop_last_error(shell)
    if outputs:
        roots.drop_outputs(shell)
    gc.collect()
    # Measured before the caches go, since on unified memory they are resident too.
    host, host_kept = watch.finish()

    emptied = [_empty(*pair, old, devices) for pair, old in zip(allocators, before, strict=True)]
    changes = [change for each in emptied for change in each.changes]
    # An error that has outlived the collection belongs to whatever keeps it, such as a variable.
    left = holdings(shell, devices, with_failures=False)
    remarks = [remark for each in emptied for remark in _what_stays(each, left)]
    lines: list[Message] = [*_gains(changes, host, host_kept), *remarks]
    if had_error:
        debugger = "%debug" if shell else "pdb.pm()"
        lines.append(f"Dropped the last traceback, so {debugger} has nothing to open.")
    if outputs:
        lines.append("Dropped the cached results: Out, _, __ and ___.")
    lines += about_others
    lines += advice(left)
    lines += _restarts(changes, devices)
    return Released(host + sum(change.returned + change.kept for change in changes), tuple(lines))


def _is_torch_on_cuda(vendor: Vendor, pools: Iterable[Pool]) -> bool:
    """ROCm goes by that name too."""
    return vendor.torch_type == "cuda" and any(pool.framework == "torch" for pool in pools)


def _empty(
    vendor: Vendor, allocator: Allocator, before: dict[int, Pool], devices: Sequence[Device]
) -> _Emptied:
    fault = why_workspaces_stay = None
    try:
        if allocator.empty is not None:
            allocator.empty()
            if _is_torch_on_cuda(vendor, before.values()):
                why_workspaces_stay = torch_allocator.release_workspaces()
                allocator.empty()
    except Exception as error:  # After a device-side assert, every call fails.
        log.swallowed()
        reason = printable(str(error).strip().partition("\n")[0])
        what = f"The {vendor.torch_type} cache could not be emptied"
        fault = f"{what} ({reason}). Restart {the_kernel()} to release it."
    return _Emptied(tuple(_changes(vendor, allocator, before, devices)), fault, why_workspaces_stay)


def _changes(
    vendor: Vendor, allocator: Allocator, before: dict[int, Pool], devices: Sequence[Device]
) -> Iterator[_Change]:
    ids = owners(vendor, allocator, devices)
    in_graphs: Mapping[int, int] = {}
    if _is_torch_on_cuda(vendor, before.values()):
        in_graphs = torch_allocator.cached_in_private_pools()
    for ordinal, after in allocator.pools().items():
        if ordinal in before:
            device = ids.get(ordinal, f"{vendor.torch_type}:{ordinal}")
            can_shrink = allocator.empty is not None
            yield _Change(device, before[ordinal], after, can_shrink, in_graphs.get(ordinal, 0))


def _what_stays(emptied: _Emptied, left: Holdings) -> Iterator[str]:
    """`_restarts` has the pools that never shrink."""
    if emptied.fault:
        yield emptied.fault
        return
    in_use = "live tensors"
    may_have_workspaces = any(_outside_variables(change, left) >= MIB for change in emptied.changes)
    if emptied.why_workspaces_stay and may_have_workspaces:
        yield f"cuBLAS's workspaces were not released, because {printable(emptied.why_workspaces_stay)}."
        in_use = "live tensors or those workspaces"
    for change in emptied.changes:
        if not change.can_shrink:
            continue
        pool = change.after
        if change.in_graphs >= MIB:
            yield (
                f"{amount(change.in_graphs)} stays cached on {change.device} in the pool of a CUDA graph or "
                "a MemPool. To release it, delete that object and its tensors."
            )
        if (rest := pool.cache - change.in_graphs) >= MIB:
            lies = "probably lies" if pool.counters.fragmented is None else "lies"
            yield (
                f"{amount(rest)} stays cached on {change.device}, because it {lies} between {in_use}. "
                f"Only {pool.framework} in {this_kernel()} can use it."
            )


def _outside_variables(change: _Change, left: Holdings) -> int:
    return change.after.tensors - sum(row.size for row in left.rows if row.device == change.device)


def _gains(changes: Sequence[_Change], host: int, host_kept: int) -> Iterator[str]:
    gains: Counter[str] = Counter()
    for change in changes:
        gains[where(change.device)] += change.returned
        gains[f"inside {change.after.framework}'s pool on {change.device}"] += change.kept
    gains[where(HOST)] = host
    if parts := [f"{amount(count)} {place}" for place, count in gains.items() if count]:
        yield f"Regained {', '.join(parts)}."
    elif not host_kept:
        yield "There was nothing more to release."
    if host_kept:
        yield (
            f"Freed {amount(host_kept)} of host arrays for {this_kernel()}'s own reuse. That did not "
            "lower its resident size, so other processes gain nothing from it."
        )


def _restarts(changes: Sequence[_Change], devices: Sequence[Device]) -> Iterator[str]:
    in_use = {change.device for change in changes}
    held = [device for device in devices if device.id in in_use or is_held_here(device)]
    whole = [device.id for device in held if device.exclusive]
    if whole:
        yield f"{this_kernel().capitalize()} keeps {listed(whole)} from other processes until it restarts."
    pooled = [c for c in changes if not c.can_shrink and c.after.cache and c.device not in whole]
    for change in pooled:
        pool = change.after
        yield (
            f"{pool.framework} keeps its pool of {amount(pool.tensors + pool.cache)} on {change.device} "
            "until the kernel restarts."
        )
    said = {*whole, *(change.device for change in pooled)}
    if rest := [device.id for device in held if device.id not in said]:
        yield f"Only a restart releases the runtime's own memory on {listed(rest)}."
