"""Gaudi figures through Intel's pyhlml. Runs in the probe alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pyhlml

from accel_widget import log
from accel_widget.model import Device, Finding, Memory
from accel_widget.system import pci_bus
from accel_widget.text.outside import outside
from accel_widget.vendors.gaudi import checks
from accel_widget.vendors.readings import Probe, metric_failed

_ALREADY_INITIALIZED, _CARD_IS_LOST = 5, 15
# A missing symbol, an unsupported figure, no data: none of these is a fault.
_ABSENT = (2, 3, 21)
_UNCORRECTED, _VOLATILE = 1, 0
# The only other reason is the power cap, which is how a busy card runs.
_THROTTLED_BY_HEAT = 2


def start() -> None:
    try:
        pyhlml.hlmlInit()
    except pyhlml.HLMLError as error:
        if error.value != _ALREADY_INITIALIZED:
            raise
        log.swallowed()


def read(probe: Probe, findings: list[Finding]) -> list[Device]:
    devices = [_card(index, probe, findings) for index in range(pyhlml.hlmlDeviceGetCount())]
    probe.enter(None)
    return devices


def _card(index: int, probe: Probe, findings: list[Finding]) -> Device:
    device = Device(f"gaudi:{index}", "gaudi", index, state="unavailable")
    if not probe.enter(index):
        return device
    failed: list[str] = []

    def get(figure: str, call: Callable[..., Any], *args: Any) -> Any:
        try:
            return call(handle, *args)
        except pyhlml.HLMLError as error:
            if error.value == _CARD_IS_LOST:
                raise
            log.swallowed()
            if error.value not in _ABSENT:
                failed.append(figure)
            return None

    try:
        handle = pyhlml.hlmlDeviceGetHandleByIndex(index)
        pci = get("PCI address", pyhlml.hlmlDeviceGetPCIInfo)
        device = replace(device, pci=pci_bus.address(_text(pci and pci.bus_id)))
        memory = get("memory", pyhlml.hlmlDeviceGetMemoryInfo)
        load = get("load", pyhlml.hlmlDeviceGetUtilizationRates)
        power = get("power", pyhlml.hlmlDeviceGetPowerUsage)
        # Older releases of pyhlml have only the default limit, which may not be the one in force.
        limit = get("power limit", getattr(pyhlml, "hlmlDeviceGetPowerManagementLimit", lambda _: None))
        errors = get("ECC errors", pyhlml.hlmlDeviceGetTotalECCErrors, _UNCORRECTED, _VOLATILE)
        throttling = get("throttling", pyhlml.hlmlDeviceGetCurrentClocksThrottleReasons) or 0
        device = replace(
            device,
            name=_text(get("name", pyhlml.hlmlDeviceGetName)),
            uuid=_text(get("UUID", pyhlml.hlmlDeviceGetUUID)),
            module_id=get("module id", pyhlml.hlmlDeviceGetModuleID),
            memory=Memory(memory.total, memory.used, memory.free) if memory and memory.total else Memory(),
            # Older releases return the number itself.
            utilization=getattr(load, "aip", load),
            temperature=get("temperature", pyhlml.hlmlDeviceGetTemperature, 0),
            power=None if power is None else power / 1000,
            power_limit=limit / 1000 if limit else None,
            state="unknown",
        )
    except pyhlml.HLMLError as error:
        log.swallowed()
        findings.append(checks.card_lost(device.id, reason=outside(error)))
        return device
    if errors:
        findings.append(checks.ecc_errors(device.id, count=errors))
    if throttling & _THROTTLED_BY_HEAT:
        findings.append(checks.throttled(device.id))
    if failed:
        findings.append(metric_failed("gaudi.metric-failed", device.id, failed, "hl-smi"))
    return device


def energy(index: int) -> float | None:
    """Joules since the driver was loaded. No card lacks a figure without it, so a failure is no finding."""
    with log.suppress(pyhlml.HLMLError, AttributeError):
        handle = pyhlml.hlmlDeviceGetHandleByIndex(index)
        return float(pyhlml.hlmlDeviceGetTotalEnergyConsumption(handle)) / 1000 or None
    return None


def _text(value: bytes | str | None) -> str | None:
    return (value.decode(errors="replace") if isinstance(value, bytes) else value) or None
