"""The one session of this process, which puts together what the features know of the machine."""

from __future__ import annotations

import atexit
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from accel_widget import interrupts, log
from accel_widget.frameworks import torch_xla
from accel_widget.frameworks.contract import Pool
from accel_widget.frameworks.torch_build import torch_build
from accel_widget.frameworks.torch_xla import XlaBuild
from accel_widget.holders.kernels import Kernel
from accel_widget.holders.others import OtherProcesses
from accel_widget.model import Finding, PinError, Snapshot
from accel_widget.pinning.active import ActivePins
from accel_widget.pinning.auto import until_it_fits
from accel_widget.pinning.best_device import Best, best_device
from accel_widget.pinning.pins import Pins
from accel_widget.pinning.reply import PinResult
from accel_widget.pinning.request import AutoRequest, parse
from accel_widget.pinning.store import Store, folders_for
from accel_widget.probe.launch import EarlyProbes
from accel_widget.probe.supervisor import ProbeResults, Supervisor
from accel_widget.runs.own import OwnRun
from accel_widget.session.attribution import Attribution
from accel_widget.session.meter import Meter
from accel_widget.session.settings import Settings
from accel_widget.session.software import FrameworkWatcher
from accel_widget.state import MachineState
from accel_widget.system import installation
from accel_widget.system.container import how_to_get_a_gpu
from accel_widget.system.processes import is_fork, launch_environment
from accel_widget.text.advice import Message
from accel_widget.text.host import current_host
from accel_widget.text.reply import Reply
from accel_widget.usage.record import UsageRecord
from accel_widget.usage.recorder import Recorder
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport

if TYPE_CHECKING:
    from accel_widget.cluster.watcher import ClusterWatcher
    from accel_widget.memory.release import Released
    from accel_widget.runs.catalogue import Listed


class Session:
    """It outlives `%unload_ext`, since the pins that it can undo do too."""

    simulated = False

    def __init__(self, at_fork: Mapping[str, str] | None) -> None:
        """A forked process may use what its parent could see, which the environment `at_fork` says."""
        # A generator, since asking for a vendor's variables imports its code, and they are seldom needed.
        launch = launch_environment(name for vendor in VENDORS.values() for name in vendor.variables)
        self.settings = Settings()
        self.recorder = Recorder(self.settings, self._hidden_devices)
        self.record = self.recorder.record
        self.run = OwnRun(self.record)
        self.recorder.journal = self.run.journal
        self.pins = Pins(
            ActivePins(os.environ, launch if at_fork is None else at_fork),
            Store(folders_for(launch), forked=at_fork is not None),
        )
        self.attribution = Attribution(self.pins.active, self.recorder)
        self.supervisor = Supervisor(self.settings, self.recorder, self.attribution.interpret)
        self.others = OtherProcesses(self.supervisor, self._claimants)
        self.pins.saved.present_name = self.others.notebooks.name
        self.frameworks = FrameworkWatcher(self.attribution)
        self.meter = Meter(self.recorder, self.supervisor, self.pins.active, self.attribution, self.settings)
        # Counts what this process has done that can change the cards: commands, clicks and cells.
        self.changes = 0
        self._cluster: ClusterWatcher | None = None

    @property
    def cluster(self) -> ClusterWatcher:
        """Most notebooks have no cluster, and never import this."""
        from accel_widget.cluster.watcher import ClusterWatcher

        self._cluster = self._cluster or ClusterWatcher(self.settings)
        return self._cluster

    def leave_cluster(self) -> None:
        if self._cluster is not None:
            self._cluster.stop()

    def record_of(self, run: str | None) -> tuple[UsageRecord, Listed | None]:
        """The whole record of a run, and that run unless it is this one. Raises MistakeError."""
        from accel_widget.runs import catalogue

        if run is not None and (path := catalogue.find(run, self.run)) != self.run.outbox.path:
            listed = catalogue.load_or_explain(path)
            return listed.run.record, listed
        self.meter.settle()
        return catalogue.own_record(self.run, self.record), None

    def _claimants(self) -> Iterator[Kernel]:
        for record in self.pins.store.others():
            if record.launcher and record.launcher.has_kernel():
                yield Kernel(record.launcher.connection_file, (record.launcher.pid,))

    def _hidden_devices(self) -> list[str]:
        states = self.pins.active.states(self.supervisor.reports)
        return [device.id for state in states for device in state.devices if device.visible is False]

    def adopt(self, probes: EarlyProbes) -> None:
        """Take over the probes that were started early, and begin to watch their vendors' runtimes."""
        self.supervisor.adopt(probes)
        with log.suppress(Exception):  # The first command meets the same fault, and reports it.
            self.pins.active.watch_runtimes(self.supervisor.vendors)

    def refresh(
        self, *, wait_for_hung_driver: bool = False, wait_for_start: bool = True, within: float | None = None
    ) -> MachineState:
        """Ask the drivers, the runtimes and the frameworks anew. `Supervisor.read` explains the options."""
        with self.meter.waiting():
            probes = self.supervisor.read(
                wait_for_hung_driver=wait_for_hung_driver, wait_for_start=wait_for_start, within=within
            )
        self.pins.store.put_away_ended()
        self.update_software(probes.reports)
        return self._describe(probes, self.others.named(probes.reports))

    def last_state(self, probes: ProbeResults | None = None) -> MachineState:
        """Take in what the probes last read, without waiting. Safe in the reader thread."""
        probes = probes or self.supervisor.latest()
        self.pins.active.remember(probes.reports)
        return self._describe(probes, self.others.notebooks.with_present_names(probes.reports))

    @interrupts.held
    def update_software(self, reports: Sequence[DriverReport]) -> None:
        """Ask the runtimes and the frameworks anew, as after a pin."""
        states = list(self.pins.active.update(reports).values())
        self.frameworks.update_findings(states)
        self.frameworks.update_figures(states, self.supervisor.vendors)
        self.changes += 1

    def _describe(self, probes: ProbeResults, reports: Sequence[DriverReport]) -> MachineState:
        frameworks, busy = self.frameworks, self.supervisor.busy
        probes = probes._replace(reports=tuple(frameworks.completed(r, busy=busy) for r in reports))
        return describe_machine(
            self.pins, probes, frameworks.pools(busy=busy), frameworks.xla, frameworks.findings
        )

    def pin(self, devices: object, **options: Any) -> PinResult:
        """The options are those of `parse`."""
        request = parse(devices, **options)
        if request.auto:
            installation.require_unchanged(PinError)  # No wait would help.
        result = until_it_fits(
            lambda: self.pins.pin(
                request, self.others.named(self.supervisor.read(wait_for_hung_driver=True).reports)
            ),
            request.auto or AutoRequest(),
            self.settings.interval,
            self._forgotten_holders,
        )
        self.update_software(self.supervisor.reports)
        self._leave_a_script_alone()
        return result._replace(reply=Reply(result.reply.lines, result.reply.warnings + request.warnings))

    def _forgotten_holders(self) -> tuple[Message, ...]:
        reports = self.supervisor.reports
        allocated = [d.id for state in self.pins.active.states(reports) for d in state.devices if d.allocated]
        return self.others.advice(reports, allocated)

    def release_memory(self, shell: Any, machine: MachineState, *, outputs: bool) -> Released:
        from accel_widget.memory.release import release

        devices = machine.snapshot.devices
        in_sight = [device.id for device in devices if device.visible is not False]
        advice = self.others.advice(machine.probes.reports, in_sight)
        return release(shell, devices, outputs=outputs, about_others=advice)

    def unpin(self, *, on_restart: bool = False) -> Reply:
        reports = self.supervisor.read().reports
        reply = self.pins.unpin(reports, on_restart=on_restart)
        self.update_software(reports)
        self._leave_a_script_alone()
        return reply

    def best_device(self) -> Best:
        torch = torch_build()
        if torch is None:
            return Best("cpu")
        machine = self.refresh(wait_for_hung_driver=True)
        self._leave_a_script_alone()
        return best_device(machine, torch, os.environ)

    def _leave_a_script_alone(self) -> None:
        """A script chooses its device once, and then often forks. Python warns of a fork beside a thread."""
        if current_host() == "python":
            self.supervisor.pause_if_unused()

    def abandon(self) -> None:
        self.supervisor.abandon()
        self.pins.store.abandon()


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
    _at_fork[os.getpid()] = dict(os.environ)
    for inherited in _sessions.values():
        inherited.abandon()


@atexit.register
def _at_exit() -> None:
    if own := _sessions.get(os.getpid()):
        own.run.close(is_final=True)
        own.leave_cluster()
        own.supervisor.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def describe_machine(
    pins: Pins,
    probes: ProbeResults,
    pools: Mapping[str, Pool],
    xla: XlaBuild | None = None,
    software_findings: Sequence[Finding] = (),
    *,
    simulated: bool = False,
) -> MachineState:
    """Safe in the reader thread."""
    states = tuple(pins.active.states(probes.reports))
    devices = tuple(device for state in states for device in state.devices)
    visible = (
        Counter(s.vendor.platform or "" for s in states for d in s.devices if d.visible is not False)
        if xla
        else {}
    )
    in_xla = torch_xla.read(pins.active.environ, xla, visible)
    findings = [finding for state in states for finding in state.findings]
    findings += [*list(pins.saved.unrestored.values()), *in_xla.findings, *software_findings]
    if not (devices or probes.late or probes.unheard or simulated):
        findings = _on_this_platform(findings)
    host = probes.host
    return MachineState(
        Snapshot(host.name, probes.time, simulated, host.memory, devices, tuple(dict.fromkeys(findings))),
        probes,
        states,
        pools,
        in_xla.device_type,
        pins.saved.others_claims(devices) if devices else {},
        {s.vendor.name: pins.saved.after_restart(s) for s in states if pins.saved.waits_for_restart(s)},
    )


def _on_this_platform(findings: list[Finding]) -> list[Finding]:
    """Where one has only to ask for a GPU, say how. That replaces the advice to choose another machine."""
    if any(finding.severity != "info" for finding in findings) or not (fix := how_to_get_a_gpu()):
        return findings
    others = [finding for finding in findings if not finding.code.endswith(".no-card")]
    return [*others, Finding("platform.no-accelerator", "info", "This session has no accelerator.", fix)]
