"""The frameworks' figures, matched to the machine's devices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from accel_widget import log
from accel_widget.frameworks import all_frameworks, loaded_frameworks, torch_allocator
from accel_widget.frameworks.contract import Allocator, Counters, Pool
from accel_widget.frameworks.objects import HOST, full_name
from accel_widget.model import Device
from accel_widget.system.processes import is_held_here
from accel_widget.vendors import VENDORS, Vendor


def started(vendors: Iterable[str] = VENDORS, *, unsized: bool = False) -> list[tuple[Vendor, Allocator]]:
    """The allocators that the user's code has started on these vendors' devices.

    With `unsized`, also those of which only the tensors can be counted.
    """
    found = []
    for vendor in map(VENDORS.__getitem__, dict.fromkeys(vendors)):
        finders: list[Callable[[], Allocator | None]] = [vendor.software.allocator]
        for framework in all_frameworks().values():
            finders.append(partial(framework.allocator, vendor.platform))
            if unsized:
                finders.append(partial(framework.unsized_allocator, vendor.platform))
        found += [(vendor, allocator) for allocator in _found(finders)]
    return found


def started_live(vendor: Vendor) -> list[tuple[Vendor, Allocator]]:
    """Those that the reader thread may ask, whatever the user's code is doing."""
    # torch's is there from the start, since the cell that imports torch may go on to train for hours.
    live = [torch_allocator.live_allocator, *(each.live_allocator for each in loaded_frameworks().values())]
    finders = [partial(find, vendor.platform) for find in live]
    return [(vendor, allocator) for allocator in _found(finders)]


def _found(finders: Iterable[Callable[[], Allocator | None]]) -> list[Allocator]:
    found = []
    for find in finders:
        with log.suppress(Exception):  # It may be half imported, or of a version with other calls.
            if allocator := find():
                found.append(allocator)
    return found


def sample(devices: Sequence[Device], vendors: Iterable[str] = ()) -> dict[str, Pool]:
    """What this kernel's started frameworks hold, by device id. Call it where the user's code waits.

    `vendors` are asked about even if their drivers have listed no device yet.
    """
    return read(started([*(device.vendor for device in devices), *vendors], unsized=True), devices)


def read(allocators: Iterable[tuple[Vendor, Allocator]], devices: Sequence[Device]) -> dict[str, Pool]:
    """By device id. Until a vendor's driver has listed its devices, by torch's names, as in cuda:0."""
    parts: dict[str, list[Pool]] = {}
    for vendor, allocator in allocators:
        if any(device.vendor == vendor.name for device in devices):
            ids = owners(vendor, allocator, devices)
        else:
            ids = {ordinal: f"{vendor.torch_type}:{ordinal}" for ordinal in range(allocator.devices)}
        for ordinal, pool in allocator.pools().items() if ids else ():
            if ordinal in ids:
                parts.setdefault(ids[ordinal], []).append(pool)
    return {id_: _total(pools) for id_, pools in parts.items()}


def reset_peaks(devices: Sequence[Device], wanted: Collection[str]) -> None:
    """Only for a user who has asked for a measurement, since their own code may read these peaks."""
    for vendor, allocator in started((device.vendor for device in devices), unsized=True):
        for ordinal, id_ in owners(vendor, allocator, devices).items():
            if allocator.reset_peaks and id_ in wanted:
                with log.suppress(Exception):
                    if allocator.read(ordinal):  # A reset can start a device that is still unused.
                        allocator.reset_peaks(ordinal)


def owners(vendor: Vendor, allocator: Allocator, devices: Sequence[Device]) -> dict[int, str]:
    """The device id behind each of an allocator's ordinals. What is in doubt is left out."""
    visible = [device for device in devices if device.vendor == vendor.name and device.visible]
    named = [device for device in visible if device.torch_device]
    if len(named) > 1 and len({device.torch_device for device in named}) == 1:
        named = [device for device in named if is_held_here(device)]  # As with hpu, which is every card.
    ids = {_ordinal(device): device.id for device in named}
    if not ids or len(ids) < len(named):
        return {}
    if vendor.torch_type != "xla":
        return ids
    if ":" not in (named[0].torch_device or "") and allocator.devices > 1:
        # TorchTPU names only the chip that it uses, while JAX beside it has them all.
        ids = {at * allocator.devices // len(visible): device.id for at, device in enumerate(visible)}
    elif allocator.devices == 1 == len(named):
        return ids
    # A chip can be several XLA devices, and is named after the first of them.
    each, spare = divmod(allocator.devices, len(ids))
    if spare or len(ids) < len(visible) or sorted(ids) != list(range(0, allocator.devices, each)):
        return {}
    return {first + core: id_ for first, id_ in ids.items() for core in range(each)}


def by_torch_name(devices: Sequence[Device]) -> dict[str, str]:
    """Device ids by torch's full names for them, as in cuda:0 or hpu:0. It asks no framework."""
    names = [(full_name(device.torch_device), device.id) for device in devices if device.torch_device]
    counts = Counter(name for name, _ in names)
    return {name: id_ for name, id_ in names if counts[name] == 1}


def device_ids(devices: Sequence[Device]) -> dict[str, str]:
    """As `by_torch_name`, with the numbers that the started frameworks use."""
    ids = by_torch_name(devices)
    for vendor, allocator in started(device.vendor for device in devices):
        ids |= {f"{vendor.torch_type}:{n}": id_ for n, id_ in owners(vendor, allocator, devices).items()}
    return ids


def _ordinal(device: Device) -> int:
    index = (device.torch_device or "").partition(":")[2]
    return int(index) if index.isdecimal() else 0


def _total(pools: Sequence[Pool]) -> Pool:
    if len(pools) == 1:
        return pools[0]
    ranked = sorted(pools, key=lambda pool: -pool.cache)
    return Pool(
        " and ".join(dict.fromkeys(pool.framework for pool in ranked)),
        sum(pool.tensors for pool in ranked),
        sum(pool.cache for pool in ranked),
        ranked[0].up_front,
        # Peaks do not add up, since they may have come at different times.
        Counters(
            fragmented=_sum_known(pool.counters.fragmented for pool in ranked),
            retries=_sum_known(pool.counters.retries for pool in ranked),
            failures=_sum_known(pool.counters.failures for pool in ranked),
        ),
        all(pool.is_sized for pool in ranked),
    )


def _sum_known(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def places_named(asked: str, devices: Sequence[Device], in_use: Iterable[str]) -> list[str]:
    """What `--device` means, as `in_use` names the places of tensors. A bare `cuda` is all of them."""
    name = asked.strip().strip("'\"").lower()
    if name == HOST:
        return [HOST]
    if ids := [device.id for device in devices if name in (device.id, device.parent)]:
        return ids
    numbered = [device for device in devices if name == device.id.partition(":")[2]]
    if len(numbered) == 1:
        return [numbered[0].id]
    by_name = device_ids(devices)
    known = {device.id for device in devices}
    by_name |= {place: place for place in in_use if place not in {HOST, *known}}
    ids = [id_ for full, id_ in by_name.items() if name in (full, full.partition(":")[0])]
    ids = ids or [d.id for d in devices if d.torch_device and full_name(d.torch_device) == full_name(name)]
    if not ids:
        choices = [f"{d.id} ({d.torch_device})" if d.torch_device else d.id for d in devices]
        raise LookupError(f"There is no device {asked!r}. --device takes: {', '.join([*choices, HOST])}.")
    return list(dict.fromkeys(ids))
