"""What the user's Jupyter servers say of their kernels. A kernel knows only its name at launch."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from accel_widget import log
from accel_widget.holders.kernels import Kernel, Server, kernels_behind, server_of
from accel_widget.model import Device, Holder, changed
from accel_widget.text.host import has_visitors
from accel_widget.vendors.readings import DriverReport

if TYPE_CHECKING:
    from accel_widget.holders.server import KernelStatus

# In seconds. The longer is for a stop: a kernel that is signalled behind its server's back is restarted.
_DEADLINE, _PATIENT_DEADLINE = 1.0, 4.0
# A server that hangs would otherwise cost every command its deadline.
_RETRY_SECONDS = 30.0


class Notebooks:
    """The names are replaced whole, since the reader thread reads them without a lock."""

    def __init__(self) -> None:
        # By the kernel's connection file. A name is kept while its server does not answer.
        self._names: Mapping[str, str] = {}
        # By PID and start.
        self._holder_names: Mapping[tuple[int, float | None], str] = {}
        self._failed_at: dict[Server, float] = {}

    def name(self, connection_file: str) -> str | None:
        return self._names.get(connection_file)

    def update(
        self, holders: Sequence[Holder], further: Iterable[Kernel], *, patient: bool = False
    ) -> dict[int, KernelStatus]:
        """Ask about the kernels behind these holders, and the `further` ones. Returns the holders', by PID.

        `patient` waits longer, and also asks a server that has just failed.
        """
        kernel_of = kernels_behind([holder.pid for holder in holders])
        behind = {holder: kernel_of[holder.pid] for holder in holders if holder.pid in kernel_of}
        by_server: dict[Server, list[Kernel]] = {}
        for kernel in {*behind.values(), *further}:
            if server := server_of(kernel):
                by_server.setdefault(server, []).append(kernel)
        statuses: dict[Kernel, KernelStatus] = {}
        for server, kernels in by_server.items():
            statuses |= self._ask(server, kernels, patient)
        names = {k.connection_file: status.notebook for k, status in statuses.items() if status.notebook}
        self._names = {**self._names, **names}
        self._holder_names = {
            (holder.pid, holder.started): name
            for holder, kernel in behind.items()
            if holder.notebook and (name := self.name(kernel.connection_file))
        }
        return {holder.pid: statuses[kernel] for holder, kernel in behind.items() if kernel in statuses}

    def _ask(self, server: Server, kernels: Sequence[Kernel], patient: bool) -> dict[Kernel, KernelStatus]:
        from accel_widget.holders.server import ServerError, kernels_of  # It loads OpenSSL.

        failed_at = self._failed_at.get(server)
        if not patient and failed_at is not None and time.monotonic() - failed_at < _RETRY_SECONDS:
            return {}
        seconds = _PATIENT_DEADLINE if patient else _DEADLINE
        try:
            found = kernels_of(server, wanted={kernel.id for kernel in kernels}, seconds=seconds)
        except ServerError:
            log.swallowed()
            self._failed_at[server] = time.monotonic()
            return {}
        self._failed_at.pop(server, None)
        return {kernel: found[kernel.id] for kernel in kernels if kernel.id in found}

    def renamed(self, holder: Holder) -> Holder:
        """With its notebook's present name. Visitors do not see which script it runs."""
        if has_visitors():
            holder = changed(holder, script=None)
        name = self._holder_names.get((holder.pid, holder.started))
        return changed(holder, notebook=name) if name else holder

    def with_present_names(self, reports: Sequence[DriverReport]) -> tuple[DriverReport, ...]:
        def device(old: Device) -> Device:
            return changed(old, holders=old.holders and tuple(map(self.renamed, old.holders)))

        if not self._holder_names and not has_visitors():
            return tuple(reports)
        return tuple(
            changed(report, readings=tuple(changed(r, device=device(r.device)) for r in report.readings))
            for report in reports
        )
