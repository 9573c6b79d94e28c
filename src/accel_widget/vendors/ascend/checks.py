"""Findings for an Ascend driver, tool or chip that does not answer."""

from __future__ import annotations

from accel_widget.model import Finding, Severity
from accel_widget.text.advice import Advice, setting, terminal
from accel_widget.vendors.findings import as_error, as_warning

# The health of a chip that does not exist or has not started.
ABSENT = "UNKNOWN"


driver_not_loaded = as_error(
    "ascend.driver-not-loaded",
    "This machine shows signs of Ascend, but no driver serves a chip: {reason}.",
    Advice(
        "Install the Ascend driver on the host, again after a kernel update, and check it in a terminal:",
        terminal("npu-smi info"),
    ),
)
refused = as_error(
    "ascend.driver-refused",
    "The Ascend driver turned npu-smi away, usually because another container has the chips: {reason}.",
    Advice(
        "Stop that container, or start this one with other chips. Then check in a terminal:",
        terminal("npu-smi info"),
    ),
)
unknown_ids = as_warning(
    "ascend.unknown-ids",
    "The Ascend chips' logical ids are a guess, so they cannot be pinned: {reason}.",
    Advice(
        "Compare what these print in a terminal:", terminal("npu-smi info -m"), terminal("ls /dev/davinci*")
    ),
)
chips_lost = as_warning(
    "ascend.device-lost",
    "/dev has nodes for {nodes} Ascend chips, but npu-smi lists only {listed}.",
    "Check whether another container has the rest. If none has, the host's kernel log may say what failed.",
)


def no_node(device: str | None, node: str) -> Finding:
    return Finding(
        "ascend.no-device-node",
        "warning" if device else "error",
        f"{device or 'The Ascend driver'} cannot be reached, because {node} is missing.",
        "Start the container with --device for each chip's /dev/davinciN, and for /dev/davinci_manager, "
        "/dev/devmm_svm and /dev/hisi_hdc.",
        device=device,
    )


def no_permission(device: str | None, node: str) -> Finding:
    return Finding(
        "ascend.device-no-permission",
        "warning" if device else "error",
        f"This user may not open {node}.",
        "Ask an administrator to add you to the node's group, usually HwHiAiUser, then log in again.",
        device=device,
    )


def tool_failed(reason: str, *, listed: bool) -> Finding:
    return Finding(
        "ascend.tool-failed",
        "warning" if listed else "error",
        f"{'Ascend figures are unknown' if listed else 'The Ascend chips cannot be listed'}: {reason}.",
        Advice(
            "Check that npu-smi works. A container needs it and /usr/local/Ascend/driver mounted. If it "
            "is only slow, allow more time:",
            setting("timeout", 30),
        ),
    )


def unreadable(reason: str, *, listed: bool) -> Finding:
    return Finding(
        "ascend.unreadable-output",
        "warning" if listed else "error",
        f"{'Some Ascend figures are unknown' if listed else 'The Ascend chips cannot be listed'}: {reason}.",
        Advice(
            "If this shows the chips in a terminal, report its output with this message:",
            terminal("npu-smi info"),
        ),
    )


def health(device: str, key: tuple[int, int], status: str | None) -> Finding | None:
    """An error for a chip that cannot be used. One with a Warning or an Alarm still takes work."""
    if status is None or status.upper() == "OK":
        return None
    fix = Advice(
        "Prefer another chip. A terminal shows the cause:",
        terminal(f"npu-smi info -t health -i {key[0]} -c {key[1]}"),
    )
    if status.upper() == ABSENT:
        message = f"The driver cannot reach {device}."
        return Finding("ascend.device-lost", "error", message, fix, device=device)
    severity: Severity = "error" if status.lower() == "critical" else "warning"
    return Finding(
        "ascend.unhealthy", severity, f"{device} reports the health {status!r}.", fix, device=device
    )
