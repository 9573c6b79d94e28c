"""The one place where the visibility variables are written."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, MutableMapping, Sequence

from accel_widget import log
from accel_widget.model import PinError
from accel_widget.vendors import VENDORS
from accel_widget.vendors.pinning import Mask
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.vendor import Vendor


def mask_of(vendor: Vendor, environ: Mapping[str, str | None]) -> Mask:
    return {name: environ.get(name) for name in vendor.variables}


def without_borrowed(variables: Mask, vendor: Vendor, reports: Sequence[DriverReport]) -> Mask:
    """Leave out what belongs to another vendor that is present."""
    others = [VENDORS[r.vendor] for r in reports if r.vendor != vendor.name and r.readings]
    theirs = {name for other in others for name in other.variables}.intersection(vendor.borrowed_variables)
    return {name: value for name, value in variables.items() if name not in theirs}


class Variables:
    """A vendor may read another's variable where its own is unset. So that a pin of the other leaves its
    devices as they were, its own is then set too: a side effect of the pin.
    """

    def __init__(self, environ: MutableMapping[str, str]) -> None:
        self.environ = environ
        # For each side effect: its value before, and ours.
        self._side_effects: dict[str, tuple[str | None, str | None]] = {}

    def read(self, names: Iterable[str]) -> Mask:
        return {name: self.environ.get(name) for name in names}

    def write(self, mask: Mask) -> None:
        for name, value in mask.items():
            if value is None:
                self.environ.pop(name, None)
            else:
                self.environ[name] = value

    def before_side_effects(self) -> Mask:
        """The earlier values of those variables, but for those that the user has set since."""
        return {
            name: old for name, (old, ours) in self._side_effects.items() if self.environ.get(name) == ours
        }

    def undo_side_effects(self) -> None:
        self.write(self.before_side_effects())
        self._side_effects = {}

    def keep_other_vendors(
        self, reports: Sequence[DriverReport], pinned: Collection[str], unpinned: Mask
    ) -> Mask:
        """`unpinned` holds what the pins' variables were before them. Returns what was written."""
        for report in reports:
            vendor = VENDORS[report.vendor]
            if vendor.name in pinned or not set(vendor.borrowed_variables) & set(unpinned):
                continue
            now = mask_of(vendor, self.environ)
            before = mask_of(vendor, {**now, **unpinned})
            visible = vendor.pinning.visibility(before, report).visible
            if visible is None or visible == vendor.pinning.visibility(now, report).visible:
                continue
            by_id = {device.id: device for device in report.devices}
            with log.suppress(PinError):  # The cards then show what the vendor is left with.
                plan = vendor.pinning.plan([by_id[id_] for id_ in visible], (before, before), report)
                own = without_borrowed(plan.variables, vendor, reports)
                self._side_effects |= {name: (now[name], value) for name, value in own.items()}
                self.write(own)
        return {name: ours for name, (_, ours) in self._side_effects.items()}
