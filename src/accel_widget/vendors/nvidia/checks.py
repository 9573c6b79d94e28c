"""Findings for an NVIDIA driver or GPU that does not answer."""

from __future__ import annotations

import re
from collections.abc import Collection

from accel_widget import system
from accel_widget.model import Finding
from accel_widget.system import container, pci_bus
from accel_widget.system.container import how_to_get_a_gpu
from accel_widget.text.advice import Advice, terminal
from accel_widget.vendors.nvidia import cards_on_bus
from accel_widget.vendors.readings import (
    UNREACHABLE,
    as_error,
    as_warning,
    index_of,
    metric_failed,
    no_card,
    without_driver,
)

# NVML's return codes.
NOT_SUPPORTED = 3
NO_PERMISSION = 4
NOT_FOUND = 6
DRIVER_NOT_LOADED = 9
LIBRARY_NOT_FOUND = 12
FUNCTION_NOT_FOUND = 13
GPU_IS_LOST = 15
RESET_REQUIRED = 16
BLOCKED_BY_SYSTEM = 17
VERSION_MISMATCH = 18
UNKNOWN = 999

# NVML's reasons for lowered clocks.
_IDLE, _HARDWARE_SLOWDOWN, _SOFTWARE_THERMAL, _HARDWARE_THERMAL, _POWER_BRAKE = 0x1, 0x8, 0x20, 0x40, 0x80

_LOG = terminal("sudo dmesg | grep NVRM")
_RESET = Advice(
    "Use another GPU. This one needs a reboot, or a reset in a terminal:",
    terminal("sudo nvidia-smi -i {index} -r"),
)

prohibited = as_warning(
    "nvidia.compute-prohibited",
    "{device} is in the compute mode Prohibited.",
    Advice(
        "Use another GPU, or have an administrator allow it in a terminal:",
        terminal("sudo nvidia-smi -i {index} -c DEFAULT"),
    ),
)
no_slices = as_warning(
    "nvidia.no-slices",
    "{device} is in MIG mode with no slice that this process may use.",
    Advice(
        "Have an administrator create slices, or turn MIG off in a terminal:",
        terminal("sudo nvidia-smi -i {index} -mig 0"),
    ),
)
NO_DEVICES = Finding(
    "nvidia.no-devices",
    "error",
    "An NVIDIA card is on the PCI bus, but the driver lists no GPU.",
    # Only a probe imports this module, and its variables do not change.
    how_to_get_a_gpu()
    or Advice(
        "Ask for a GPU in your job or container. In a terminal on the host, see the driver's log:", _LOG
    ),
)
NO_METRICS = Finding(
    "nvidia.no-metrics",
    "info",
    "This Jetson has no working NVML, so load and holders are unknown.",
    Advice("To see its load, run this in a terminal:", terminal("tegrastats")),
)
_unbound = as_warning(
    "nvidia.card-without-driver",
    "The NVIDIA card at {address} is on the PCI bus, but no driver has taken it.",
    Advice(
        "The driver may be too new or too old for it. In a terminal on the host, see why:",
        terminal("sudo dmesg | grep {address}"),
    ),
)
_denied = as_warning(
    "nvidia.device-no-permission",
    "This process may not use {device}.",
    "Use another GPU, or ask for this one in your job or container.",
)
_needs_reset = as_error(
    "nvidia.needs-reset",
    "{device} has had a fault, and cannot be used until it is reset.",
    _RESET,
)
_lost = as_error(
    "nvidia.device-lost",
    UNREACHABLE,
    _RESET,
)


def unbound(listed: Collection[str | None]) -> list[Finding]:
    return [_unbound(address=address) for address in without_driver(cards_on_bus(), listed)]


def _has_no_card() -> bool:
    """Provably: the bus has none, or a sandbox has no node for one. WSL's GPUs are on no bus."""
    has_node = system.entries(system.path("/dev"), r"nvidia\d+|dxg")
    return (pci_bus.exists() or container.in_sandbox()) and not (cards_on_bus() or has_node)


def driver_failure(code: int, reason: str) -> Finding:
    contained = container.in_pid_namespace()
    if code in (DRIVER_NOT_LOADED, LIBRARY_NOT_FOUND) and _has_no_card():
        return no_card("nvidia.no-card", "NVIDIA")
    if code == VERSION_MISMATCH:
        loaded = re.search(r"\b\d{3,}\.[\d.]+", system.text(system.path("/proc/driver/nvidia/version")) or "")
        return Finding(
            "nvidia.driver-mismatch",
            "error",
            f"The NVIDIA library does not match the loaded driver{f' ({loaded[0]})' if loaded else ''}.",
            "The driver was upgraded while it ran. Reboot the machine.",
        )
    if code == LIBRARY_NOT_FOUND:
        return Finding(
            "nvidia.library-missing",
            "error",
            "This machine shows signs of an NVIDIA GPU, but the driver's NVML library cannot be loaded.",
            "Start the container with GPU access: --gpus all in Docker, or --nv in Apptainer."
            if contained
            else Advice("Install the NVIDIA driver, then check it in a terminal:", terminal("nvidia-smi")),
        )
    if code == DRIVER_NOT_LOADED and container.in_sandbox():
        return Finding(
            "nvidia.driver-not-loaded",
            "error",
            "This sandbox has a node for an NVIDIA GPU, but the NVML library finds no driver.",
            "Take any stubs folder out of LD_LIBRARY_PATH. If there is none, start a new sandbox.",
        )
    if code == DRIVER_NOT_LOADED:
        return Finding(
            "nvidia.driver-not-loaded",
            "error",
            "NVIDIA's software is installed, but its kernel driver is not loaded.",
            Advice(
                "Load it in a terminal on the host. If that fails, reinstall it for the running Linux:",
                terminal("sudo modprobe nvidia"),
            ),
        )
    if code in (NO_PERMISSION, BLOCKED_BY_SYSTEM):
        return Finding(
            "nvidia.no-permission",
            "error",
            "This process may not talk to the NVIDIA driver.",
            how_to_get_a_gpu() or "Ask for a GPU in your job or container, or for access to /dev/nvidia*.",
        )
    if code == UNKNOWN and contained:
        return Finding(
            "nvidia.container-lost-access",
            "error",
            "This container has lost access to its GPUs, as happens after a systemd reload on the host.",
            "Recreate the container.",
        )
    return Finding(
        "nvidia.driver-error",
        "error",
        f"The NVIDIA driver failed: {reason}.",
        Advice(
            "A reboot often clears it. For the cause, run these in a terminal:", terminal("nvidia-smi"), _LOG
        ),
    )


def device_failure(device: str, code: int, reason: str) -> Finding:
    template = {NO_PERMISSION: _denied, RESET_REQUIRED: _needs_reset}.get(code, _lost)
    return template(device, reason=reason)


def metrics_failure(device: str, failed: dict[str, str]) -> Finding:
    figures = (f"{figure} ({reason})" for figure, reason in failed.items())
    return metric_failed("nvidia.metric-failed", device, figures, "nvidia-smi -q")


def ecc_errors(device: str, count: int | None) -> Finding | None:
    if not count or count == 2**64 - 1:  # NVML's "not available".
        return None
    return Finding(
        "nvidia.ecc-errors",
        "error",
        f"{device} has had {count} uncorrected memory error{'s' * (count > 1)} since the driver was loaded.",
        Advice(
            "Use another GPU. This one needs replacing if the errors return after a reset in a terminal:",
            terminal(f"sudo nvidia-smi -i {index_of(device)} -r"),
        ),
        device=device,
    )


def throttled(device: str, reasons: int | None) -> Finding | None:
    """Idle clocks and the ordinary power cap are how a healthy GPU runs."""
    reasons = reasons or 0
    # The driver's own thermal limit costs an idle GPU nothing.
    if reasons & _HARDWARE_THERMAL or reasons & (_SOFTWARE_THERMAL | _IDLE) == _SOFTWARE_THERMAL:
        cause, parts = "it is too hot", "cooling"
    elif reasons & _POWER_BRAKE:
        cause, parts = "the machine has applied its power brake", "power supply"
    elif reasons & _HARDWARE_SLOWDOWN:
        cause, parts = "its hardware protection has set in", "cooling and power supply"
    else:
        return None
    return Finding(
        "nvidia.throttled",
        "warning",
        f"{device} is running slowly because {cause}.",
        Advice(
            f"If this lasts, use another GPU and have the {parts} checked. A terminal shows more:",
            terminal(f"nvidia-smi -i {index_of(device)} -q -d PERFORMANCE"),
        ),
        device=device,
    )
