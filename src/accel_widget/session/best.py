"""The device string that the user's code should give to torch."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from accel_widget.model import Finding
from accel_widget.session.auto import may_be_ours
from accel_widget.session.machine import Status
from accel_widget.session.reply import held_by
from accel_widget.session.standing import Standing
from accel_widget.software import ranks, xla
from accel_widget.software.torch_build import TorchBuild
from accel_widget.wording import listed

# The order of sentence-transformers, then XLA. Only CUDA's name gets an index.
_ORDER = ("cuda", "mps", "npu", "xpu", "hpu", "xla")


@dataclass(frozen=True)
class Best:
    name: str
    # Why the user may not be getting what they expect.
    warning: str | None = None


def best_device(status: Status, torch: TorchBuild, environ: Mapping[str, str]) -> Best:
    in_order = sorted(status.standings, key=lambda standing: _ORDER.index(standing.vendor.torch_type))
    supported = [standing for standing in in_order if standing.vendor.works_with(torch)]
    for standing in filter(_is_usable, supported):
        kind, visible = standing.vendor.torch_type, standing.seen.visible
        if kind == "cuda":
            rank = _rank(None if visible is None else len(visible), environ)
            return Best(f"cuda:{rank}", _poor_choice(f"cuda:{rank}", standing, status.claims))
        # PJRT_DEVICE can send torch-xla to the CPU on a machine that has chips.
        xla_type = standing.vendor.xla_type or ""
        if kind != "xla" or xla.read(environ, xla.installed(), {xla_type: 1}).device_type == xla_type:
            return Best(kind, _poor_choice(kind, standing, status.claims))
    faults = " ".join(f"{f.message} {f.fix}" for standing in supported for f in _failures(standing))
    return Best("cpu", f"best_device() is cpu because no accelerator works. {faults}" if faults else None)


def _failures(standing: Standing) -> list[Finding]:
    """What keeps the devices that this kernel should see from working. Hiding them all is no failure."""
    if standing.pin == () or _is_usable(standing):
        return []
    # A lost device is no longer visible, though the mask still names it.
    named = standing.pin or standing.current.allowed
    meant = [device for device in standing.devices if named is None or device.id in named]
    if standing.devices and not meant:
        return []
    of_driver = [f for f in standing.report.findings if f.device is None and f.severity == "error"]
    return [*of_driver, *dict.fromkeys(fault for device in meant for fault in standing.faults_of(device))]


def _poor_choice(name: str, standing: Standing, claims: Collection[str]) -> str | None:
    """A warning if the device of that name is taken or broken while another is free."""
    named = [device for device in standing.devices if device.torch_device in (name, f"{name}:0")]
    free = [device.id for device in standing.spare(claims) if not standing.readings[device.id].integrated]
    # Where several have the name, the runtime takes a free one by itself.
    if len(named) != 1 or not free:
        return None
    device, reading = named[0], standing.readings[named[0].id]
    if reading.is_down:
        problem = "unavailable"
    elif (who := held_by(reading)) and not may_be_ours(standing, device):
        problem = f"busy, held by {who}"
    else:
        return None
    when = "" if standing.latch is None else "restart, and first "
    return (
        f"best_device() is {name}, which is {device.id}: {problem}. Free: {listed(free)}. "
        f'To use a free one, {when}call accel_widget.pin("auto").'
    )


def _is_usable(standing: Standing) -> bool:
    """A mask that is ambiguous still names some device."""
    return any(
        device.visible is not False and not standing.readings[device.id].is_down
        for device in standing.devices
    )


def _rank(count: int | None, environ: Mapping[str, str]) -> int:
    rank = ranks.local_rank(environ)
    if rank is None:
        rank = ranks.group_rank()
        return rank if rank is not None and 0 <= rank < (count or 0) else 0
    if count is not None and rank >= count:
        raise ValueError(
            f"LOCAL_RANK={rank}, but this process sees {count} device{'s' * (count > 1)}, so there is no "
            f"cuda:{rank}. Launch at most {count} on this machine, or pin more devices."
        )
    return rank
