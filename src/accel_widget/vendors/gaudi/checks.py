"""Findings for a Gaudi driver or card that does not answer."""

from __future__ import annotations

from accel_widget.text.advice import Advice, pip, terminal
from accel_widget.vendors.readings import UNREACHABLE, as_error, as_warning

_GIVE_NODES = "Start the container with --runtime=habana and the cards in HABANA_VISIBLE_DEVICES."
_STATUS = "{device} reports the status {status}."

driver_not_loaded = as_error(
    "gaudi.driver-not-loaded",
    "This machine shows signs of Gaudi, but the driver lists no card: {reasons}.",
    Advice(
        "Load the driver in a terminal of the host, and check it:",
        terminal("sudo modprobe habanalabs"),
        terminal("hl-smi"),
    ),
)
no_nodes = as_error(
    "gaudi.no-device-node", "The host has Gaudi cards, but none has a node in /dev.", _GIVE_NODES
)
no_node = as_warning("gaudi.no-device-node", "{device} has no node in /dev.", _GIVE_NODES)
in_reset = as_warning("gaudi.in-reset", _STATUS, "Wait a moment: a card resets each time it is released.")
not_operational = as_error(
    "gaudi.not-operational",
    _STATUS,
    "Use another card. An administrator must reset this one; dmesg says why.",
)
no_metrics = as_warning(
    "gaudi.no-metrics",
    "Gaudi memory and load are unknown: {reasons}.",
    Advice(
        "Check that hl-smi works in a terminal, or install Intel's bindings:", pip("install", "habana-pyhlml")
    ),
)
card_lost = as_error(
    "gaudi.device-lost", UNREACHABLE, "Use another card, and look for habanalabs lines in dmesg."
)
ecc_errors = as_warning(
    "gaudi.ecc-errors",
    "{device} has counted uncorrected memory errors ({count}).",
    "Prefer another card, and have an administrator reset this one.",
)
throttled = as_warning(
    "gaudi.throttled",
    "{device} is slowed down because it is too hot.",
    "Prefer another card, and have its cooling checked.",
)
unbound = as_warning(
    "gaudi.card-without-driver",
    "The Gaudi card at {address} is on the PCI bus, but no driver has taken it.",
    "Look for {address} in dmesg on the host. A reboot often brings it back.",
)
