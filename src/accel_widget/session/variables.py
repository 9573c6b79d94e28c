"""The one place where the visibility variables are written."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, MutableMapping, Sequence

from accel_widget import log
from accel_widget.model import PinError
from accel_widget.vendors import VENDORS
from accel_widget.vendors.contract import Mask, Report, Vendor


def mask_of(vendor: Vendor, environ: Mapping[str, str | None]) -> Mask:
    return {name: environ.get(name) for name in vendor.variables}


def without_borrowed(variables: Mask, vendor: Vendor, reports: Sequence[Report]) -> Mask:
    """Leave out what belongs to another vendor that is present."""
    others = [VENDORS[r.vendor] for r in reports if r.vendor != vendor.name and r.readings]
    theirs = {name for other in others for name in other.variables}.intersection(vendor.borrowed_variables)
    return {name: value for name, value in variables.items() if name not in theirs}


class Variables:
    """HIP reads CUDA's variable where it has none of its own. A shield keeps such a vendor's devices as they
    were while another vendor is pinned.
    """

    def __init__(self, environ: MutableMapping[str, str]) -> None:
        self.environ = environ
        # For each variable of a shield: its value before, and ours.
        self._shields: dict[str, tuple[str | None, str | None]] = {}

    def read(self, names: Iterable[str]) -> Mask:
        return {name: self.environ.get(name) for name in names}

    def write(self, mask: Mask) -> None:
        for name, value in mask.items():
            if value is None:
                self.environ.pop(name, None)
            else:
                self.environ[name] = value

    def unshielded(self) -> Mask:
        """The earlier values of the shields' variables, but for those that the user has set since."""
        return {name: old for name, (old, ours) in self._shields.items() if self.environ.get(name) == ours}

    def lower_shields(self) -> None:
        self.write(self.unshielded())
        self._shields = {}

    def raise_shields(self, reports: Sequence[Report], pinned: Collection[str], unpinned: Mask) -> Mask:
        """`unpinned` holds what the pins' variables were before them. Returns what was written."""
        for report in reports:
            vendor = VENDORS[report.vendor]
            if vendor.name in pinned or not set(vendor.borrowed_variables) & set(unpinned):
                continue
            now = mask_of(vendor, self.environ)
            before = mask_of(vendor, {**now, **unpinned})
            visible = vendor.visibility(before, report).visible
            if visible is None or visible == vendor.visibility(now, report).visible:
                continue
            by_id = {device.id: device for device in report.devices}
            with log.suppress(PinError):  # The cards then show what the vendor is left with.
                plan = vendor.plan([by_id[id_] for id_ in visible], (before, before), report)
                shield = without_borrowed(plan.variables, vendor, reports)
                self._shields |= {name: (now[name], value) for name, value in shield.items()}
                self.write(shield)
        return {name: ours for name, (_, ours) in self._shields.items()}
