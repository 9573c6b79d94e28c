"""One vendor's probes as the kernel sees them: deadlines, restarts and back-off.

The main probe gives each device the whole timeout. While it waits for one, or retries one that failed, a
relief probe reads the others. That one gives a device only a moment before it starts again without it, so
several hung devices cost one timeout in all. Whichever of the two is still of use becomes the main probe.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping
from enum import Enum, auto

from accel_widget import log
from accel_widget.probe import faults
from accel_widget.probe.faults import Cause, Fault
from accel_widget.probe.launch import Launch
from accel_widget.probe.process import ProbeProcess, ProbeRequest, State
from accel_widget.probe.samples import Interpret, Sample, as_read
from accel_widget.system import installation
from accel_widget.system.waiting import readable
from accel_widget.vendors import Vendor
from accel_widget.vendors.readings import DriverReport

# Starting Python from a network file system is not the driver's delay.
BOOT_ALLOWANCE = 10.0
# In timeouts. A driver without persistence mode can take a minute to start, and is then healthy. So a start
# is no fault for the first of these times, and a silent driver is left running for the second.
START_ALLOWANCE, _PATIENCE = 5, 13
_SHORTEST_MOMENT = 0.5
# A probe that outlives SIGKILL is stuck in the driver. Each hung device can cost one, up to this many.
_MOST_STUCK = 4


class Relief(Enum):
    OFF = auto()  # The main probe reads alone.
    DUE = auto()  # A relief probe is to be asked, and started if there is none.
    ASKED = auto()  # It has been asked, and nothing has since called for another pass.


class VendorProbes:
    """Changed by the reader thread alone."""

    def __init__(self, vendor: Vendor, settings: object, interpret: Interpret = as_read) -> None:
        self.vendor = vendor
        self._interpret = interpret
        self.report = DriverReport(vendor.name)
        self.served = 0  # The last round that `report` answers.
        self.read_at = -math.inf
        self.sampled_until = -math.inf  # No sample from before this time is still to come.
        self.samples: list[Sample] = []  # For the supervisor to take.
        # For the next requests: see ProbeRequest.
        self.every: float | None = None
        self.samples_host = False
        self.spill: str | None = None
        self.overdue = False  # From a probe's State.OVERDUE until a whole pass is read or the driver fails.
        self._settings = settings
        self._timeout = 0.0
        self._wanted = self._commanded = 0
        self._main: ProbeProcess | None = None
        self._relief: ProbeProcess | None = None
        self._relief_state = Relief.OFF
        self._ended: list[ProbeProcess] = []
        self._slowest = 0.0  # The longest that a device took to answer in the last pass.
        # By device index. None is the driver as a whole.
        self._faults: dict[int | None, Fault] = {}
        # Devices that the relief probe leaves out, though they have not had the whole timeout.
        self._suspects: dict[int, Cause] = {}
        self._failed_unasked = False  # Whether the last fault was met by a sample, with no command waiting.
        self._failed_in = 0  # The last round that was wanted when a probe failed.

    @property
    def processes(self) -> list[ProbeProcess]:
        return [process for process in (self._main, self._relief) if process is not None]

    @property
    def is_starting(self) -> bool:
        """Whether all that is awaited is the driver's start, which is no fault yet."""
        main = self._main
        starting = main is not None and main.request is not None and not main.driver_has_started
        return starting and self._relief_state is Relief.OFF and not self.overdue

    @property
    def is_slow_to_start(self) -> bool:
        return self.is_starting and any(process.state is State.SLOW_START for process in self.processes)

    @property
    def deadline(self) -> float:
        return min(map(self._deadline, self.processes), default=math.inf)

    def adopt(self, launch: Launch) -> None:
        """One that was started ahead of the first question. Only while no reader thread runs."""
        self._main = ProbeProcess(launch)

    def begin_sampling(self, timeout: float) -> None:
        """Ahead of the reader thread, which gets no turn while a cell holds Python's lock."""
        if self._main is None and not self._faults and not self._stuck():
            fresh = _start(self.vendor)
            self._main = fresh if isinstance(fresh, ProbeProcess) else None
        if self._main is not None:
            self._timeout = timeout
            self._main.stand_by(self._request({}))

    def advance(self, wanted: int, commanded: int, timeout: float) -> None:
        """Act on deadlines, and ask for the round `wanted`. `commanded` is the last that a command awaits."""
        if self._relief and wanted > self._wanted:
            self._renew_relief()
        self._wanted, self._commanded, self._timeout = wanted, commanded, timeout
        for process in self.processes:
            process.repeat_every(self.every)
            if process in self.processes and time.monotonic() >= self._deadline(process):
                # The silence may be ours: the user's code can keep this thread from running for long.
                if readable([process.fileno()], 0):
                    self.receive(process)
                else:
                    self._time_out(process)
        if self.overdue and self.served < wanted:
            self._publish(self.report, wanted)
        if self.served < wanted or self.overdue:
            if self._relief_state is Relief.OFF and not (self._main and self._main.request):
                self._ask_main()
            if self._relief_state is Relief.DUE and not (self._relief and self._relief.request):
                self._ask_relief()

    def end_back_off(self) -> None:
        self._faults = {index: fault._replace(retry_at=0.0) for index, fault in self._faults.items()}

    def receive(self, process: ProbeProcess) -> None:
        if process not in self.processes:
            return
        request, device = process.request, process.device
        try:
            report = process.receive()
        except EOFError:
            log.swallowed()
            process.end()
            if process.state is State.BOOTING:
                cause = faults.own_failure(process.last_words or f"status {process.launch.status}")
            else:
                cause = faults.crash(process.launch.status)
            self._failed(process, cause)
            return
        for found in process.passes:
            interpreted, samples = self._interpret(found)
            self.samples += samples
            if found.report is report:
                report = interpreted
        process.passes.clear()
        if process is self._main and process.device != device and device is not None:
            self._suspects.pop(device, None)
        if report is not None and request is not None:
            self._answered(process, request, report)
            self.sampled_until = min(self.sampled_until, process.began_at)

    def stop(self) -> None:
        for process in self.processes:
            self._end(process)
        self._relief_state, self._suspects, self.overdue = Relief.OFF, {}, False

    def give_up(self, cause: Cause, wanted: int) -> None:
        """Answer the round `wanted` with a failure of the reader thread itself."""
        self._wanted = wanted
        self._back_off(None, cause)

    def without_driver(self, cause: Cause) -> DriverReport:
        return faults.without_driver(self.vendor, self.report, cause)

    def _moment(self) -> float:
        """How long a device may take before it is suspect. A machine that is always slow gets longer."""
        slowest = max(self._slowest, self._main.slowest if self._main else 0)
        return min(max(_SHORTEST_MOMENT, self._timeout / 10, 3 * slowest), self._timeout)

    def _deadline(self, process: ProbeProcess) -> float:
        return process.heard_at + self._limit(process.state)[0] if process.request else math.inf

    def _limit(self, state: State) -> tuple[float, State | None]:
        """How long a probe with a request may be silent, and its state after that. None ends it."""
        match state:
            case State.ASKED | State.IN_LIBRARY | State.SLOW_DEVICE:
                return self._timeout, None
            case State.ON_DEVICE:
                return self._moment(), State.SLOW_DEVICE
            case State.BOOTING:
                return self._timeout + BOOT_ALLOWANCE, None
            case State.STARTING if not self._has_hung():
                return self._timeout, State.SLOW_START
            case State.STARTING | State.IN_DRIVER:
                # No driver is overdue while a relief probe is there to read it.
                return self._timeout, State.OVERDUE if self._relief_state is Relief.OFF else None
            case State.SLOW_START if not self.overdue:
                limit = self._timeout * START_ALLOWANCE
                return limit, State.OVERDUE if self._relief_state is Relief.OFF else None
            case _:  # OVERDUE, or a SLOW_START of a driver that already is.
                return self._timeout * _PATIENCE, None

    def _time_out(self, process: ProbeProcess) -> None:
        limit, next_state = self._limit(process.state)
        if next_state is None or process is self._relief:  # A relief probe never gets more time.
            seconds = limit if process.state is State.ON_DEVICE else self._timeout
            self._failed(process, faults.silence(seconds))
            return
        process.state = next_state
        if next_state is State.SLOW_START:
            self._renew_relief()
        elif next_state is State.OVERDUE:
            self.overdue = True
            self._publish(self.without_driver(faults.silence(limit)), self._wanted)
        elif next_state is State.SLOW_DEVICE:
            self._relief_state = Relief.DUE
            if process.device is not None and process.device not in self._faults:
                self._suspects[process.device] = faults.silence(limit)

    def _failed(self, process: ProbeProcess, cause: Cause) -> None:
        is_main = process is self._main
        device = process.device
        request = process.request
        self._end(process)
        self._renew_relief()
        if request is None or process.state is State.ASKED:
            return  # Killed or stopped between two passes, which says nothing of the driver.
        if not is_main and device is not None:
            self._suspects[device] = cause
        elif not is_main:
            self._relief_state, self._suspects = Relief.OFF, {}
        elif device is not None:
            for index in process.passed - {device}:
                self._faults.pop(index, None)
            self._suspects.pop(device, None)
            self._back_off(device, cause)
        elif self._relief_state is not Relief.OFF:
            # The relief probe shows that the driver works, so it is the retry that has failed.
            self._failed_in = self._wanted
            for index in self._causes().keys() - request.skip.keys():
                self._back_off(index, self._faults[index].cause)
        else:
            self._back_off(None, cause)
        # With no round open, the next is a new question, which may retry what is due by then.
        if is_main and self._relief and not self._relief.request and self.served >= self._wanted:
            self._main, self._relief, self._relief_state = self._relief, None, Relief.OFF

    def _answered(self, process: ProbeProcess, request: ProbeRequest, report: DriverReport) -> None:
        main = self._main
        if main is not None and main is not process:
            known = {index: cause for index, cause in request.skip.items() if index in self._faults}
            report = faults.completed(self.vendor, report, self.report, known)
            awaited = request.skip.keys() - known.keys()
            if not awaited:
                # Until a retry stalls, the device may be about to come back.
                stalled = main.state in (State.SLOW_START, State.OVERDUE, State.SLOW_DEVICE)
                self._publish(report, request.round if stalled else self.served)
            elif self.report.readings and not self.overdue and None not in self._faults:
                self._publish(faults.awaiting(report, self.report, awaited), self.served)
            return
        if main is not None and self._relief is not None:
            self._end(self._relief)
        # A suspect is due at once for a try with the whole timeout.
        self._faults = {i: self._faults.get(i) or Fault(cause, 0, 0.0) for i, cause in request.skip.items()}
        causes = {index: self._causes()[index] for index in request.skip}
        self._main, self._relief, self._suspects, self._slowest = process, None, {}, process.slowest
        self._relief_state, self.overdue = Relief.OFF, False
        self._publish(faults.completed(self.vendor, report, self.report, causes), request.round)

    def _has_hung(self) -> bool:
        return None in self._faults and self._faults[None].cause.kind == "timeout"

    def _causes(self) -> dict[int, Cause]:
        return {index: fault.cause for index, fault in self._faults.items() if index is not None}

    def _ask_main(self) -> None:
        is_first_command = self._main and self.served < self._commanded and not self._main.has_had_command
        if (
            self._main
            and (is_first_command or not self._main.driver_has_started)
            and self._main.launch.is_outdated
        ):
            self._end(self._main)  # An early probe, which the user has not asked anything.
        now = time.monotonic()
        stuck = self._stuck()
        causes = self._causes()
        if self._main is None and (stuck >= _MOST_STUCK or (stuck and None in self._faults)):
            self.overdue = False
            self._publish(self.without_driver(faults.UNKILLABLE), self._wanted)
            return
        if None in self._faults and now < self._faults[None].retry_at and not self._deserves_a_try():
            self._publish(self.report, self._wanted)
            return
        # A retry would join a stuck probe. A report comes first, or bad devices would take turns for ever.
        recovering = self.served < self._failed_in
        due = [i for i in causes if not (stuck or recovering) and now >= self._faults[i].retry_at]
        # A device that has had only a moment gets its turn first, or a hung one would always be in its way.
        untried = [i for i in causes if not self._faults[i].failures and not recovering]
        retried = untried if untried and stuck + 1 < _MOST_STUCK else due
        skip = {i: cause for i, cause in causes.items() if i not in retried}
        if self._main is None or retried:
            fresh = _start(self.vendor)
            if isinstance(fresh, ProbeProcess):
                self._main, self._relief = fresh, self._main
                self._relief_state = Relief.DUE if self._relief else Relief.OFF
            elif self._main is None:
                self._back_off(None, fresh)
                return
            else:
                skip = causes
        self._main.ask(self._request(skip))

    def _deserves_a_try(self) -> bool:
        """A probe that could not load for a sample, as during an install, may load for a command."""
        return self._faults[None].cause.is_ours and self._failed_unasked and self.served < self._commanded

    def _ask_relief(self) -> None:
        # The main probe may be stuck too.
        if self._relief is None and self._stuck() + 1 < _MOST_STUCK:
            fresh = _start(self.vendor)
            self._relief = fresh if isinstance(fresh, ProbeProcess) else None
        if self._relief is None:
            self._relief_state, self._suspects = Relief.OFF, {}
            if self._main is None:
                self._ask_main()
        else:
            self._relief_state = Relief.ASKED
            self._relief.ask(self._request(self._suspects | self._causes()))

    def _renew_relief(self) -> None:
        if self._relief_state is Relief.ASKED:
            self._relief_state = Relief.DUE

    def _request(self, skip: Mapping[int, Cause]) -> ProbeRequest:
        options = {name: getattr(self._settings, name) for name in self.vendor.settings}
        options |= {name: os.environ.get(name) for name in self.vendor.layout_variables}
        fresh = self.served < self._commanded
        return ProbeRequest(
            self._wanted, skip, self._timeout, fresh, options, self.every, self.samples_host, self.spill
        )

    def _end(self, process: ProbeProcess) -> None:
        process.end()
        self._ended.append(process)
        if process is self._main:
            self._main = None
        else:
            self._relief = None

    def _stuck(self) -> int:
        self._ended = [process for process in self._ended if process.launch.status is None]
        return len(self._ended)

    def _back_off(self, device: int | None, cause: Cause) -> None:
        self._failed_in = self._wanted
        self._failed_unasked = self.served >= self._commanded
        self._faults[device] = faults.backed_off(self._faults.get(device), cause, time.monotonic())
        if device is None:
            self.overdue = False
            self._publish(self.without_driver(cause), self._wanted)

    def _publish(self, report: DriverReport, round_: int) -> None:
        if round_ > self.served:
            self.sampled_until = time.monotonic()
        self.report, self.read_at, self.served = report, time.monotonic(), max(self.served, round_)


def _start(vendor: Vendor) -> ProbeProcess | Cause:
    if installation.has_changed():
        return faults.UPGRADED
    try:
        return ProbeProcess(Launch(vendor.name))
    except OSError as error:
        log.swallowed()
        return faults.no_start(error)
