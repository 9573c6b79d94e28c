"""libtpu's variables. It is closed source, so the rules are those of its callers: JAX, torch-xla and Ray.

A list says which chips a process takes, and the bounds give the shape of the grid that they must form.
"""

from __future__ import annotations

import ctypes
import math
import os
import re
import sys
from collections.abc import Mapping, Sequence

from accel_widget import log
from accel_widget.frameworks import torch_tpu, torch_xla
from accel_widget.frameworks.jax import started_backends
from accel_widget.model import Device, Finding, PinError
from accel_widget.system import descriptors
from accel_widget.text.advice import Advice, accel
from accel_widget.text.host import this_kernel, this_notebook
from accel_widget.text.outside import quoted
from accel_widget.vendors.pinning import Mask, Pinning, PinPlan, RuntimeStatus, Visibility
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.tpu import CHIP_BOUNDS, CHIPS, OLD_CHIPS, PATHS, PROCESS_BOUNDS, VARIABLES, sysfs
from accel_widget.wording import listed

_SHAPES = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1"}
_FIX = Advice("Correct it where it is set, or let a pin write these variables:", accel("pin", "auto"))
_HALF_A_HOST = "Four chips of eight are known to work only beside a process on the other four."
_LEAVES_JOB = (
    f"{this_kernel().capitalize()} was set up as one process of a larger job, which the pin takes it out of."
)
_ONE_PROCESS = "torch_xla.launch and xmp.spawn start just one process under this pin."
# TorchTPU writes both lists anew for each rank, unless the old spelling names one chip. Measured with 0.2.0.
_RANKS_SHARE = f"Ranks launched from {this_notebook()} inherit {OLD_CHIPS}, so all would ask for this chip."
_RANKS_ESCAPE = (
    "TorchTPU uses the first of these chips. Ranks that it launches choose by LOCAL_RANK, not by the pin."
)


class _MaskError(Exception):
    def __init__(self, message: str, code: str = "mask.invalid") -> None:
        self.finding = Finding(code, "warning", message, _FIX)


class TpuPinning(Pinning):
    runtime_name = "The XLA runtime"
    keeps_order = False

    def visibility(self, mask: Mask, report: DriverReport) -> Visibility:
        allowed = None
        try:
            named = self._named(mask, report)
            reachable = tuple(r.device.id for r in report.readings if r.extra["reachable"])
            allowed = reachable if named is None else named
            _check_bounds(mask, len(allowed), exact=named is not None)
        except _MaskError as error:
            log.swallowed()
            return Visibility(allowed, None, findings=(error.finding,))
        if uses_torch_tpu(report):
            hints = dict.fromkeys(allowed[1:], "Taken with the first chip, which alone TorchTPU uses")
            return Visibility(allowed, allowed, hints=hints)
        widths = _widths(report)
        hints = {id_: f"and xla:{2 * place + 1}" for place, id_ in enumerate(allowed) if widths[id_] == 2}
        return Visibility(allowed, allowed, hints=hints)

    def _named(self, mask: Mask, report: DriverReport) -> tuple[str, ...] | None:
        """The chips that the lists name, or None without a list. libtpu 0.0.21 says that the paths win."""
        if (paths := mask.get(PATHS)) is not None:
            found = self.identify(paths.split(","), report)
            if found is None:
                raise _MaskError(
                    f"{PATHS}={quoted(paths)} is not a list of the nodes of this machine's chips."
                )
            return found
        given = [name for name in (CHIPS, OLD_CHIPS) if mask.get(name) is not None]
        lists = {_numbered(name, mask[name] or "", report) for name in given}
        if len(lists) > 1:
            both = f"{CHIPS}={quoted(mask[CHIPS])} and its old spelling {OLD_CHIPS}={quoted(mask[OLD_CHIPS])}"
            raise _MaskError(f"{both} name different chips.", "mask.contradiction")
        return next(iter(lists), None)

    def plan(self, chosen: Sequence[Device], inherited: Sequence[Mask], report: DriverReport) -> PinPlan:
        if not chosen:
            raise PinError(
                "No setting is known to hide every TPU chip. To leave them free, set PJRT_DEVICE=CPU for "
                "torch-xla or JAX_PLATFORMS=cpu for JAX."
            )
        ids = tuple(device.id for device in chosen)
        indices = tuple(device.index for device in chosen)
        unmasked: Mask = dict.fromkeys(VARIABLES)
        is_all = ids == self.visibility(unmasked, report).visible
        if is_all or indices not in _parts(report):
            # The host's own bounds describe its place in a pod, and whoever launched us may know more shapes.
            for mask in (*reversed(inherited), unmasked) if is_all else inherited[:1]:
                if self.visibility(mask, report).visible == ids:
                    return PinPlan({**unmasked, **mask})
            raise PinError(_refusal(chosen, report))
        variables = {
            CHIPS: ",".join(map(str, indices)),
            **dict.fromkeys(CHIP_BOUNDS, _SHAPES[len(indices)]),
            **dict.fromkeys(PROCESS_BOUNDS, "1,1,1"),
            OLD_CHIPS: None,
            PATHS: None,
        }
        warnings = [_HALF_A_HOST] if len(indices) == 4 else []
        if any((grid_size(mask.get(name)) or 1) > 1 for mask in inherited for name in PROCESS_BOUNDS):
            warnings.append(_LEAVES_JOB)
        if not uses_torch_tpu(report):
            return PinPlan(variables, (_ONE_PROCESS,), tuple(warnings))
        if len(indices) > 1:
            return PinPlan(variables, warnings=(*warnings, _RANKS_ESCAPE))
        return PinPlan({**variables, OLD_CHIPS: variables[CHIPS]}, (_RANKS_SHARE,), tuple(warnings))

    def smallest_pin(self, chosen: Sequence[Device], report: DriverReport) -> Sequence[Device]:
        indices = {device.index for device in chosen}
        part = next((part for part in _parts(report) if indices <= set(part)), None)
        return [device for device in report.devices if part is None or device.index in part]

    def torch_names(self, visible: Sequence[str], mask: Mask, report: DriverReport) -> Mapping[str, str]:
        """A chip with two XLA devices goes by the first of them."""
        if uses_torch_tpu(report):
            return dict.fromkeys(visible[:1], torch_tpu.TYPE)
        widths = _widths(report)
        return {id_: f"xla:{at * width}" for at, id_ in enumerate(visible) if (width := widths.get(id_))}

    def runtime(self) -> RuntimeStatus:
        """Seen without importing or starting torch-xla, TorchTPU or JAX."""
        if opened := descriptors.own_nodes(sysfs.NODES):
            known = {node for chip in sysfs.chips() for node in chip.nodes}
            if nodes := tuple(node for node in opened if node in known):
                return RuntimeStatus("started", nodes)
        platforms = torch_xla.started_platforms() | set(started_backends())
        if "tpu" in platforms or ("libtpu.sdk" in sys.modules and not platforms) or torch_tpu.has_started():
            return RuntimeStatus("started")
        has_tried = torch_xla.has_tried_to_start() or torch_tpu.has_just_failed_to_start()
        # torch-xla and JAX load libtpu only as they start. With no chip open, that failed for good.
        if platforms or has_tried or (not torch_tpu.is_imported() and _libtpu_is_loaded()):
            # Another framework may still take the chips.
            return RuntimeStatus("started", (), settled=False)
        return RuntimeStatus("absent")


def uses_torch_tpu(report: DriverReport) -> bool:
    return any(reading.extra.get("torch_type") == torch_tpu.TYPE for reading in report.readings)


def _numbered(name: str, value: str, report: DriverReport) -> tuple[str, ...]:
    if not value.strip():
        raise _MaskError(f"{name} is empty, and it is not known whether libtpu then takes no chip or all.")
    readings = {str(reading.device.index): reading for reading in report.readings}
    entries = [entry.strip() for entry in value.split(",")]
    for entry in entries:
        if entry not in readings:
            raise _MaskError(
                f"{name}={quoted(value)} names {quoted(entry)}, which is not a chip of this machine."
            )
    for place, entry in enumerate(entries):
        if entry in entries[:place]:
            raise _MaskError(f"{name}={quoted(value)} names {quoted(entry)} twice.")
    is_all = len(entries) == len(readings) and all(r.extra["reachable"] for r in report.readings)
    for entry in () if is_all else entries:
        if not readings[entry].extra["numbered"]:
            raise _MaskError(
                f"Which chip {quoted(entry)} is in {name} cannot be told: nodes are missing or out of order."
            )
    return tuple(reading.device.id for number, reading in readings.items() if number in entries)


def _check_bounds(mask: Mask, count: int, exact: bool) -> None:
    """Without a list, bounds that are too small leave open which of the chips are taken."""
    name = next((name for name in CHIP_BOUNDS if mask.get(name)), None)
    if name is None:
        return
    size = grid_size(mask[name])
    if size is None:
        raise _MaskError(f"{name}={quoted(mask[name])} is not a shape such as 2,2,1.")
    if size < count or (exact and size != count):
        message = (
            f"{name}={quoted(mask[name])} is a grid of {size}, but the number of visible chips is {count}."
        )
        raise _MaskError(message, "mask.contradiction")


def grid_size(bounds: str | None) -> int | None:
    # On 7x, a fourth number counts the devices within a chip.
    match = re.fullmatch(r"([0-9]{1,4}),([0-9]{1,4}),([0-9]{1,4})(?:,[12])?", (bounds or "").replace(" ", ""))
    return math.prod(map(int, match.groups())) if match else None


def _parts(report: DriverReport) -> list[tuple[int, ...]]:
    """The parts of this host that form a grid: neighbours, starting at a multiple of their number."""
    readings = report.readings
    if any(reading.extra["xla_devices"] is None for reading in readings):
        return []
    sizes = {4: (1, 2), 8: (1, 2, 4)}.get(len(readings), (1,))
    return [
        tuple(range(start, start + size))
        for size in sizes
        for start in range(0, len(readings), size)
        # JAX's multi-process tests note that half of a v5e host fails.
        if not (size == 4 and readings[start].device.model == "v5e")
        and all(reading.extra["numbered"] for reading in readings[start : start + size])
    ]


def _refusal(chosen: Sequence[Device], report: DriverReport) -> str:
    names = listed(device.id for device in chosen)
    if not all(report.readings[device.index].extra["numbered"] for device in chosen):
        why = (
            f"libtpu's numbers for {names} cannot be told, because nodes in /dev are missing or out of order."
        )
    else:
        why = f"libtpu is not known to run on {names} alone: a process's chips must form a grid."
    parts = [",".join(map(str, part)) for part in _parts(report)]
    return f"{why} You can pin: {'; '.join([*parts, 'all'])}."


def _widths(report: DriverReport) -> dict[str, int | None]:
    return {reading.device.id: reading.extra["xla_devices"] for reading in report.readings}


def _libtpu_is_loaded() -> bool:
    paths = {os.environ.get(name) for name in ("TPU_LIBRARY_PATH", "PTXLA_TPU_LIBRARY_PATH")}
    for path in filter(None, paths if sys.platform == "linux" else ()):
        with log.suppress(OSError):
            return bool(ctypes.CDLL(path, mode=os.RTLD_NOLOAD))
    return False


PINNING = TpuPinning
