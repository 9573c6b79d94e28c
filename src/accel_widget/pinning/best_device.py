"""The device string that the user's code should give to torch."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from accel_widget.frameworks import torch_xla
from accel_widget.frameworks.torch_build import TorchBuild
from accel_widget.model import Finding
from accel_widget.pinning.auto import may_be_ours
from accel_widget.pinning.describe import seen
from accel_widget.pinning.reply import held_by
from accel_widget.state import MachineState, VendorState
from accel_widget.text.advice import Message, joined
from accel_widget.wording import count_devices, listed, with_fixes


class Best(NamedTuple):
    name: str
    # Why the user may not be getting what they expect.
    warning: tuple[Message, ...] = ()


def best_device(machine: MachineState, torch: TorchBuild, environ: Mapping[str, str]) -> Best:
    in_order = sorted(machine.vendors, key=lambda state: state.vendor.software.preference)
    supported = [state for state in in_order if state.vendor.software.works_with(torch)]
    for state in filter(_is_usable, supported):
        kind = state.vendor.torch_type
        if kind == "cuda":  # Only this name gets an index.
            rank = _rank(seen(state).visible, environ)
            return Best(f"cuda:{rank}", _poor_choice(f"cuda:{rank}", state, machine.claims))
        # Another plugin may serve these devices, under a type of its own.
        kind = next((r.extra["torch_type"] for r in state.report.readings if "torch_type" in r.extra), kind)
        # PJRT_DEVICE can send torch-xla to the CPU on a machine that has chips.
        platform = state.vendor.platform or ""
        if (
            kind != "xla"
            or torch_xla.read(environ, torch_xla.installed(), {platform: 1}).device_type == platform
        ):
            return Best(kind, _poor_choice(kind, state, machine.claims))
    faults = with_fixes(finding for state in supported for finding in _failures(state))
    if not faults:
        return Best("cpu")
    return Best("cpu", joined("best_device() is cpu because no accelerator works.", *faults))


def _failures(state: VendorState) -> list[Finding]:
    """What keeps the devices that this kernel should see from working. Hiding them all is no failure."""
    if state.pin == () or _is_usable(state):
        return []
    # A lost device is no longer visible, though the mask still names it.
    named = state.pin or state.current.allowed
    meant = [device for device in state.devices if named is None or device.id in named]
    if state.devices and not meant:
        return []
    of_driver = [f for f in state.report.findings if f.device is None and f.severity == "error"]
    return [*of_driver, *dict.fromkeys(fault for device in meant for fault in state.faults_of(device))]


def _poor_choice(name: str, state: VendorState, claims: Collection[str]) -> tuple[str, ...]:
    """A warning if the device of that name is taken or broken while another is free."""
    named = [device for device in state.devices if device.torch_device in (name, f"{name}:0")]
    free = [device.id for device in state.spare(claims) if not state.readings[device.id].integrated]
    # Where several have the name, the runtime takes a free one by itself.
    if len(named) != 1 or not free:
        return ()
    device, reading = named[0], state.readings[named[0].id]
    if reading.is_down:
        problem = "unavailable"
    elif (who := held_by(reading)) and not may_be_ours(state, device):
        problem = f"busy, held by {who}"
    else:
        return ()
    when = "" if state.runtime is None else "restart, and first "
    return (
        f"best_device() is {name}, which is {device.id}: {problem}. Free: {listed(free)}. "
        f'To use a free one, {when}call accel_widget.pin("auto").',
    )


def _is_usable(state: VendorState) -> bool:
    """A mask that is ambiguous still names some device."""
    return any(
        device.visible is not False and not state.readings[device.id].is_down for device in state.devices
    )


def _rank(visible: Sequence[str] | None, environ: Mapping[str, str]) -> int:
    count = None if visible is None else len(visible)
    rank = local_rank(environ)
    if rank is None:
        rank = _group_rank()
        return rank if rank is not None and 0 <= rank < (count or 0) else 0
    if count is not None and rank >= count:
        raise ValueError(
            f"LOCAL_RANK={rank}, but this process sees {count_devices(count)}, so there is no "
            f"cuda:{rank}. Launch at most {count} on this machine, or pin more devices."
        )
    return rank


def local_rank(environ: Mapping[str, str]) -> int | None:
    """Launchers write -1 for a job that is not distributed."""
    value = environ.get("LOCAL_RANK", "").strip()
    if not value:
        return None
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", value):
        raise ValueError(
            f"LOCAL_RANK={value!r:.80} is not a number. Set it to this process's rank, or unset it."
        )
    return int(value) if int(value) >= 0 else None


def _group_rank() -> int | None:
    """The rank in a process group that the user's code has initialised."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return int(distributed.get_rank())
