"""The first half of stopping a process: whether it may be stopped, what will end, and what will be lost."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accel_widget.holders.advice import described, what_it_holds
from accel_widget.holders.details import Details
from accel_widget.holders.family import children_of
from accel_widget.holders.idleness import working_now
from accel_widget.holders.kernels import as_kernel
from accel_widget.model import changed
from accel_widget.probe.holders import Holders
from accel_widget.system import command_line, processes
from accel_widget.text.advice import Advice, accel
from accel_widget.text.outside import printable
from accel_widget.text.reply import ReplyError
from accel_widget.wording import age, counted, holder_title, listed, short_folder, size

# Seconds for which a yes counts. A click can wait behind a running cell.
LIFETIME = 60.0
_MOST_NAMED = 8


class StopError(ReplyError):
    """A process was not stopped, or its memory has not come back."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of a traceback.
        return [f"StopError: {self}"]


class Question(NamedTuple):
    """It is about one process, by its PID and its birth."""

    details: Details
    kill: bool
    asked_at: float
    # Its descendants that hold a device.
    children: tuple[Details, ...] = ()

    @property
    def has_expired(self) -> bool:
        return not 0 <= time.time() - self.asked_at <= LIFETIME


def question_about(pid: int, found: Sequence[Details], *, kill: bool, birth: int | None = None) -> Question:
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
    return Question(details, kill, time.time(), children)


def consequences(question: Question) -> Iterator[str]:
    details, started = question.details, question.details.holder.started
    yield f"It {what_it_holds(details)}." + (
        f" It has run for {age(time.time() - started)}." if started else ""
    )
    if details.is_working:
        yield "It is working now."
    if details.command and not details.is_kernel:
        yield f"Command: {details.command}"
    if details.folder:
        yield f"Folder: {short_folder(details.folder)}"
    yield from _how_it_ends(question)
    yield from _family(question)


def _how_it_ends(question: Question) -> Iterator[str]:
    signal = "It gets SIGKILL, and cannot save or clean up." if question.kill else "It gets SIGTERM."
    status = question.details.own_status
    if not question.details.is_kernel:
        yield f"{signal} Whatever it has not written to disk is lost."
        return
    lost = "All its variables are lost. The notebook's file stays."
    if status is None:
        yield f"{signal} {lost}"
        yield "No Jupyter server answers for this kernel, so whatever launched it may start an empty one."
        return
    then = ", and after 1 s it gets SIGKILL" if question.kill else ""
    yield f"Its Jupyter server shuts the kernel down{then}. {lost}"
    if status.state == "busy":
        yield "A cell is running there now, and its work is lost too."


def _family(question: Question) -> Iterator[str]:
    details = question.details
    descendants = children_of(details)
    if count := len(descendants):
        children = f"{count} child process{'es' if count > 1 else ''}"
        if details.own_status and not question.kill:
            yield f"It has {children}. A child ends with it, unless it has detached itself."
        else:
            yield f"It has {children}. A child gets no signal from us, and may live on."
    yield from _named_children(question, descendants)
    # A server with a GPU dashboard has the device open, and so can be a suspect.
    if kernels := sum(as_kernel(pid) is not None for pid in descendants):
        which = f"{kernels} Jupyter kernels, which end" if kernels > 1 else "a Jupyter kernel, which ends"
        yield f"It has started {which} with it. All variables there are lost."
    stat = processes.stat(details.holder.pid)
    parent = processes.stat(stat.parent) if stat else None
    if stat and parent and not details.is_kernel and not details.orphaned:
        name = printable(command_line.program(parent.name, processes.arguments(stat.parent)))
        yield f"Its parent, {name} (PID {stat.parent}), may start it again, or fail without it."


def _named_children(question: Question, descendants: Sequence[int]) -> Iterator[str]:
    """Those that hold a device, and those that compute without one."""
    holding = sorted(question.children, key=lambda child: (not child.is_working, -(child.memory or 0)))
    for child in holding[:_MOST_NAMED]:
        # "Child of" its notebook would be no news here.
        unlabelled = child._replace(holder=changed(child.holder, notebook=None))
        yield f"Its child {described(unlabelled)} {what_it_holds(child)}."
    if rest := holding[_MOST_NAMED:]:
        yield f"{len(rest)} more children hold {size(sum(child.memory or 0 for child in rest))}."
    without_device = set(descendants) - {child.holder.pid for child in holding}
    describe = Holders(os.getpid()).describe
    programs = (
        holder_title(changed(describe(pid, None), notebook=None)) for pid in working_now(without_device)
    )
    if working := counted(map(printable, programs)):
        yield f"Children that are working on the CPU: {listed(working[:_MOST_NAMED])}."
