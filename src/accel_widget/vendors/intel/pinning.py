"""Writes a pin as Ray does: the mask has the devices' own numbers, and the selector counts them from 0."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence

from accel_widget import log
from accel_widget.frameworks.torch_build import torch_build
from accel_widget.model import Device, PinError
from accel_widget.system import packages
from accel_widget.text.host import the_kernel
from accel_widget.vendors.intel import MASK, NOSET, SELECTOR, layout, sysfs
from accel_widget.vendors.intel.layout import Unit
from accel_widget.vendors.intel.visibility import exposure
from accel_widget.vendors.pinning import Mask, Pinning, PinPlan, RuntimeStatus, Visibility
from accel_widget.vendors.readings import DriverReport
from accel_widget.wording import listed

# An empty mask means every device. Not -1, which makes torch start the runtime in order to count.
_NO_SUCH_DEVICE = "9999"
# From this torch on, any ONEAPI_DEVICE_SELECTOR makes torch.xpu's load, temperature and power raise.
# Source: _parse_visible_devices in torch/xpu/__init__.py.
_SELECTOR_REJECTED_FROM = (2, 16)
# The driver reads the mask as it is loaded. SYCL loads its adapter as it reads the selector.
_STARTED = re.compile(rb"/lib(?:ze_intel_gpu|ur_adapter_level_zero|pi_level_zero)\w*\.so")
# Under a selector that leaves Level Zero out, SYCL settles on it and loads no adapter (measured, 2026.2).
_LOADED = re.compile(rb"/lib(?:sycl|ze_loader)[\w-]*\.so")


class IntelPinning(Pinning):
    """It gives no identities: asking SYCL for its devices could be what starts it."""

    runtime_name = "The Intel GPU runtime"

    def visibility(self, mask: Mask, report: DriverReport) -> Visibility:
        found = exposure(mask, report)
        if found.units is None:
            return Visibility(None, () if found.fails else None, findings=found.findings)
        each = [id_ for unit in found.units for id_ in unit.ids]
        ids = tuple(dict.fromkeys(each))
        if found.fails:
            return Visibility(ids, (), findings=found.findings)
        # Where the runtime's devices are not one for one those listed, no torch name fits.
        matched = len(ids) == len(each) == len(found.units)
        ordered = matched and not layout.doubt(report, layout.under(mask, report))
        return Visibility(ids, ids, ordered, dict(_hints(found.units, ids, report)), found.findings)

    def plan(self, chosen: Sequence[Device], inherited: Sequence[Mask], report: DriverReport) -> PinPlan:
        shape = layout.as_listed(report)
        ids = [device.id for device in chosen]
        if chosen and (doubt := layout.doubt(report, shape)):
            raise PinError(f"The runtime's numbers for the Intel GPUs cannot be told, because {doubt}.")
        counted = layout.units(report, shape)
        positions = [position for position, unit in enumerate(counted) if unit.ids[0] in ids]
        lost = {finding.device for finding in report.findings if finding.code == sysfs.lost.code}
        if earlier := [unit.ids[0] for unit in counted[: max(positions, default=0)] if unit.ids[0] in lost]:
            raise PinError(
                f"{earlier[0]} is lost, so the runtime may number the GPUs after it differently. Have "
                f"it reset, or restart {the_kernel()} so that the GPUs are counted again."
            )

        entries, notes = [], []
        for position in positions:
            unit = counted[position]
            tiles = _inherited_tiles(unit, inherited, report)
            if tiles == unit.tiles:
                entries.append(str(position))
            else:
                entries += [f"{position}.{tile}" for tile in tiles]
                notes.append(f"{unit.ids[0]} stays limited to tile {', '.join(map(str, tiles))}, as it was.")
        variables: dict[str, str | None] = {MASK: ",".join(entries) or _NO_SUCH_DEVICE}
        if (inherited[-1].get(NOSET) or "").lower() in ("1", "true"):
            _check_mask_is_enough({**inherited[-1], **variables}, ids, report)
            notes.append(f"{SELECTOR} is left alone, since {NOSET} is set.")
        elif inherited[-1].get(SELECTOR) is None and _torch_rejects_selector():
            variables[SELECTOR] = None  # An earlier pin, under an older torch, may have set it.
            notes.append(f"{SELECTOR} stays unset, since the installed torch rejects it.")
        else:
            numbers = ",".join(map(str, range(len(positions))))
            variables[SELECTOR] = f"level_zero:{numbers}" if chosen else "!level_zero:*"
        names = layout.torch_names(ids, report)
        unused = [id_ for id_ in ids if id_ not in names]
        warnings = [f"torch passes over {listed(unused)} while a discrete GPU is visible."] if unused else []
        return PinPlan(variables, tuple(notes), tuple(warnings))

    def in_runtime_order(self, chosen: Sequence[Device], report: DriverReport) -> Sequence[Device]:
        """Neither variable can reorder devices."""
        order = [id_ for unit in layout.units(report, layout.as_listed(report)) for id_ in unit.ids]
        return sorted(chosen, key=lambda device: order.index(device.id))

    def runtime(self) -> RuntimeStatus:
        """torch.xpu.is_initialized() stays False after the is_available() that fixed the devices."""
        try:
            with open("/proc/self/status", "rb", buffering=0) as status:
                size = re.search(rb"VmLib:\s*([1-9]\d*)", status.read())
            return _mapped(size[1] if size else object())
        except OSError:
            log.swallowed()
            return RuntimeStatus("absent")

    def torch_names(self, visible: Sequence[str], mask: Mask, report: DriverReport) -> Mapping[str, str]:
        return layout.torch_names(visible, report)


def _torch_rejects_selector() -> bool:
    torch = torch_build()
    return torch is not None and packages.release(torch.version) >= _SELECTOR_REJECTED_FROM


def _inherited_tiles(unit: Unit, inherited: Sequence[Mask], report: DriverReport) -> tuple[int, ...]:
    """A card's id cannot name one tile, so a pin must not widen a mask that gave only part of the card."""
    tiles = unit.tiles
    for mask in inherited:
        given = [other for other in exposure(mask, report).units or () if other.card == unit.card]
        tiles = tuple(tile for tile in tiles if any(tile in other.tiles for other in given)) or tiles
    return tiles


def _check_mask_is_enough(mask: Mask, ids: Sequence[str], report: DriverReport) -> None:
    found = exposure(mask, report)
    exposed = [id_ for unit in found.units or () for id_ in unit.ids]
    if sorted(exposed) != sorted(ids) or found.fails:
        raise PinError(
            f"{NOSET} keeps {SELECTOR}={mask.get(SELECTOR)!r:.200} in place, and with that no mask exposes "
            f"exactly {listed(ids)}. Unset one of the two, then pin again."
        )


@functools.lru_cache(maxsize=1)
def _mapped(code_size: object) -> RuntimeStatus:
    """The list takes milliseconds to read, so it is read again only when the mapped code has changed size."""
    with open("/proc/self/maps", "rb") as file:
        maps = file.read()
    if _STARTED.search(maps):
        return RuntimeStatus("started")
    return RuntimeStatus("loaded" if _LOADED.search(maps) else "absent")


def _hints(units: Sequence[Unit], ids: Sequence[str], report: DriverReport) -> Iterator[tuple[str, str]]:
    names = layout.torch_names(ids, report)
    for id_ in ids:
        own = [unit for unit in units if id_ in unit.ids]
        tiles = sorted({tile for unit in own for tile in unit.tiles})
        if id_ not in names:
            yield id_, "torch passes over it while a discrete GPU is visible"
        elif len(own) > 1:
            yield id_, f"Visible as {len(own)} devices"
        elif len(tiles) < own[0].card.ids.count(id_):
            yield id_, f"only tile {', '.join(map(str, tiles))}"


PINNING = IntelPinning
