"""Stops a process: says what will be lost, and once the user has agreed, ends it and reads what came back."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from accel_widget import log
from accel_widget.holders.idleness import working_now
from accel_widget.holders.kernels import as_kernel
from accel_widget.holders.others import OtherProcesses
from accel_widget.holders.process_info import ProcessInfo, described, what_it_holds
from accel_widget.holders.server import KernelStatus, ServerError, shut_down
from accel_widget.holders.survey import children_of
from accel_widget.model import Device
from accel_widget.probe.holders import Holders
from accel_widget.system import processes
from accel_widget.text.advice import Action, Advice, Message, accel
from accel_widget.text.outside import printable
from accel_widget.text.reply import Reply, ReplyError
from accel_widget.vendors.readings import DriverReport
from accel_widget.wording import MIB, age, counted, holder_title, listed, short_folder, size

# Seconds for which a yes counts. A click can wait behind a running cell.
LIFETIME = 60.0
_MOST_CHILDREN = 8


class StopError(ReplyError):
    """A process was not stopped, or its memory has not come back."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of a traceback.
        return [f"StopError: {self}"]


class StopRequest(NamedTuple):
    """It is about one process, by its PID and its birth."""

    details: ProcessInfo
    kill: bool
    asked_at: float
    # Its descendants that hold a device.
    children: tuple[ProcessInfo, ...] = ()

    @property
    def has_expired(self) -> bool:
        return not 0 <= time.time() - self.asked_at <= LIFETIME


def ask_to_stop(pid: int, others: OtherProcesses, *, kill: bool, birth: int | None = None) -> StopRequest:
    found = others.survey.watch(others.read_drivers(), patient=True)
    return request_for(pid, found, kill=kill, birth=birth)


def request_for(
    pid: int, found: Sequence[ProcessInfo], *, kill: bool, birth: int | None = None
) -> StopRequest:
    """`birth` is that of the process that the user was shown. Raises StopError if it may not be stopped."""
    namesakes = [details for details in found if details.holder.pid == pid]
    # In a container, one number can stand for a host's process and for a suspect of ours.
    details = min(namesakes, key=lambda details: details.birth is None, default=None)
    if birth is not None and processes.birth(pid) != birth:
        raise StopError(f"The process that had PID {pid} has ended, so nothing was stopped.")
    if details is None:
        # Not that it holds none: a device may not be answering.
        refusal = f"PID {pid} is not listed on any accelerator, so it was not stopped. To see what is:"
        raise StopError(Advice(refusal, accel("ps")))
    if details.refusal and details.holder.name is None:
        refusal = (
            f"PID {pid} was not stopped: the driver lists it, but it has ended or is a PID from outside this "
            "container. To see which of your processes have the device open:"
        )
        raise StopError(Advice(refusal, accel("ps")))
    if details.refusal:
        raise StopError(f"PID {pid} ({details.holder.name}) was not stopped, since {details.refusal}.")
    descendants = set(children_of(details))
    children = tuple(other for other in found if other.birth and other.holder.pid in descendants)
    return StopRequest(details, kill, time.time(), children)


def consequences(request: StopRequest) -> Iterator[str]:
    details, started = request.details, request.details.holder.started
    yield f"It {what_it_holds(details)}." + (
        f" It has run for {age(time.time() - started)}." if started else ""
    )
    if details.is_working:
        yield "It is working now."
    if details.command and not details.is_kernel:
        yield f"Command: {details.command}"
    if details.folder:
        yield f"Folder: {short_folder(details.folder)}"
    yield from _how_it_ends(request)
    yield from _family(request)


def _how_it_ends(request: StopRequest) -> Iterator[str]:
    signal = "It gets SIGKILL, and cannot save or clean up." if request.kill else "It gets SIGTERM."
    status = request.details.own_status
    if not request.details.is_kernel:
        yield f"{signal} Whatever it has not written to disk is lost."
        return
    lost = "All its variables are lost. The notebook's file stays."
    if status is None:
        yield f"{signal} {lost}"
        yield "No Jupyter server answers for this kernel, so whatever launched it may start an empty one."
        return
    then = ", and after 1 s it gets SIGKILL" if request.kill else ""
    yield f"Its Jupyter server shuts the kernel down{then}. {lost}"
    if status.state == "busy":
        yield "A cell is running there now, and its work is lost too."


def _family(request: StopRequest) -> Iterator[str]:
    details = request.details
    descendants = children_of(details)
    if count := len(descendants):
        children = f"{count} child process{'es' if count > 1 else ''}"
        if details.own_status and not request.kill:
            yield f"It has {children}. A child ends with it, unless it has detached itself."
        else:
            yield f"It has {children}. A child gets no signal from us, and may live on."
    yield from _named_children(request, descendants)
    # A server with a GPU dashboard has the device open, and so can be a suspect.
    if kernels := sum(as_kernel(pid) is not None for pid in descendants):
        which = f"{kernels} Jupyter kernels, which end" if kernels > 1 else "a Jupyter kernel, which ends"
        yield f"It has started {which} with it. All variables there are lost."
    stat = processes.stat(details.holder.pid)
    parent = processes.stat(stat.parent) if stat else None
    if stat and parent and not details.is_kernel and not details.orphaned:
        name = printable(processes.program(parent.name, processes.arguments(stat.parent)))
        yield f"Its parent, {name} (PID {stat.parent}), may start it again, or fail without it."


def _named_children(request: StopRequest, descendants: Sequence[int]) -> Iterator[str]:
    """Those that hold a device, and those that compute without one."""
    holding = sorted(request.children, key=lambda child: (not child.is_working, -(child.memory or 0)))
    for child in holding[:_MOST_CHILDREN]:
        # "Child of" its notebook would be no news here.
        unlabelled = child._replace(holder=replace(child.holder, notebook=None))
        yield f"Its child {described(unlabelled)} {what_it_holds(child)}."
    if rest := holding[_MOST_CHILDREN:]:
        yield f"{len(rest)} more children hold {size(sum(child.memory or 0 for child in rest))}."
    without_device = set(descendants) - {child.holder.pid for child in holding}
    describe = Holders(os.getpid()).describe
    programs = (
        holder_title(replace(describe(pid, None), notebook=None)) for pid in working_now(without_device)
    )
    if working := counted(map(printable, programs)):
        yield f"Children that are working on the CPU: {listed(working[:_MOST_CHILDREN])}."


# In seconds: for the process to end, and then for the driver to take its memory back.
_TO_END, _TO_RELEASE = 10.0, 3.0
# A server gives a kernel 5 s to end by itself. Before SIGKILL, it need only hear that the end is no crash.
_TO_SHUT_DOWN, _TO_TELL_SERVER = 10.0, 1.0
_STEP = 0.2
# A driver rounds a process's figure, and other processes come and go by a little.
_ENOUGH = 0.9
# Of a process whose memory is unknown, a smaller fall proves nothing.
_LEAST_FALL = 128 * MIB
_MOST_HOLDERS = 4


def stop(request: StopRequest, others: OtherProcesses) -> Reply:
    """Raises StopError unless the memory has come back."""
    if request.has_expired:
        raise StopError(f"That question is over {LIFETIME:g} s old, so nothing was stopped. Ask again.")
    pid, birth = request.details.holder.pid, request.details.birth
    with _signaller(pid, birth) as send:
        before = others.read_drivers()
        now = request_for(pid, others.survey.inspect(before, patient=True), kill=request.kill, birth=birth)
        _require_same_loss(request.details.own_status, now.details.own_status)
        _end(now, send)
    name = f"{holder_title(now.details.holder)} (PID {pid})"
    if not _within(_TO_END, lambda: processes.birth(pid) != birth):
        raise StopError(_still_runs(name, now))
    return _outcome(name, now.details, _by_id(before), others)


@contextlib.contextmanager
def _signaller(pid: int, birth: int | None) -> Iterator[Callable[[int], None]]:
    """What is checked inside holds for the process that gets the signal, even if its PID is then reused."""

    def send_by_number(number: int) -> None:
        if processes.birth(pid) == birth:
            os.kill(pid, number)

    try:
        descriptor = os.pidfd_open(pid)
    except (AttributeError, OSError):  # Before Linux 5.3, in a sandbox, or for a process that has ended.
        log.swallowed()
        descriptor = None
    if descriptor is None:
        yield send_by_number
        return
    try:
        yield lambda number: signal.pidfd_send_signal(descriptor, number)
    finally:
        os.close(descriptor)


def _require_same_loss(asked: KernelStatus | None, now: KernelStatus | None) -> None:
    if asked and not now:
        raise StopError("The kernel's Jupyter server no longer answers, so nothing was stopped. Ask again.")
    if asked and now and now.state == "busy" and asked.state != "busy":
        raise StopError("A cell has begun to run in that kernel, so nothing was stopped. Ask again.")


def _end(request: StopRequest, send: Callable[[int], None]) -> None:
    details = request.details
    if kernel := details.own_status:
        try:  # First, since the server would restart a kernel that a signal has ended.
            shut_down(kernel, _TO_TELL_SERVER if request.kill else _TO_SHUT_DOWN)
        except ServerError as error:
            if processes.birth(details.holder.pid) == details.birth and not request.kill:
                refusal = f"The Jupyter server has not shut the kernel down: {error}. To kill the process:"
                raise StopError(Advice(refusal, _kill_command(request))) from None
            log.swallowed()
    try:
        if request.kill:
            send(signal.SIGKILL)
        elif kernel is None:
            send(signal.SIGTERM)
            send(signal.SIGCONT)  # A process that Ctrl-Z has suspended would never get the first.
    except ProcessLookupError:
        log.swallowed()
    except OSError as error:
        refusal = f"The system refused the signal ({error.strerror}), so nothing was stopped."
        raise StopError(refusal) from None


def _kill_command(request: StopRequest) -> Action:
    return accel("stop", request.details.holder.pid, kill=True)


def _still_runs(name: str, request: StopRequest) -> Message:
    if request.kill:
        return f"{name} has outlived SIGKILL, so it is stuck in a driver. It may take a reboot."
    late = f"{name} still runs {_TO_END:g} s after it was told to end. It may be saving its work. To kill it:"
    return Advice(late, _kill_command(request))


def _within(seconds: float, is_done: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not (done := is_done()) and time.monotonic() < deadline:
        time.sleep(_STEP)
    return done


def _by_id(reports: Sequence[DriverReport]) -> dict[str, Device]:
    return {device.id: device for report in reports for device in report.devices}


def _outcome(name: str, details: ProcessInfo, before: dict[str, Device], others: OtherProcesses) -> Reply:
    readings: list[Sequence[DriverReport]] = []

    def not_back() -> list[str]:
        after = _by_id(readings[-1])
        left = [id_ for id_ in details.devices if not _is_back(details, before[id_], after.get(id_))]
        # A runtime opens every device, so a suspect's memory need have been on only one.
        return left if details.held or len(left) == len(details.devices) else []

    def is_all_back() -> bool:
        readings.append(others.read_drivers())
        return not not_back()

    _within(_TO_RELEASE, is_all_back)
    after, left = _by_id(readings[-1]), not_back()
    if not left:
        back = [id_ for id_ in details.devices if _is_back(details, before[id_], after.get(id_))]
        return Reply((f"Stopped {name}.", *(_gain(before[id_], after[id_]) for id_ in back)))
    found = others.survey.inspect(readings[-1])
    is_known = all(id_ in after and _fall(before[id_], after[id_]) is not None for id_ in left)
    verdict = "is not back" if is_known else "is not known to be back"
    lines = [f"{name} has ended, but the memory of {listed(left)} {verdict}."]
    for id_ in left:
        lines += _who_has(id_, after.get(id_), found)
    raise StopError(*lines)


def _fall(before: Device, after: Device) -> int | None:
    if before.memory.used is None or after.memory.used is None:
        return None
    return before.memory.used - after.memory.used


def _is_back(details: ProcessInfo, before: Device, after: Device | None) -> bool:
    if after is None or after.state == "unavailable":
        return False
    held = details.held.get(before.id)
    fall = _fall(before, after)
    return after.state == "free" or (
        fall is not None and fall >= (_LEAST_FALL if held is None else _ENOUGH * held)
    )


def _gain(before: Device, after: Device) -> str:
    fall, memory = _fall(before, after), after.memory
    regained = f"got {size(fall)} back, and " if fall and fall > 0 else ""
    now = "is free" if after.state == "free" else f"has {size(memory.free)} free of {size(memory.total)}"
    return f"{after.id} {regained}{now}."


def _who_has(id_: str, device: Device | None, found: Sequence[ProcessInfo]) -> list[str]:
    if device is None or device.state == "unavailable":
        return [f"{id_} does not answer."]
    there = sorted(
        (d for d in found if id_ in d.devices), key=lambda d: (not d.birth, -(d.held.get(id_) or 0))
    )
    used = "may still be in use" if device.memory.used is None else f"has {size(device.memory.used)} in use"
    nobody = ", and its holders cannot be read." if device.holders is None else ", by no listed process."
    lines = [f"{id_} {used}{':' if there else nobody}"]
    for details in there[:_MOST_HOLDERS]:
        share = size(details.held[id_]) if id_ in details.held else "a suspect, since it has the device open"
        lines.append(f"  {described(details)}: {share}")
    if there[_MOST_HOLDERS:]:
        lines.append(f"  {len(there) - _MOST_HOLDERS} more processes")
    return lines
