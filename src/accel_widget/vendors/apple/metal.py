"""How much memory Metal lets the GPU keep resident. Runs in the probe alone, and allocates nothing."""

from __future__ import annotations

import ctypes

from accel_widget import log, system

_FRAMEWORKS = "/System/Library/Frameworks"


def working_set() -> int | None:
    """It is no fixed share of the RAM, and follows the sysctl iogpu.wired_limit_mb."""
    with log.suppress(OSError):  # Outside an app, Metal has no default device without this.
        ctypes.CDLL(str(system.path(f"{_FRAMEWORKS}/CoreGraphics.framework/CoreGraphics")))
    try:
        metal = ctypes.CDLL(str(system.path(f"{_FRAMEWORKS}/Metal.framework/Metal")))
        objc = ctypes.CDLL(str(system.path("/usr/lib/libobjc.A.dylib")))
        device = ctypes.CFUNCTYPE(ctypes.c_void_p)(("MTLCreateSystemDefaultDevice", metal))()
        selector = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(("sel_registerName", objc))
        send = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p, ctypes.c_void_p)(("objc_msgSend", objc))
    except (OSError, AttributeError):
        log.swallowed()
        return None
    return (int(send(device, selector(b"recommendedMaxWorkingSetSize"))) or None) if device else None
