"""Begins and ends what the recorder measures, with what only this process can tell it."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping

from accel_widget import log
from accel_widget.doctor import errors
from accel_widget.frameworks.contract import Counters, Pool
from accel_widget.memory import pools
from accel_widget.model import Device
from accel_widget.pinning.active import ActivePins
from accel_widget.probe.supervisor import Supervisor
from accel_widget.session.settings import Settings
from accel_widget.session.software import has_framework
from accel_widget.system.footprint import own_resident_and_peak
from accel_widget.usage.counters import Checkpoint, has_higher_peak
from accel_widget.usage.figures import HOST, Usage
from accel_widget.usage.recorder import Recorder
from accel_widget.usage.source import first_line
from accel_widget.usage.window import Window

# Seconds. Under Run All, a cell starts where the last one ended.
SAME_MOMENT = 0.02
# Beyond the timeout, in which a hung device is given up and the others are read.
_MARGIN = 2.0


class Meter:
    def __init__(
        self, recorder: Recorder, supervisor: Supervisor, pins: ActivePins, settings: Settings
    ) -> None:
        self._recorder, self._supervisor, self._pins, self._settings = recorder, supervisor, pins, settings
        self._last_end: Checkpoint | None = None

    def begin_cell(self, count: int | None, text: str, cell_id: object, *, exact: bool = False) -> Window:
        """Unless it is to be `exact`, this waits for nothing and changes nothing."""
        last, now = self._last_end, time.monotonic()
        reset: tuple[str, ...] = ()
        if exact:
            start, reset = self._prepare()
        else:
            start = last._replace(time=now) if last and now - last.time < SAME_MOMENT else self._checkpoint()
        window = self._recorder.begin_cell(start, count, first_line(text), hash((cell_id, text)), exact=exact)
        window.reset = reset
        return window

    def end_cell(self, window: Window, known: Mapping[str, Pool] | None, error: BaseException | None) -> None:
        """`known` are the frameworks' figures, if they have just been asked for."""
        self._last_end = self._end(window, known, error)

    def begin(self) -> Window:
        """For a user who has asked: it waits for a sample, and resets the frameworks' peaks."""
        quiet_since = time.monotonic()
        start, reset = self._prepare()
        window = self._recorder.begin_measurement(start, quiet_since)
        window.reset = reset
        self._supervisor.touch()
        return window

    def end(self, window: Window, error: BaseException | None) -> Usage:
        self._end(window, None, error)
        return self.result(window)

    def _end(
        self, window: Window, known: Mapping[str, Pool] | None, error: BaseException | None
    ) -> Checkpoint:
        end = Checkpoint(time.monotonic(), {})
        try:
            end = self._checkpoint(known)
            _note_error(window, error)
        finally:  # Even after an Interrupt, or it would run for ever.
            self._recorder.end(window, end)
        return end

    def result(self, window: Window) -> Usage:
        """Of a window that has ended. It waits for one more sample."""
        try:
            self._sample()
        finally:
            self._recorder.close(window.ended_at)
        assert window.result is not None
        return window.result

    def settle(self) -> None:
        """Have every cell that has ended in the record."""
        if self._recorder.has_waiting_cells:
            now = time.monotonic()
            self._sample()
            self._recorder.close(now)

    def _sample(self) -> None:
        with log.suppress(Exception):  # The user's code matters more than its figures.
            reports = self._supervisor.read(for_samples=True, within=self._settings.timeout + _MARGIN).reports
            self._pins.take_in(reports)

    def _prepare(self) -> tuple[Checkpoint, tuple[str, ...]]:
        """The start of an exact measurement, and the frameworks whose peaks were reset for it."""
        self._sample()
        before = self._checkpoint()
        higher = {id_: pool for id_, pool in before.pools.items() if id_ != HOST and has_higher_peak(pool)}
        if not higher:
            return before, ()
        pools.reset_peaks(self._devices(), higher)
        after = self._checkpoint()
        self._recorder.add_reset(before, after)
        changed = (
            pool for id_, pool in higher.items() if after.pools.get(id_, pool).counters != pool.counters
        )
        return after, tuple(dict.fromkeys(pool.framework for pool in changed))

    def _devices(self) -> list[Device]:
        return [device for state in self._pins.states(self._supervisor.reports) for device in state.devices]

    def _checkpoint(self, known: Mapping[str, Pool] | None = None) -> Checkpoint:
        vendors, found = set(self._supervisor.vendors), dict(known or {})
        covered = vendors
        if has_framework():
            covered = set()
            with log.suppress(Exception):  # The user's build of a framework can raise anything.
                found = pools.sample(self._devices()) if known is None else found
                # A framework that has started, but that we cannot place, may hold anything.
                unplaced = vendors - {device.partition(":")[0] for device in found}
                covered = vendors - {vendor.name for vendor, _ in pools.started(unplaced)}
        resident, peak = own_resident_and_peak()
        if resident is not None:
            found[HOST] = Pool("", resident, 0, counters=Counters(peak, peak))
        times = os.times()
        unstarted = [vendor for vendor in vendors if not self._pins.has_started(vendor)]
        return Checkpoint(
            time.monotonic(), found, covered, unstarted, times.children_user + times.children_system
        )


def _note_error(window: Window, error: BaseException | None) -> None:
    window.failed = error is not None
    with log.suppress(Exception):
        if isinstance(error, Exception) and (failed := errors.failed_allocation(errors.text_of(error))):
            window.failed_request = failed.request
