"""The causes of device errors other than a lack of memory, and whether a cause has since gone.

It costs little for an unrelated error.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from accel_widget.doctor import checks, distributed, errors, wheels
from accel_widget.doctor.builds import suspects
from accel_widget.doctor.errors import FailedAllocation
from accel_widget.doctor.installed import InstalledFrameworks, read_installed
from accel_widget.failures import device_notes, room
from accel_widget.failures.note import (
    NO_SURROUNDINGS,
    MachineReader,
    Note,
    Surroundings,
    no_such_device,
    pin_first,
)
from accel_widget.failures.past_cells import Failure, past_cells
from accel_widget.frameworks.contract import KnownError
from accel_widget.model import Finding
from accel_widget.state import MachineState, VendorState
from accel_widget.system import container
from accel_widget.text.advice import Advice, Message, accel, as_advice, joined, python, terminal
from accel_widget.text.host import the_kernel, this_kernel
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport
from accel_widget.wording import listed, size

_SHADOWED = r"(?:cannot import name '\w+' from|module|No module named) '(torch|jax|accelerate|datasets)['.]"
# The problems whose text can hold a runtime's reason for not starting.
_MAY_BE_A_START = (None, "obscure", "unknown")


def note_for(text: str, read_machine: MachineReader, around: Surroundings = NO_SURROUNDINGS) -> Note | None:
    """A device's error always has one. The machine is read for no other error."""
    if errors.with_problem(text, "out of shared memory"):
        return _out_of_shared_memory(text)
    if vendor := errors.busy_vendor(text):
        return _about_refusal(vendor, text, read_machine, around)
    if errors.is_bad_ordinal(text) and (note := device_notes.renumbered(read_machine())):
        return note
    if note := cause_note(text, read_machine):
        return note
    known = errors.device_error(text)
    if known is None:
        return None
    note = device_notes.what_is_known(read_machine(), known)
    return note._replace(facts=(*note.facts, *room.not_the_cause(text, read_machine())))


def _out_of_shared_memory(text: str) -> Note:
    """Any size can be too small, for enough workers or for large batches."""
    total = distributed.shared_memory_size()
    headline = "Out of shared memory: /dev/shm is full. That is host memory, and not the device's."
    if total:
        headline = f"Out of shared memory: /dev/shm holds {size(total)}. That is not the device's memory."
    advice: list[Message] = []
    if "nccl" not in text.lower():
        advice.append(
            "DataLoader workers pass their batches through it. Use a lower `num_workers` or "
            "`prefetch_factor`, or a smaller batch. `num_workers=0` needs none."
        )
    if container.in_pid_namespace():
        advice.append(distributed.larger_shared_memory(total))
    else:
        advice.append(Advice("To see what else fills it, in a terminal:", terminal("du -sh /dev/shm/*")))
    return Note(headline, (), tuple(advice))


def spoiled_context(failure: Failure, earlier: Failure | None, read_machine: MachineReader) -> Note | None:
    """For a device's error. `earlier` is the error that has spoiled this kernel's context, if one has."""
    if failure.worker:
        if row := errors.spoiling(failure.text):
            headline = f"This error came from {failure.worker.title}. That process must start again."
            advice = (f"{this_kernel().capitalize()} need not restart.", row.usual_cause)
            return Note(headline, (), advice, names_the_worker=True)
        return None
    first = earlier or failure
    row = errors.spoiling(first.text)
    if row is None:
        return None
    why = f"after this error, every call on the device fails in {this_kernel()}"
    if earlier:
        why = f"the device has been unusable since the error in {earlier.cell.title}"
    return Note(f"Only a restart helps: {why}.", (), (restart(first.text, row, read_machine),))


def restart(text: str, row: KnownError, read_machine: MachineReader) -> Advice:
    """The advice for a spoiled context, with its cause."""
    if row.causes and (finding := matching_finding(text, read_machine)):
        return finding.with_advice.after(f"Restart {the_kernel()}.")
    return as_advice(row.fix).after(f"Restart {the_kernel()}. {row.usual_cause}")


def _about_refusal(vendor: str, text: str, read_machine: MachineReader, around: Surroundings) -> Note:
    """The runtime says that it could not have a device, which need not mean that one is taken."""
    machine = read_machine()
    busy = device_notes.busy(vendor, machine, around)
    if busy and not device_notes.had_a_choice(vendor, machine):
        return busy
    if cause := cause_note(text, read_machine):
        return cause._replace(facts=(*cause.facts, *device_notes.not_taken(vendor, machine)))
    note = busy or device_notes.what_is_known(machine, errors.device_error(text))
    return note._replace(facts=(*device_notes.not_taken(vendor, machine), *note.facts))


def cause_note(text: str, read_machine: MachineReader) -> Note | None:
    finding = matching_finding(text, read_machine)
    return Note(finding.marked_message, advice=joined(finding.advice)) if finding else None


def matching_finding(text: str, read_machine: MachineReader) -> Finding | None:
    if match := re.search(_SHADOWED, text):
        hidden = (f for f in checks.gather(checks.shadowed(match[1])) if f.code.startswith("package."))
        if finding := next(hidden, None):
            return finding
    rows = [error for error, _ in errors.recognised(text) if error.causes or error.problem in _MAY_BE_A_START]
    if not rows:
        return None
    finding = next(_explanations(text, rows, read_machine()), None)
    return finding and past_cells().with_start(finding)


def _explanations(text: str, rows: Sequence[KnownError], machine: MachineState) -> Iterator[Finding]:
    """Likeliest first: the runtime's own words, the causes of each row, and then any obstacle to a start."""
    for report in _reports(machine, rows[0].torch_type):
        if finding := VENDORS[report.vendor].software.why_no_start(text, report):
            yield finding
    suspects: dict[str | None, dict[str, Finding]] = {}
    for row in (row for row in rows if row.causes):
        # A row that names no type leaves it to one that does.
        kind = row.torch_type or rows[0].torch_type
        if kind not in suspects:
            suspects[kind] = _suspects(machine, kind, text)
        # What a driver's fault can cause, so can the want of any such device, whatever the framework.
        causes = (*row.causes, "torch.no-such-device") if "vendor" in row.causes else row.causes
        yield from (suspects[kind][code] for code in causes if code in suspects[kind])
    if any("vendor" in row.causes for row in rows):
        found = checks.gather(checks.start_obstacles(_reports(machine, rows[0].torch_type), os.environ))
        yield from (f for f in found if f.severity != "info" and f.code != "doctor.check-failed")


def _reports(machine: MachineState, torch_type: str | None) -> list[DriverReport]:
    """Those with a working device of this type, and the empty ones of drivers that are still to answer."""
    reports = checks.working_reports(machine.snapshot.devices, machine.probes.reports)
    reports += [state.report for state in device_notes.unheard(machine)]
    return [report for report in reports if VENDORS[report.vendor].serves(torch_type)]


def _suspects(machine: MachineState, torch_type: str | None, text: str) -> dict[str, Finding]:
    """The worst finding of each code. Under "vendor" is the worst of a driver that left no device working."""
    states = [s for s in machine.vendors if s.vendor.serves(torch_type)]
    found = checks.gather(
        *(state.findings for state in states),
        # A pin of none has no finding, yet it is why the cell found no device.
        *(_of_the_mask(state) for state in states if state.devices),
        (finding for finding in machine.snapshot.findings if finding.code.startswith("xla.")),
        _frameworks(machine, torch_type),
        suspects([report for report in _reports(machine, torch_type) if report.working], text),
        distributed.forking(states),
    )
    by_code = {finding.code: finding for finding in reversed(checks.worst_first(found))}
    for state in states:
        if all(d.state == "unavailable" for d in state.devices if d.visible is not False):
            down = {None, *(d.id for d in state.devices if d.state == "unavailable")}
            faults = (f for f in state.report.findings if f.device in down and f.severity != "info")
            for fault in checks.worst_first(faults):
                by_code.setdefault("vendor", fault)
    return by_code


def _of_the_mask(state: VendorState) -> Iterator[Finding]:
    """Advice to set the variable would go behind the pin's back."""
    for finding in state.current.findings:
        if finding.code == "mask.hides-all" and state.pin is not None:
            message = f"A pin of none has hidden the {state.vendor.noun} from {this_kernel()}."
            finding = replace(
                finding, marked_message=message, advice=pin_first(accel("unpin"), "shows them", state)
            )
        yield finding


def _frameworks(machine: MachineState, torch_type: str | None) -> Iterator[Finding]:
    installed = read_installed()
    working = checks.working_reports(machine.snapshot.devices, machine.probes.reports)
    asked = [report for report in working if VENDORS[report.vendor].serves(torch_type)]
    yield from checks.without_imports(asked, installed, os.environ)
    # Versions are in files too, which need not wait for a slow driver.
    silent = [report for report in _reports(machine, torch_type) if not report.readings]
    yield from wheels.plugins_against_driver(silent, installed, os.environ)
    torch = installed.torch
    # An integrated GPU counts here, since the code has asked for it.
    is_served = torch and any(VENDORS[report.vendor].software.works_with(torch) for report in asked)
    if torch and asked and not is_served and torch_type not in installed.mismatched:
        yield wheels.unsuited(asked[0], torch, "warning")
    if is_served:
        yield from _not_imported(installed, torch_type)
    signs = [s for s in machine.vendors if s.vendor.serves(torch_type)]
    # A driver's library without a card, as in an image made for GPUs, is no sign of one.
    has_fault = any(not f.code.endswith(".no-card") for s in signs for f in s.report.findings)
    if not has_fault and not any(s.devices or s.vendor.name in machine.probes.late for s in signs):
        there = listed(VENDORS[report.vendor].noun for report in working) if working else "no accelerator"
        what = f"a device of the type {torch_type!r}" if torch_type else "an accelerator"
        there = there if torch_type and not machine.probes.late else "none"
        yield Finding(
            "torch.no-such-device",
            "error",
            f"This code asks for {what}, but this machine has {there}.",
            no_such_device(has_another=bool(working)),
        )


def _not_imported(installed: InstalledFrameworks, torch_type: str | None) -> Iterator[Finding]:
    for plugin in installed.plugins:
        is_usable = plugin.torch_type == torch_type and torch_type not in installed.mismatched
        if is_usable and plugin.module not in sys.modules:
            yield Finding(
                "torch.plugin-not-loaded",
                "error",
                f"torch has the device {torch_type!r} only once {plugin.distribution} has been imported.",
                Advice("Run this first:", python(f"import {plugin.module}")),
            )


def with_circumstances(failure: Failure, machine: MachineState) -> Failure:
    if failure.worker and failure.worker.may_be_elsewhere:
        return failure
    failed = lack_of_memory(failure.text, machine)
    if failed is None:
        return failure._replace(had_cause=_has_cause(failure.text, machine))
    if failure.worker or room.refused_with_room(failed, failure.text, machine, in_worker=False):
        return failure
    return failure._replace(room=room.reusable(failed, machine, failure.text))


def lack_of_memory(text: str, machine: MachineState) -> FailedAllocation | None:
    return errors.failed_allocation(text) or room.probable_lack(text, machine, was_refused=False)


def _has_cause(text: str, machine: MachineState) -> bool:
    vendor = errors.busy_vendor(text)
    if vendor and device_notes.is_one_taken(vendor, machine):
        return True
    return matching_finding(text, lambda: machine) is not None


def has_lost_its_cause(failure: Failure, machine: MachineState) -> bool:
    if machine.probes.late:
        return False
    if failure.had_cause:
        return not _has_cause(failure.text, machine)
    if failure.room is None or _is_still_full(failure, machine):
        return False
    row = errors.device_error(failure.text)
    failed = errors.failed_allocation(failure.text) or FailedAllocation(row and row.torch_type, None, None)
    now = room.reusable(failed, machine)
    return now is not None and now >= max(failure.room, failed.request or 0) + room.SLACK


def _is_still_full(failure: Failure, machine: MachineState) -> bool:
    return room.probable_lack(failure.text, machine, was_refused=False) is not None
