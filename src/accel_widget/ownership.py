"""Whose memory is it, where the driver does not say? The answer goes into the reading's holders.

In a container, a driver may list the host's PIDs, no process at all, or 0 bytes for each. The evidence that
is left: what our frameworks have counted, and what appeared just as a process of ours opened the device.
Cards, samples, pins, notes and `verify` all get the reading after this, and need no guesses of their own.
"""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from accel_widget.frameworks.contract import MOST_RUNTIME, PoolSpan
from accel_widget.model import Holder, changed
from accel_widget.probe.holders import Holders
from accel_widget.system.processes import is_this_kernel
from accel_widget.vendors.readings import SMALLEST_JOB, DeviceReading, Opener
from accel_widget.wording import MIB

# Seconds after a process has opened the device in which further memory is taken for its first data.
_SETTLING = 5.0
# The oldest GPUs that CUDA 11 serves need about this much for a context.
_SMALLEST_CONTEXT = 48 * MIB
# A rise of less than this share of our own context cannot be another process, which would need one too.
_BELOW_A_CONTEXT = 0.9


class Ownership:
    """Follows one device from reading to reading. Only the reader thread calls it."""

    def __init__(self) -> None:
        self._openers = _Openers()
        self._host_pids = _HostPids()
        self._unlisted = _Unlisted()
        self._kernel: Holder | None = None

    def attribute(self, reading: DeviceReading, pool: PoolSpan, now: float) -> DeviceReading:
        device, openers = reading.device, self._openers
        if reading.split or device.memory.used is None or device.memory.shared:
            return reading
        holders = device.holders or ()
        is_listed = any(map(is_this_kernel, holders))
        if reading.openers is None and (is_listed or pool.after is None or not reading.may_hide_us):
            # The driver's word is all that there is, or all that is needed.
            openers.forget()
            self._host_pids.older = {holder.pid for holder in holders}
            self._unlisted.strangers = None if is_listed else reading.unattributed
            return reading
        openers.update(reading.openers or (), now)

        # First the holders that the driver lists under the host's PIDs.
        named = [holder for holder in holders if holder.name is not None]
        kernel, ours, strangers = self._host_pids.sort(holders, openers, pool)
        if kernel:
            named.append(changed(self._this_kernel(), memory=kernel.memory, inferred=True))
        elif not is_listed and not ours and reading.unattributed < pool.lower_end:
            strangers = _without_our_sandbox(strangers, pool)

        # Then the memory for which it gives no process, or no size.
        sized = [holder for holder in named if not (holder.own and holder.memory is None)]
        rest = device.memory.used - reading.baseline - _total([*sized, *strangers])
        if not (kernel or ours or strangers) and self._unlisted.came_with_arrivals(rest, openers, pool):
            openers.credit_arrivals()
        unsized = self._unsized(named, pool, rest)
        if ours:
            share = _split_listed(_total(ours), unsized, pool, self._unlisted.runtime)
        else:
            share = self._unlisted.split(rest, unsized, openers, pool)

        found = (*sized, *_with_sizes(unsized, share), *strangers)
        if any(holder.inferred for holder in found):
            device = changed(device, holders=found)
        own_pids = {holder.pid for holder in found if holder.own}
        return changed(
            reading,
            device=device,
            own_together=share.together(unsized),
            own_may_be_more=share.may_be_more or bool(own_pids and openers.children - own_pids),
            own_may_be_less=share.may_be_less,
            may_hide_us=not own_pids and openers.may_hide_us,
        )

    def _unsized(self, named: Sequence[Holder], pool: PoolSpan, rest: int) -> dict[int, Holder]:
        """Our processes that hold the device, and have no figure yet. By PID."""
        found = {pid: self._openers.present[pid].holder for pid in self._openers.users}
        if pool.after is not None and rest >= max(pool.least, _SMALLEST_CONTEXT):
            found[os.getpid()] = self._this_kernel()
        for holder in named:
            if holder.own and holder.memory is None:
                found[holder.pid] = holder
            elif holder.own:
                found.pop(holder.pid, None)
        return found

    def _this_kernel(self) -> Holder:
        self._kernel = self._kernel or Holders(os.getpid()).describe(os.getpid(), None)
        return self._kernel


class _Openers:
    """The processes in this container that may have a context on the device, and when each came."""

    def __init__(self) -> None:
        self.present: dict[int, Opener] = {}
        # Those that opened the device, or opened it once more, since the reading before the last.
        self.arrivals: list[Opener] = []
        # The PIDs of those that did so within the last seconds.
        self.settling: set[int] = set()
        # The PIDs of ours that memory has appeared with, and whether one of them has just gone.
        self.users: set[int] = set()
        self.has_user_left = False
        # Whether memory that is not known to be ours may yet be.
        self.may_hide_us = True
        self._is_first = True
        self._were_we_there_first = False
        self._just_opened: set[int] = set()
        self._opened_at: dict[int, float] = {}

    @property
    def children(self) -> set[int]:
        return {pid for pid, opener in self.present.items() if opener.holder.own and pid != os.getpid()}

    @property
    def have_only_we_arrived(self) -> bool:
        return bool(self.arrivals) and all(opener.holder.own for opener in self.arrivals)

    @property
    def has_neighbour(self) -> bool:
        return any(not opener.holder.own for opener in self.present.values())

    def forget(self) -> None:
        self._is_first = True

    def credit_arrivals(self) -> None:
        self.users |= {opener.holder.pid for opener in self.arrivals}

    def update(self, openers: Sequence[Opener], now: float) -> None:
        before = self.present
        self.present = {opener.holder.pid: opener for opener in openers if opener.may_have_context}
        if self._is_first:
            before, self._is_first = self.present, False
            self._were_we_there_first = any(opener.holder.own for opener in before.values())
        opened = {
            pid
            for pid, opener in self.present.items()
            if pid not in before or opener.descriptors > before[pid].descriptors
        }
        # The driver is read first, so a context's memory can show one reading after its descriptors.
        self.arrivals = [opener for pid, opener in self.present.items() if pid in opened | self._just_opened]
        self._just_opened = opened
        times = self._opened_at | dict.fromkeys(opened, now)
        self._opened_at = {pid: at for pid, at in times.items() if now - at <= _SETTLING}
        self.settling = self._opened_at.keys() & self.present.keys()
        self.has_user_left = not self.users <= self.present.keys()
        self.users &= self.present.keys()
        are_we_arriving = any(opener.holder.own for opener in self.arrivals)
        self.may_hide_us = self._were_we_there_first or not openers or are_we_arriving


class _HostPids:
    """Tells which holders without a name are ours, where the driver gives the host's PIDs."""

    def __init__(self) -> None:
        # Those that were there before our frameworks used the device.
        self.older: set[int] = set()
        self._listed: set[int] = set()
        self._ours: set[int] = set()
        self._kernel: int | None = None

    def sort(
        self, holders: Sequence[Holder], openers: _Openers, pool: PoolSpan
    ) -> tuple[Holder | None, list[Holder], list[Holder]]:
        """This kernel if its counters show it, our other holders, and the strangers."""
        nameless = [holder for holder in holders if holder.name is None]
        self._follow({holder.pid for holder in nameless}, openers)
        if pool.after is None and pool.is_current:
            self.older = self._listed - self._ours
        kernel = self._find_kernel(nameless, openers, pool) if pool.after else None
        others = [holder for holder in nameless if holder is not kernel]
        ours = [holder for holder in others if holder.pid in self._ours]
        return kernel, ours, [holder for holder in others if holder.pid not in self._ours]

    def _follow(self, listed: set[int], openers: _Openers) -> None:
        """A holder is ours if it appeared just as only processes of ours opened the device."""
        new, self._listed = listed - self._listed, listed
        self._ours &= listed
        if self._kernel is not None and self._kernel in listed:
            self._ours.add(self._kernel)
            openers.users |= {os.getpid()} & openers.present.keys()
        candidates = openers.users | {opener.holder.pid for opener in openers.arrivals}
        # Each process is one holder. With more new holders than that, some are strangers.
        if new and openers.have_only_we_arrived and len(self._ours | new) <= len(candidates):
            self._ours |= new
            openers.credit_arrivals()
        if not openers.users:
            self._ours &= {self._kernel}
        if openers.has_neighbour:  # gVisor lists its whole sandbox as PID 1.
            self._ours.discard(1)

    def _find_kernel(self, nameless: Sequence[Holder], openers: _Openers, pool: PoolSpan) -> Holder | None:
        """The holder whose size goes with the frameworks' counters."""
        large_enough = [holder for holder in nameless if (holder.memory or 0) >= pool.least]
        fitting = [holder for holder in large_enough if (holder.memory or 0) <= pool.most + MOST_RUNTIME]
        # With nobody else here, what it has beyond the pool is another library's.
        is_alone = openers.present.keys() <= {os.getpid()}
        for holder in large_enough if is_alone else fitting:
            if holder.pid == self._kernel:
                return holder
        if self._kernel is not None:
            self._ours.discard(self._kernel)
            self._kernel = None
        if pool.most == math.inf:
            return None
        likely = [holder for holder in fitting if holder.pid in self._ours]
        if not likely and pool.before is not None:
            likely = [holder for holder in fitting if holder.pid not in self.older] or fitting
        if len(likely) == 1:
            self._kernel = likely[0].pid
        # Of several that fit, the smallest overstates nothing. The next move of the pool tells them apart.
        return min(likely, key=lambda holder: holder.memory or 0, default=None)


def _without_our_sandbox(strangers: Sequence[Holder], pool: PoolSpan) -> list[Holder]:
    """gVisor's one entry stands for the whole sandbox, and our pool is a part of it."""
    large = [holder for holder in strangers if (holder.memory or 0) >= pool.lower_end]
    sandbox = min(large, key=lambda holder: holder.memory or 0, default=None)
    return [holder for holder in strangers if holder is not sandbox]


class _Unlisted:
    """Divides the memory for which the driver gives no process, or no size. It is called `rest` here."""

    def __init__(self) -> None:
        # Its bytes that are strangers', and the kernel's beside its pool. None until they are known.
        self.strangers: int | None = None
        self.runtime: int | None = None
        self._first_runtime = 0
        # Those of our processes that no framework counts.
        self._uncounted = 0

    def came_with_arrivals(self, rest: int, openers: _Openers, pool: PoolSpan) -> bool:
        if self.strangers is None or not openers.have_only_we_arrived:
            return False
        if self.strangers >= SMALLEST_JOB and not all(opener.is_singled_out for opener in openers.arrivals):
            return False  # The stranger may have grown, while we went to another device.
        known = self.strangers + (0 if openers.has_user_left else self._uncounted)
        if pool.after is not None and not any(is_this_kernel(opener.holder) for opener in openers.arrivals):
            known += (self.runtime or 0) + (pool.after.held if pool.most == math.inf else int(pool.most))
        return rest - known >= _SMALLEST_CONTEXT

    def split(self, rest: int, unsized: Mapping[int, Holder], openers: _Openers, pool: PoolSpan) -> _Share:
        """Strangers are taken to stay as they were."""
        if not unsized:
            self._uncounted = 0
            # A driver counts a process's memory for a moment after it has closed the device.
            self.strangers = min(self.strangers or 0, rest) if openers.has_user_left else rest
            return _Share()
        is_settling = not openers.settling.isdisjoint(unsized)
        is_counted = os.getpid() in unsized and pool.most < math.inf
        if is_counted and len(unsized) == 1:
            self._uncounted = 0
            if openers.has_user_left or not pool.is_steady:
                return self._estimate_kernel(rest, pool)
            return self._measure_kernel(rest, pool, is_settling=is_settling)

        kernel = None
        if is_counted and pool.after:
            kernel = min(pool.after.held + (self.runtime or 0), rest)
            if not pool.is_steady:
                return _Share(kernel, min(self._uncounted, rest - kernel), may_be_more=True)
        beside = rest - (kernel or 0)
        if self.strangers is None:
            return _Share(kernel, 0, may_be_more=True)
        grown = max(beside - self.strangers, 0)
        # Beside a stranger, nothing tells whose a later rise is.
        is_rise_ours = is_settling or (self.strangers < SMALLEST_JOB and not openers.has_neighbour)
        self._uncounted = grown if is_rise_ours else min(grown, self._uncounted)
        self.strangers = beside - self._uncounted
        return _Share(kernel, self._uncounted, may_be_more=not is_rise_ours, may_be_less=is_rise_ours)

    def _estimate_kernel(self, rest: int, pool: PoolSpan) -> _Share:
        """From a reading that can teach nothing, since something was on the move."""
        runtime = self.runtime or 0
        least = pool.least + runtime
        most = pool.most + (runtime or MOST_RUNTIME)
        likely = pool.lower_end + runtime if self.strangers is None else rest - self.strangers
        return _Share(int(min(max(likely, least), most, rest)))

    def _measure_kernel(self, rest: int, pool: PoolSpan, *, is_settling: bool) -> _Share:
        self._learn_runtime(rest - pool.least, is_settling=is_settling)
        kernel = min(pool.least + (self.runtime or 0), rest)
        self.strangers = rest - kernel
        return _Share(kernel, may_be_more=self.runtime is None)

    def _learn_runtime(self, beside: int, *, is_settling: bool) -> None:
        """`beside` is all that the device holds outside the pool. A runtime grows as it loads its kernels."""
        strangers = self.strangers or 0
        runtime = beside - strangers
        if self.runtime is None:
            if runtime < _SMALLEST_CONTEXT:  # Strangers have left, or our context was counted as theirs.
                runtime = beside
            if _SMALLEST_CONTEXT <= runtime <= MOST_RUNTIME:
                self.runtime = self._first_runtime = runtime
            return
        is_small_step = runtime - self.runtime < _BELOW_A_CONTEXT * self._first_runtime
        if (is_settling or strangers < SMALLEST_JOB) and is_small_step and 0 < runtime <= MOST_RUNTIME:
            self.runtime = runtime


class _Share(NamedTuple):
    """Our part of the memory for which the driver names no process."""

    # Where its counters tell it apart from our other processes.
    kernel: int | None = None
    uncounted: int = 0
    may_be_more: bool = False
    may_be_less: bool = False

    def sharers(self, unsized: Mapping[int, Holder]) -> list[int]:
        """The PIDs that `uncounted` belongs to."""
        return [pid for pid in unsized if pid != os.getpid() or self.kernel is None]

    def together(self, unsized: Mapping[int, Holder]) -> int:
        return self.uncounted if len(self.sharers(unsized)) > 1 else 0


def _split_listed(total: int, unsized: Mapping[int, Holder], pool: PoolSpan, runtime: int | None) -> _Share:
    """Of the holders that appeared with our processes."""
    if os.getpid() in unsized and len(unsized) > 1 and pool.after is not None and pool.most < math.inf:
        kernel = min(pool.after.held + (runtime or 0), total)
        return _Share(kernel, total - kernel)
    return _Share(None, total)


def _with_sizes(unsized: Mapping[int, Holder], share: _Share) -> list[Holder]:
    sharers = share.sharers(unsized)
    sizes = {os.getpid(): share.kernel}
    if len(sharers) == 1:
        sizes[sharers[0]] = share.uncounted or None
    return [changed(holder, memory=sizes.get(pid), inferred=True) for pid, holder in unsized.items()]


def _total(holders: Sequence[Holder]) -> int:
    return sum(holder.memory or 0 for holder in holders)
