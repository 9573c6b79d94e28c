"""The errors that files alone show. They are part of every snapshot, so they must cost next to nothing.

That is why their records are named tuples: a dataclass takes up to a millisecond to define.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from accel_widget import log
from accel_widget.model import Device, Finding
from accel_widget.software.packages import module_spec
from accel_widget.vendors.contract import Report


def findings(
    devices: Sequence[Device], reports: Sequence[Report], environ: Mapping[str, str]
) -> tuple[Finding, ...]:
    if not devices:
        return ()
    with log.suppress(Exception):  # The doctor itself reports a check that fails.
        if "LOCAL_RANK" not in environ and not any(map(module_spec, ("torch", "jax"))):
            return ()
        from accel_widget.doctor.checks import from_files
        from accel_widget.doctor.hardware import hardware
        from accel_widget.doctor.installed import read_installed

        found = from_files(hardware(devices, reports), read_installed(), environ)
        return tuple(finding for finding in found if finding.severity == "error")
    return ()
