"""Nothing can hide an Apple GPU."""

from __future__ import annotations

from accel_widget.vendors.pinning import Pinning


class ApplePinning(Pinning):
    runtime_name = "Metal"
    torch_numbers = False
    why_no_pin = (
        "An Apple GPU cannot be pinned or hidden: macOS has no setting for it, and every process sees "
        "the GPU. Use the device 'mps' in your code, or 'cpu' to keep off it."
    )


PINNING = ApplePinning
