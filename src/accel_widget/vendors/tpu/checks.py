"""Findings for a TPU chip that cannot be used, or whose figures cannot be had."""

from __future__ import annotations

from dataclasses import replace

from accel_widget.model import Finding
from accel_widget.vendors.findings import (
    as_error,
    as_info,
    as_warning,
)

no_driver = as_error(
    "tpu.driver-not-loaded",
    "{device} is on the PCI bus, but no driver has taken it.",
    "Recreate the VM with the TPU software version for its chip, {rest}.",
)
no_node = as_warning(
    "tpu.no-device-node",
    "{device} has no node in /dev.",
    "Give the container its /dev/accelN or /dev/vfio nodes with --device, or request google.com/tpu.",
)
unhealthy = as_error(
    "tpu.not-operational",
    "{device} reports the status {status!r}.",
    "Use another chip, or restart the VM; dmesg says why.",
)
chip_lost = as_error(
    "tpu.device-lost", "{device} has left the PCI bus.", "Look for {address} in dmesg, and restart the VM."
)
no_grpc = as_warning(
    "tpu.no-grpc", "TPU memory and load are unknown: grpcio is not installed.", "Run %pip install grpcio"
)
no_metrics = as_info(
    "tpu.no-metrics",
    "The memory and load of {chips} are unknown: {reason}.",
    "If the holder's TPU_RUNTIME_METRICS_PORTS names another port: %config Accel.tpu_metrics_port = PORT",
)
unreadable_metrics = as_warning(
    "tpu.metrics-unreadable",
    "Some figures from the service on port {port} are missing, malformed or match no set of held chips.",
    "They are shown as unknown. Compare with tpu-info, and check %config Accel.tpu_metrics_port",
)
_OF_THE_HOST = {
    no_driver.code: "This machine has TPU chips, but no driver has taken them.",
    no_node.code: "The host has TPU chips, but none has a node in /dev.",
}


def merged(faults: list[Finding], chips: int) -> list[Finding]:
    """A missing driver or node that every chip shares is said once."""
    for code, message in _OF_THE_HOST.items():
        if faults and [fault.code for fault in faults] == [code] * chips:
            return [replace(faults[0], severity="error", device=None, message=message)]
    return faults
