"""The one session of this process."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from accel_widget import installation
from accel_widget.model import PinError
from accel_widget.probe.supervisor import Supervisor, Survey
from accel_widget.session.choices import Choices
from accel_widget.session.hooks import Hooks
from accel_widget.session.identity import is_fork
from accel_widget.session.launch import launch_environment
from accel_widget.session.machine import Status, status
from accel_widget.session.observed import Observed, Observer, not_in_torch
from accel_widget.session.pins import Outcome, Pins
from accel_widget.session.reply import Reply
from accel_widget.session.settings import Accel
from accel_widget.session.spelling import SpellingError, spell, words
from accel_widget.session.store import Store, folder_for
from accel_widget.vendors import VENDORS
from accel_widget.vendors.contract import Report

_GLANCE = 1.0


class Session:
    """It outlives `%unload_ext`, since the pins that it can undo do too."""

    simulated = False

    def __init__(self, at_fork: Mapping[str, str] | None) -> None:
        """A forked process may use what its parent could see, which the environment `at_fork` says."""
        launch = launch_environment()
        self.settings = Accel()
        self.supervisor = Supervisor(self.settings)
        self.pins = Pins(os.environ, launch if at_fork is None else at_fork)
        self.choices = Choices(self.pins, Store(folder_for(launch), forked=at_fork is not None))
        self.observer = Observer()
        self.reports: tuple[Report, ...] = ()
        self.watched: list[str] = []
        self.hooks = Hooks(self)

    def survey(
        self,
        *,
        patient: bool = False,
        wait_for_start: bool = True,
        within: float | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> Survey:
        survey = self.supervisor.survey(
            patient=patient, wait_for_start=wait_for_start, within=within, meanwhile=meanwhile
        )
        self.reports, self.watched = survey.reports, [report.vendor for report in survey.reports]
        self.pins.look(self.watched)
        self.observe()
        return survey

    def latest(self) -> Survey:
        survey = self.supervisor.latest()
        self.reports = survey.reports
        return survey

    def observed(self, survey: Survey) -> Observed:
        return self.observer.current(busy=self.supervisor.busy)

    def observe(self) -> None:
        self.pins.not_in_torch = not_in_torch(self.reports)
        standings = self.pins.standings(self.reports)
        self.observer.read_installation(standings)
        self.observer.ask_frameworks(standings)

    def status(self, *, patient: bool = False, meanwhile: Callable[[], object] | None = None) -> Status:
        return status(self, self.survey(patient=patient, meanwhile=meanwhile))

    def glance(self) -> Status:
        """For the note under a cell that has failed, which must not wait long for a driver."""
        return status(self, self.survey(within=_GLANCE))

    def pin(self, devices: object, *, force: bool = False, on_restart: bool = False, **auto: Any) -> Outcome:
        """`auto` takes the arguments of `request.request`."""
        from accel_widget.session import request
        from accel_widget.session.waiting import until_it_fits

        asked, wanted = words(spell(devices)), request.request(**auto)
        vendor, _, keyword = asked[0].lower().rpartition(":")
        if keyword != "auto" or len(asked) > 1:
            if wanted != request.Request():
                raise SpellingError("A count, free memory, a wait and the CPU go only with auto.")
            reports = self.survey(patient=True).reports
            self.choices.store.tidy()
            outcome = self.choices.pin(asked, reports, force=force, on_restart=on_restart)
        elif force:
            raise SpellingError("auto stays inside the allocation. To go outside it, name the devices.")
        else:
            installation.require_unchanged(PinError)  # No wait would help.
            outcome = until_it_fits(
                lambda: self.choices.pin_free(
                    vendor or None, wanted, self.survey(patient=True).reports, on_restart=on_restart
                ),
                wanted,
                self.settings.interval,
            )
            warnings = (*outcome.reply.warnings, *request.missing_unit(auto.get("min_free")))
            outcome = replace(outcome, reply=replace(outcome.reply, warnings=warnings))
        self.observe()
        return outcome

    def unpin(self, *, on_restart: bool = False) -> Reply:
        reply = self.choices.unpin(self.survey().reports, on_restart=on_restart)
        self.observe()
        return reply

    def abandon(self) -> None:
        self.hooks.abandoned = True
        self.supervisor.abandon()
        self.choices.store.abandon()


# By PID. A forked process keeps those of its ancestors, since their finalizers are not its to run.
_sessions: dict[int, Session] = {}
_at_fork: dict[int, Mapping[str, str]] = {}


def session() -> Session:
    """This process's own. A forked child starts afresh."""
    pid = os.getpid()
    if pid not in _sessions:
        # A fork from C, or one before this module was imported, has run no hook of ours.
        at_fork = _at_fork.get(pid, dict(os.environ) if _sessions or is_fork() else None)
        _sessions.setdefault(pid, Session(at_fork))
    return _sessions[pid]


def _after_fork() -> None:
    names = [name for vendor in VENDORS.values() for name in vendor.variables]
    _at_fork[os.getpid()] = {name: os.environ[name] for name in names if name in os.environ}
    for inherited in _sessions.values():
        inherited.abandon()


@atexit.register
def _at_exit() -> None:
    if own := _sessions.get(os.getpid()):
        own.supervisor.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
