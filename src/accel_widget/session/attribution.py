"""Pairs each reading of the driver with what the frameworks held at that moment, for ownership.py."""

from __future__ import annotations

import contextlib
import math
import os
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from accel_widget import log
from accel_widget.frameworks import loaded_frameworks, torch_allocator
from accel_widget.frameworks.contract import MOST_RUNTIME, Pool, PoolSpan
from accel_widget.memory import pools
from accel_widget.model import Device, changed
from accel_widget.pinning.active import ActivePins
from accel_widget.probe.samples import Pass, Sample, as_read, samples_of
from accel_widget.usage.recorder import Recorder
from accel_widget.vendors import VENDORS, Vendor
from accel_widget.vendors.readings import DriverReport

if TYPE_CHECKING:
    from accel_widget.ownership import Ownership

# Under Run All, this many cells can begin and end while one reading of the driver is on its way.
_MOST_COUNTS = 512
_UNASKABLE_WHILE_RUNNING = ("jax", "tensorflow")


class _Count(NamedTuple):
    """What the frameworks held at one moment, by device id."""

    time: float
    pools: Mapping[str, Pool]
    # The vendor whose live allocators alone were asked. None where every framework was.
    live_vendor: str | None = None


class Attribution:
    def __init__(self, pins: ActivePins, recorder: Recorder) -> None:
        self._pins, self._recorder = pins, recorder
        # Also guards the counts, so that they reach the recorder in the order in which they were read.
        self._lock = recorder.record.lock
        self._counts: deque[_Count] = deque(maxlen=_MOST_COUNTS)
        self._last_whole = _Count(-math.inf, {})
        # Since when none of the user's code has run, which makes the last whole count hold.
        self._resting_since = math.inf
        # All three by device id.
        self._ownership: dict[str, Ownership] = {}
        self._runtimes: dict[str, int] = {}
        self.live_pools: dict[str, Pool] = {}
        self.live_at = -math.inf
        # Device ids by torch's names, which counts go by until the driver has listed the devices.
        self._ids: dict[str, str] = {}
        self._listed_vendors: set[str] = set()
        # By vendor, the last report in which there was nothing to work out.
        self._plain_reports: dict[str, DriverReport] = {}

    def count(self, devices: Sequence[Device], vendors: Sequence[str]) -> Mapping[str, Pool]:
        """Ask every framework. Only where the user's code waits for us."""
        found = pools.sample(devices, vendors) if has_framework() else {}
        with self._lock:
            self._last_whole = _Count(time.monotonic(), found)
            self._counts.append(self._last_whole)
        return found

    def rest(self) -> None:
        """No code runs from the last count until `resume`."""
        self._resting_since = self._last_whole.time

    def resume(self) -> None:
        with self._lock:
            if self._resting_since < math.inf and self._last_whole.pools:
                self._counts.append(self._last_whole._replace(time=time.monotonic()))
            self._resting_since = math.inf

    @contextlib.contextmanager
    def resting(self) -> Iterator[None]:
        """For a command that has just counted, and waits for the driver."""
        was_resting = self._resting_since < math.inf
        self.rest()
        try:
            yield
        finally:
            if not was_resting:
                self.resume()

    def interpret(self, found: Pass) -> tuple[DriverReport, list[Sample]]:
        """For the reader thread."""
        try:
            return self._interpret(found)
        except Exception:  # The driver's own word is still worth having.
            log.swallowed()
            return as_read(found)

    def _interpret(self, found: Pass) -> tuple[DriverReport, list[Sample]]:
        report = found.report
        if not report.readings:
            return as_read(found)
        has_openers = any(reading.openers is not None for reading in report.readings)
        if not (has_openers or self._ownership or has_framework()):
            self._plain_reports[report.vendor] = report
            return as_read(found)
        spans = self._spans(VENDORS[report.vendor], found) if has_framework() else {}
        readings = tuple(
            self._ownership_of(reading.device).attribute(
                reading, spans.get(reading.device.id, _NO_POOL), found.ended
            )
            for reading in report.readings
        )
        if any(new is not old for new, old in zip(readings, report.readings, strict=True)):
            report = changed(report, readings=readings)
        samples = samples_of(report, found.began, found.ended, os.getpid())
        if not spans:
            return report, found.other_samples + samples
        # Those that the probe took while this thread could not run were paired with no count.
        unpaired = [
            self._with_need(sample, spans.get(sample.device, _NO_POOL), is_paired=False)
            for sample in found.other_samples
        ]
        return report, unpaired + [self._with_need(sample, spans[sample.device]) for sample in samples]

    def _ownership_of(self, device: Device) -> Ownership:
        if device.id not in self._ownership:
            from accel_widget.ownership import Ownership  # `%accel info` on a host does without it.

            ownership = self._ownership[device.id] = Ownership()
            earlier = self._plain_reports.get(device.vendor)
            for reading in earlier.readings if earlier else ():
                if reading.device.id == device.id:
                    ownership.attribute(reading, _NO_POOL, -math.inf)
        return self._ownership[device.id]

    def _spans(self, vendor: Vendor, found: Pass) -> dict[str, PoolSpan]:
        allocators = pools.started_live(vendor)
        devices: Sequence[Device] = ()
        if allocators or vendor.name not in self._listed_vendors:
            devices = self._pins.states([found.report])[0].devices
        with self._lock:
            if vendor.name not in self._listed_vendors:
                self._listed_vendors.add(vendor.name)
                self._ids |= pools.by_torch_name(devices)
                self._recorder.name_devices(self._ids)
            live = pools.read(allocators, devices)
            if allocators:
                self._counts.append(_Count(time.monotonic(), live, vendor.name))
            whole = self._renamed(self._last_whole)
            # Where two frameworks share a device, one of them alone would pass for the whole.
            live = {
                id_: pool for id_, pool in live.items() if whole.get(id_, pool).framework == pool.framework
            }
            self._recorder.add_live(live)
            others = {id_: pool for id_, pool in self.live_pools.items() if not id_.startswith(vendor.name)}
            self.live_pools, self.live_at = others | live, time.monotonic()
            before, after = self._counts_around(found, vendor)
            is_resting = self._resting_since <= found.began
        earlier, later = self._renamed(before), self._renamed(after)
        spans = {}
        for id_ in (reading.device.id for reading in found.report.readings):
            if id_ in live:
                spans[id_] = PoolSpan(earlier.get(id_), later.get(id_))
            elif is_resting:
                spans[id_] = PoolSpan(whole.get(id_), whole.get(id_))
            elif after.time >= found.ended and not (before.live_vendor or after.live_vendor):
                spans[id_] = PoolSpan(earlier.get(id_), later.get(id_))
            else:
                is_current = id_ not in whole and not _may_start_unseen(vendor)
                spans[id_] = PoolSpan(whole.get(id_), whole.get(id_), is_current=is_current)
        return spans

    def _counts_around(self, found: Pass, vendor: Vendor) -> tuple[_Count, _Count]:
        """The last count before the pass, and the first after it."""
        after = self._last_whole
        for count in reversed(self._counts):
            if count.live_vendor in (None, vendor.name):
                if count.time <= found.began:
                    return count, after
                if count.time >= found.ended:
                    after = count
        return _Count(-math.inf, {}, vendor.name), after

    def _renamed(self, count: _Count) -> Mapping[str, Pool]:
        return {self._ids.get(name, name): pool for name, pool in count.pools.items()}

    def _with_need(self, sample: Sample, span: PoolSpan, *, is_paired: bool = True) -> Sample:
        """Take the idle cache out of what is needed."""
        pool = span.after
        if sample.own is None or (pool is None and span.is_current):
            return sample
        if pool is None or not (span.is_current and is_paired):
            return sample._replace(needed=sample.children or None)
        kernel = sample.own - sample.children
        # The pool may have moved while the driver was read. The runtime is then taken not to have.
        least = max(kernel - span.most, 0)
        most = max(kernel - span.least, 0)
        last = self._runtimes.get(sample.device, 0)
        runtime = int(min(max(last, least), most))
        if runtime > max(last, MOST_RUNTIME) and self._resting_since > sample.began and _has_unaskable():
            runtime = last  # The rest may be another framework's new pool.
        elif span.is_steady:
            self._runtimes[sample.device] = runtime
        needed = min(pool.tensors + runtime + sample.children, sample.own)
        if span.new_peak:  # It is the work's need too, though the driver was read before it or after.
            needed = max(needed, span.new_peak + runtime)
        return sample._replace(
            needed=needed,
            runtime=runtime if span.is_steady else None,
            is_steady=span.is_steady,
        )


_NO_POOL = PoolSpan()


def has_framework() -> bool:
    return any(name in sys.modules for name in ("torch", "jax", "cupy", "tensorflow"))


def _has_unaskable() -> bool:
    return any(name in sys.modules for name in _UNASKABLE_WHILE_RUNNING)


def _may_start_unseen(vendor: Vendor) -> bool:
    """Whether running code can make a pool on this vendor's devices that no live allocator would show."""
    if _has_unaskable() or ("cupy" in sys.modules and not loaded_frameworks()):
        return True
    return "torch" in sys.modules and not torch_allocator.shows_all_live(vendor.platform)
