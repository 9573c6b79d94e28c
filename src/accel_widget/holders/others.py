"""The other processes on this machine's devices, as one session knows them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from accel_widget import log
from accel_widget.holders.kernels import Kernel
from accel_widget.holders.notebooks import Notebooks
from accel_widget.probe.supervisor import Supervisor
from accel_widget.text.advice import Message
from accel_widget.vendors.readings import DriverReport

if TYPE_CHECKING:
    from accel_widget.holders.survey import Survey, Watcher


class OtherProcesses:
    """All but the notebooks' names is imported on first use, since `%accel info` does without it."""

    def __init__(self, supervisor: Supervisor, claimants: Callable[[], Iterable[Kernel]]) -> None:
        """`claimants` gives the user's other kernels that have pinned a device."""
        self._supervisor, self._claimants = supervisor, claimants
        self.notebooks = Notebooks()
        self._survey: Survey | None = None
        self._watcher: Watcher | None = None

    @property
    def survey(self) -> Survey:
        from accel_widget.holders.survey import Survey

        self._survey = self._survey or Survey(self.notebooks, self._claimants)
        return self._survey

    @property
    def watcher(self) -> Watcher:
        """One for all widgets."""
        from accel_widget.holders.survey import Watcher

        self._watcher = self._watcher or Watcher(self.survey)
        return self._watcher

    def named(self, reports: Sequence[DriverReport]) -> tuple[DriverReport, ...]:
        """With each notebook's present name, which its server is asked for. Claims then have it too."""
        with log.suppress(Exception):  # The names at launch will do.
            holders = (h for report in reports for device in report.devices for h in device.holders or ())
            self.notebooks.update([h for h in holders if h.notebook and not h.own], self._claimants())
        return self.notebooks.with_present_names(reports)

    def advice(self, reports: Sequence[DriverReport], devices: Collection[str]) -> tuple[Message, ...]:
        """About the user's forgotten processes on these devices."""
        busy = [d.id for report in reports for d in report.devices if d.id in devices and d.state != "free"]
        with log.suppress(Exception):  # The reply that it would add to must still be given.
            if busy:
                from accel_widget.holders.process_info import forgotten_holders

                return tuple(forgotten_holders(self.survey.watch(reports), busy))
        return ()

    def read_drivers(self) -> Sequence[DriverReport]:
        return self._supervisor.read(wait_for_hung_driver=True).reports
