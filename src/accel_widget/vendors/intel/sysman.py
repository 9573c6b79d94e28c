"""Lists the GPUs and reads their figures through Sysman, which gives whole cards and applies no mask."""

from __future__ import annotations

import math
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_void_p
from dataclasses import replace
from typing import Any, TypeVar

from accel_widget import log
from accel_widget.vendors.intel import layout, sysfs, zes
from accel_widget.vendors.intel.source import SEVERAL_DRIVERS, Figures, Gpu, Part, SourceError

_GPU, _INTEGRATED, _MOST_TILES = 1, 1, 16


class Sysman:
    def __init__(self, functions: Sequence[sysfs.Function]) -> None:
        # The legacy way to start Sysman, which many images set. With it, zesInit can fail.
        os.environ.pop("ZES_ENABLE_SYSMAN", None)
        self.doubt: str | None = None
        try:
            self._library = zes.Library()
            self._library.call("zesInit", 0)
            found = self._list({function.address: function for function in functions})
        except OSError:
            raise SourceError("libze_loader.so.1 cannot be loaded") from None
        except zes.SysmanError as error:
            raise SourceError(str(error)) from None
        if not found:
            raise SourceError("Sysman has no GPU")
        if found[1:] and any(gpu.pci is None for gpu, _ in found):
            self.doubt = "the driver does not give their PCI addresses"
        found.sort(key=lambda pair: (pair[0].integrated, layout.address_key(pair[0].pci)))
        self.gpus = [gpu for gpu, _ in found]
        self._sensors = [Sensors(self._library, handle, gpu) for gpu, handle in found]

    def prepare(self, index: int) -> bool:
        return self._sensors[index].prepare()

    def figures(self, index: int) -> Figures:
        return self._sensors[index].read()

    def _list(self, functions: dict[str, sysfs.Function]) -> list[tuple[Gpu, c_void_p]]:
        found: list[tuple[Gpu, c_void_p]] = []
        drivers = set()
        for driver in self._library.handles("zesDriverGet"):
            try:
                handles = self._library.handles("zesDeviceGet", driver)
            except zes.SysmanError as error:
                if error.absent:  # The driver of Intel's NPU shares the loader.
                    log.swallowed()
                    continue
                raise
            for handle in handles:
                pci = self._address(handle)
                # Two installed drivers can both list a card.
                known = pci is not None and any(gpu.pci == pci for gpu, _ in found)
                if not known and (gpu := self._describe(handle, pci, functions)):
                    found.append((gpu, handle))
                    drivers.add(driver.value)
        if len(drivers) > 1:
            self.doubt = SEVERAL_DRIVERS
        return found

    def _address(self, handle: c_void_p) -> str | None:
        try:
            at = self._library.fill("zesDevicePciGetProperties", handle, zes.PciProperties())
        except zes.SysmanError:
            log.swallowed()
            return None
        return f"{at.domain:04x}:{at.bus:02x}:{at.device:02x}.{at.function:x}" if at.bus <= 0xFF else None

    def _describe(
        self, handle: c_void_p, pci: str | None, functions: dict[str, sysfs.Function]
    ) -> Gpu | None:
        function = functions.get(pci or "")
        more = zes.DeviceExtProperties()
        found = zes.DeviceProperties(more)
        found.core = zes.CoreProperties()
        try:
            self._library.fill("zesDeviceGetProperties", handle, found)
        except zes.SysmanError as error:
            log.swallowed()
            if function is None and (error.absent or (pci and functions)):
                return None  # No GPU, by what sysfs says of its address.
            self.doubt = f"the driver does not describe the GPU at {pci or 'an unknown address'}"
            return Gpu(pci, function is not None and function.integrated)
        # A driver may fill only one of the two structures.
        core, kind = found.core, found.core.type or more.type
        if kind != _GPU and (kind or function is None):
            return None
        identity = bytes(core.uuid) if any(core.uuid) else bytes(more.uuid)
        device_id = core.deviceId or (function.device_id if function else None)
        return Gpu(
            pci,
            bool((core.flags | more.flags) & _INTEGRATED) if kind else sysfs.seems_integrated(device_id, pci),
            tiles=min(max(found.numSubdevices, 1), _MOST_TILES),
            name=_text(core.name) or _text(found.modelName),
            uuid=str(uuid.UUID(bytes=identity)) if any(identity) else None,
            device_id=device_id,
            driver=_text(found.driverVersion),
        )


def _text(value: bytes) -> str | None:
    text = value.decode(errors="replace").strip()
    return None if text.lower() in ("", "unknown") else text


_WEDGED, _COMPUTE_ENGINE = 1, 2
_HEALTH = {2: "degraded", 3: "critical", 4: "due for replacement"}
_GLOBAL_SENSOR, _GPU_SENSOR = 0, 1
# All engines, and the compute and render ones, singly and in groups.
_ENGINES = (0, 1, 4, 5, 12)
# The card, its package, a tile; then the answer of a driver that has only one domain. Not memory or cores.
_POWER_DOMAINS = (1, 2, 3, 0)
# Load and power are rates. Counters move in coarse steps, and an average over a long gap is not current.
_SHORTEST_MICROSECONDS, _LONGEST_SECONDS = 100_000, 10.0

T = TypeVar("T")
# By tile, with None for the card as a whole.
_ByTile = dict[int | None, dict[str, Any]]


class Sensors:
    def __init__(self, library: zes.Library, device: c_void_p, gpu: Gpu) -> None:
        self._library, self._device, self._gpu = library, device, gpu
        # Each counter's count and time at its last sample, and its rate then.
        self._samples: dict[int | None, tuple[int, int, float | None]] = {}
        self._sampled_at = -math.inf

    def prepare(self) -> bool:
        if time.monotonic() - self._sampled_at < _LONGEST_SECONDS:
            return False
        self._samples.clear()
        for read in (self._load, self._power):
            with log.suppress(zes.SysmanError):  # `read` meets it again, and reports it.
                read()
        return bool(self._samples)

    def read(self) -> Figures:
        failed: list[str] = []

        def attempt(figure: str, read: Callable[[], T]) -> T | None:
            try:
                return read()
            except zes.SysmanError as error:
                if error.lost:
                    raise
                log.swallowed()
                failed.extend([] if error.absent else [figure])
                return None

        self._sampled_at = time.monotonic()
        reads = {"memory": self._memory, "load": self._load, "temperature": self._heat, "power": self._power}
        try:
            if attempt("state", self._is_wedged):
                return Figures(lost="it is wedged")
            found = [attempt(figure, read) or {} for figure, read in reads.items()]
            processes = attempt("processes", self._processes) or {}
        except zes.SysmanError as error:
            log.swallowed()
            return Figures(lost=str(error))
        whole, *tiles = (
            Part(**{name: value for some in found for name, value in some.get(tile, {}).items()})
            for tile in (None, *range(self._gpu.tiles))
        )
        return Figures(_with_tiles(whole, tiles), dict(enumerate(tiles)), processes, tuple(failed))

    def _is_wedged(self) -> bool:
        return bool(self._library.fill("zesDeviceGetState", self._device, zes.DeviceState()).reset & _WEDGED)

    def _processes(self) -> dict[int, tuple[int, bool]]:
        try:
            found = self._library.processes(self._device)
        except zes.SysmanError as error:
            if error.lost:
                raise
            log.swallowed()
            return {}  # It fails when a process ends meanwhile, and fdinfo is the main source anyway.
        return {item.processId: (item.memSize, bool(item.engines & _COMPUTE_ENGINE)) for item in found}

    def _each(self, listing: str, describe: str, record: Callable[[], Any]) -> Iterator[tuple[Any, ...]]:
        """Each component's handle, tile and properties."""
        for handle in self._library.handles(listing, self._device):
            found = self._library.fill(describe, handle, record())
            yield handle, found.subdeviceId if found.onSubdevice else None, found

    def _memory(self) -> _ByTile:
        found: _ByTile = {}
        if self._gpu.integrated:
            return found  # Sysman would give the host's MemAvailable and MemFree.
        for handle, tile, _ in self._each(
            "zesDeviceEnumMemoryModules", "zesMemoryGetProperties", zes.MemoryProperties
        ):
            state = self._library.fill("zesMemoryGetState", handle, zes.MemoryState())
            if not 0 < state.size < 2**48:
                continue
            # Without CAP_PERFMON the kernel calls all memory free, and some drivers call none free.
            free = state.free if 0 < state.free < state.size else None
            part = found.setdefault(tile, {"total": 0, "free": 0, "health": None})
            part["total"] += state.size
            part["free"] = None if free is None or part["free"] is None else part["free"] + free
            part["health"] = part["health"] or _HEALTH.get(state.health)
        return found

    def _heat(self) -> _ByTile:
        found: _ByTile = {}
        sensors = self._each(
            "zesDeviceEnumTemperatureSensors", "zesTemperatureGetProperties", zes.TemperatureProperties
        )
        # The GPU's own sensor, where there is one, replaces the highest of all sensors.
        for handle, tile, sensor in sorted(sensors, key=lambda item: item[2].type):
            if sensor.type in (_GLOBAL_SENSOR, _GPU_SENSOR):
                degrees = self._library.number("zesTemperatureGetState", handle)
                found |= {tile: {"temperature": round(degrees)}} if 0 < degrees < 150 else {}
        return found

    def _load(self) -> _ByTile:
        """That of the busiest engine, since a job mostly keeps to one of many."""
        found: _ByTile = {}
        for handle, tile, engine in self._each(
            "zesDeviceEnumEngineGroups", "zesEngineGetProperties", zes.EngineProperties
        ):
            if engine.type not in _ENGINES:
                continue
            share = self._rate(handle, self._library.fill("zesEngineGetActivity", handle, zes.Counter()))
            if share is not None:
                busiest = found.get(tile, {}).get("utilization", 0)
                found[tile] = {"utilization": max(busiest, min(round(100 * share), 100))}
        return found

    def _power(self) -> _ByTile:
        domains = []
        for handle in self._library.handles("zesDeviceEnumPowerDomains", self._device):
            more = zes.PowerExtProperties()
            at = self._library.fill("zesPowerGetProperties", handle, zes.PowerProperties(more))
            if more.domain in _POWER_DOMAINS:
                domains.append((more.domain, handle, at.subdeviceId if at.onSubdevice else None))
        found: _ByTile = {}
        for _, handle, tile in sorted(domains, key=lambda item: _POWER_DOMAINS.index(item[0])):
            if tile not in found:
                microjoules = self._library.fill("zesPowerGetEnergyCounter", handle, zes.Counter())
                watts = self._rate(handle, microjoules)
                found[tile] = {
                    "power": round(watts, 1) if watts else None,
                    "power_limit": self._limit(handle),
                    "energy": microjoules.count / 1e6 or None,
                }
        return found

    def _limit(self, domain: c_void_p) -> float | None:
        try:
            limit = self._library.fill("zesPowerGetLimits", domain, zes.SustainedLimit(), None, None)
        except zes.SysmanError as error:
            if not error.absent:
                raise
            log.swallowed()
            return None
        return limit.power / 1000 if limit.enabled and limit.power > 0 else None

    def _rate(self, handle: c_void_p, now: zes.Counter) -> float | None:
        count, timestamp, rate = self._samples.get(handle.value, (math.inf, math.inf, None))
        if now.count < count or now.timestamp < timestamp:  # The first sample, or a counter that wrapped.
            rate = None
        elif now.timestamp - timestamp < _SHORTEST_MICROSECONDS:
            return rate
        else:
            rate = (now.count - count) / (now.timestamp - timestamp)
        self._samples[handle.value] = (now.count, now.timestamp, rate)
        return rate


def _with_tiles(whole: Part, tiles: list[Part]) -> Part:
    """Most figures of a card with tiles exist only for each tile."""

    def joined(name: str, join: Callable[[list[Any]], Any]) -> Any:
        own = getattr(whole, name)
        values = [getattr(tile, name) for tile in tiles]
        return own if own is not None or None in values else join(values)

    return replace(
        whole,
        total=joined("total", sum),
        free=joined("free", sum),
        health=next((part.health for part in (whole, *tiles) if part.health), None),
        utilization=joined("utilization", lambda values: round(sum(values) / len(values))),
        temperature=joined("temperature", max),
    )
