"""ROCm's two filters in series, as ROCR-Runtime (amd_filter_device.cpp) and clr (rocdevice.cpp) read them.

ROCR_VISIBLE_DEVICES picks from the GPUs in KFD's order. HIP_VISIBLE_DEVICES, or CUDA_VISIBLE_DEVICES
where that is unset, picks from what is left. A pin never writes the first: Ray refuses to run under it.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from accel_widget import log
from accel_widget.model import Device, Finding, PinError
from accel_widget.system import descriptors
from accel_widget.text.advice import Advice, Message, as_advice, set_variable
from accel_widget.text.host import this_kernel
from accel_widget.text.outside import quoted
from accel_widget.vendors.amd import CUDA, HIP, ROCR, kfd
from accel_widget.vendors.pinning import (
    Mask,
    Pinning,
    PinPlan,
    RuntimeStatus,
    Visibility,
    mask_fix,
    numbers_below,
)
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.wording import listed

_UNCOUNTED = "a lost, old or integrated GPU"
_ROCR_ORDER = "It counts GPUs in rocminfo's order, which is not amd-smi's."


@dataclass(frozen=True)
class _Filtered:
    gpus: list[DeviceReading]
    # The entry at which the runtime stops reading.
    rejected: str | None = None
    # False if a number in the mask may mean another GPU than we think.
    certain: bool = True


class AmdPinning(Pinning):
    runtime_name = "ROCm"
    _was_hidden = False

    def visibility(self, mask: Mask, report: DriverReport) -> Visibility:
        name = CUDA if mask.get(HIP) is None else HIP
        first = _rocr(mask.get(ROCR), report)
        second = _hip(mask.get(name), first.gpus)
        findings = _findings(ROCR, mask, first, len(report.readings))
        is_beside_nvidia = _beside_nvidia(report)
        # Beside an integrated GPU alone, CUDA's variable is meant for the NVIDIA cards.
        is_for_nvidia = name == CUDA and is_beside_nvidia and all(r.integrated for r in report.readings)
        if first.gpus and not is_for_nvidia:
            findings += _findings(name, mask, second, len(first.gpus))
        if not is_beside_nvidia:
            findings += _contradiction(mask)
        if not (first.certain and second.certain) and not _hides_all(mask):
            return Visibility(None, None, findings=tuple(findings))
        visible = tuple(gpu.device.id for gpu in second.gpus if not gpu.extra.get("lost"))
        return Visibility(tuple(gpu.device.id for gpu in second.gpus), visible, findings=tuple(findings))

    def plan(self, chosen: Sequence[Device], inherited: Sequence[Mask], report: DriverReport) -> PinPlan:
        if not chosen:
            # vLLM takes an empty value for an unset one.
            return PinPlan(_both("-1", report))
        outer = inherited[-1].get(ROCR)
        gpus = _rocr(outer, report).gpus
        ids = [device.id for device in chosen]
        order = [gpu.device.id for gpu in gpus]
        if hidden := [id_ for id_ in ids if id_ not in order]:
            raise PinError(
                f"{ROCR}={outer!r} hides {listed(hidden)}, and a pin can only choose among what it leaves "
                f"({listed(order)}). Change that variable where it is set."
            )
        # Numbers come first, because vLLM takes nothing else and partitions can share a UUID.
        forms = [[str(order.index(id_)) for id_ in ids], [device.uuid or "" for device in chosen]]
        for entries in forms:
            value = ",".join(entries)
            result = _hip(value, gpus)
            if result.certain and [gpu.device.id for gpu in result.gpus] == ids:
                return PinPlan(_both(value, report))
        raise PinError(_no_sure_number(ids, report))

    def identify(self, identities: Sequence[str], report: DriverReport) -> tuple[str, ...] | None:
        """Identities are PCI addresses without the function, so they do not tell partitions apart."""
        found = [
            [d.id for d in report.devices if (d.pci or "").startswith(f"{slot}.")] for slot in identities
        ]
        return tuple(ids[0] for ids in found) if all(len(ids) == 1 for ids in found) else None

    def runtime(self) -> RuntimeStatus:
        """HIP is never asked, since any call to it starts it."""
        # ROCr opens this node as it starts, even under a mask that hides every GPU, and keeps it open.
        if not descriptors.own_nodes(kfd.DEVICE):
            self.mask_changed()
            return RuntimeStatus("absent")
        slots = _slots_in_torch()
        if slots is None and self._was_hidden and _hides_all(os.environ):
            return RuntimeStatus("started", ())
        return RuntimeStatus("started", slots)

    def mask_changed(self) -> None:
        """A runtime that sees no GPU cannot be asked, so only the masks around its start can say so."""
        self._was_hidden = _hides_all(os.environ)

    def torch_names(self, visible: Sequence[str], mask: Mask, report: DriverReport) -> Mapping[str, str]:
        """Only for the devices whose place in the runtime's list is known."""
        by_id = {reading.device.id: reading for reading in report.readings}
        sure = _sure_count([by_id[id_] for id_ in visible if id_ in by_id], hip=True)
        return super().torch_names(visible[:sure] if visible[1:] else visible, mask, report)


def _no_sure_number(ids: Sequence[str], report: DriverReport) -> Message:
    why = (
        f"ROCm may not count {_UNCOUNTED} here, so no number is sure to mean {listed(ids)}, and the "
        "driver gives no UUID that does."
    )
    order = [gpu.device.id for gpu in _rocr(None, report).gpus]
    value = ",".join(str(order.index(id_)) for id_ in ids)
    if not _rocr(value, report).certain:
        return f"{why} Hide that GPU with {ROCR} before {this_kernel()} starts."
    prose = f"{why} {ROCR} counts every GPU, so run this before your code first looks for one:"
    return Advice(prose, set_variable(ROCR, value))


def _beside_nvidia(report: DriverReport) -> bool:
    """On the bus, even if its driver lists nothing."""
    return any(reading.extra.get("beside_nvidia") for reading in report.readings)


def _both(value: str, report: DriverReport) -> Mask:
    return {HIP: value} if _beside_nvidia(report) else {HIP: value, CUDA: value}


def _hides_all(mask: Mask) -> bool:
    """Whether a mask leaves nothing, whichever GPUs there are."""
    return any(mask.get(name) in ("", "-1") for name in (ROCR, CUDA if mask.get(HIP) is None else HIP))


def _rocr(value: str | None, report: DriverReport) -> _Filtered:
    gpus = sorted(report.readings, key=lambda reading: reading.extra["position"])
    if value is None:
        return _Filtered(gpus)
    sure, certain = _sure_count(gpus, hip=False), True
    positions: list[int] = []
    rejected = None
    for entry in value.removesuffix(",").split(",") if value else ():
        token = entry.strip(" \t\n\v\f\r").upper()
        if not token and len(positions) < len(gpus):
            return _Filtered([], entry)  # ROCr throws, and does not start.
        position = _rocr_uuid(token, gpus) if token.startswith("G") else _strtol(token)
        if position is None or not 0 <= position < len(gpus) or position in positions:
            rejected = entry
            break
        certain &= token.startswith("G") or position < sure
        positions.append(position)
    return _Filtered([gpus[position] for position in positions], rejected, certain)


def _rocr_uuid(token: str, gpus: list[DeviceReading]) -> int | None:
    found = [n for n, gpu in enumerate(gpus) if (gpu.device.uuid or "").upper().startswith(token)]
    return found[0] if len(found) == 1 and len(token) > len("GPU-") else None


def _strtol(token: str) -> int | None:
    """C's, with base 0, into 32 bits."""
    match = re.fullmatch(r"([+-]?)(?:0X0*([0-9A-F]{1,15})|0+([0-7]{0,20})|([1-9][0-9]{0,17}))", token)
    if not match:
        return None
    sign, hexadecimal, octal, decimal = match.groups()
    if hexadecimal:
        return int(sign + hexadecimal, 16) % 2**32
    if decimal:
        return int(sign + decimal) % 2**32
    return int(sign + (octal or "0"), 8) % 2**32


def _hip(value: str | None, gpus: list[DeviceReading]) -> _Filtered:
    if value is None:
        return _Filtered(gpus)
    numbers = {str(position): position for position in range(len(gpus))}
    sure, certain = _sure_count(gpus, hip=True), True
    positions: dict[int, None] = {}
    rejected = None
    for entry in value.removesuffix(",").split(","):
        by_uuid = (n for n, gpu in enumerate(gpus) if (gpu.device.uuid or "GPU-XX").startswith(entry))
        position = next(by_uuid, None) if entry.startswith("GPU-") else numbers.get(entry)
        if position is None:
            rejected = entry
            break
        certain &= entry not in numbers or position < sure
        positions[position] = None
    # Counting up through all of them hides none, however many there turn out to be.
    certain |= value == ",".join(numbers) and not any(gpu.extra.get("misnumbered") for gpu in gpus)
    return _Filtered([gpus[position] for position in positions], rejected, certain)


def _sure_count(gpus: Sequence[DeviceReading], *, hip: bool) -> int:
    """How many GPUs come before the first that ROCm may leave out of its numbering.

    After ROCr's filter and before HIP's, a release drops a GPU that is too old for it, or an APU that is too
    new. Nothing in sysfs tells which APUs those are.
    """
    among_newer = hip and not all(gpu.extra.get("old") for gpu in gpus)
    among_cards = hip and not all(gpu.integrated for gpu in gpus)

    def counted(gpu: DeviceReading) -> bool:
        if gpu.extra.get("lost") or gpu.extra.get("misnumbered"):
            return False
        if among_newer and gpu.extra.get("old"):
            return False
        # No other GPU can take the number of the last.
        return not (among_cards and gpu.integrated and gpu is not gpus[-1])

    return len(list(takewhile(counted, gpus)))


def _findings(name: str, mask: Mask, result: _Filtered, count: int) -> list[Finding]:
    """`count` GPUs reach this filter."""
    value = mask.get(name)
    if value is None or (result.certain and result.gpus and result.rejected is None):
        return []
    shown = f"{name}={quoted(value)}"
    fix = mask_fix(name, numbers_below(count))
    if name == ROCR:
        fix = as_advice(fix).after(_ROCR_ORDER)
    if not result.certain:
        message = f"Which GPUs {shown} means cannot be told, because ROCm may not count {_UNCOUNTED}."
        return [Finding("mask.ambiguous", "warning", message, "Where it is set, use UUIDs.")]
    if name != ROCR and mask.get(ROCR) is not None:
        shown += f", which counts within {ROCR}={quoted(mask[ROCR])},"
    if not result.gpus:
        return [Finding("mask.hides-all", "warning", f"{shown} hides every AMD GPU.", fix)]
    return [
        Finding("mask.invalid", "warning", f"ROCm ignores {shown} from {quoted(result.rejected)} on.", fix)
    ]


def _contradiction(mask: Mask) -> list[Finding]:
    hip, cuda = mask.get(HIP), mask.get(CUDA)
    if not hip or not cuda or hip == cuda:
        return []
    both = f"{HIP}={quoted(hip)} and {CUDA}={quoted(cuda)}"
    message = f"{both} differ: ROCm follows the first, and vLLM refuses to start."
    # Nothing but a list of devices goes into a command, since a cell would expand braces.
    is_plain = re.fullmatch(r"[\w,-]+", hip)
    fix = Advice("Set both alike:", set_variable(CUDA, hip)) if is_plain else "Set both alike."
    return [Finding("mask.contradiction", "warning", message, fix)]


def _slots_in_torch() -> tuple[str, ...] | None:
    """The PCI slots of torch's GPUs, once it has initialised them. Properties create no context."""
    torch = sys.modules.get("torch")
    try:
        if torch is None or not torch.version.hip or not torch.cuda.is_initialized():
            return None
        # torch.cuda.device_count() may go by the present variables.
        gpus = map(torch.cuda.get_device_properties, range(torch._C._cuda_getDeviceCount()))
        return tuple(f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}" for gpu in gpus)
    except Exception:  # An older torch has no such properties, and a half-imported one has nothing.
        log.swallowed()
        return None


PINNING = AmdPinning
