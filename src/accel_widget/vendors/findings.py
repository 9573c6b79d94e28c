"""What several vendors say in the same words."""

from __future__ import annotations

from accel_widget.model import Finding
from accel_widget.system import container

GPU_ACCESS_FIX = (
    "Reboot, or recreate the container with GPU access. If that fails, reinstall the GPU's driver."
)
MASK_FIX = "Correct the variable where it is set, or choose devices with %accel pin."


def no_permission(code: str, device: str, node: str) -> Finding:
    return Finding(
        code,
        "warning",
        f"This user may not open {device}.",
        f"Ask an administrator for read and write access to {node}.",
        device=device,
    )


def no_card(code: str, maker: str) -> Finding:
    """For an image that has a vendor's software, where nothing shows a card."""
    if container.in_sandbox():
        message = f"Software for {maker} is installed, but this sandbox was given no {maker} card."
        return Finding(code, "info", message, "If you expected one, ask for it where the sandbox is started.")
    message = f"Software for {maker} is installed, but this machine has no {maker} card."
    return Finding(code, "info", message, "If you expected one, choose a machine that has one.")
