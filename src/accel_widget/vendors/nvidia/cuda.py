"""Questions the CUDA driver, but only if the user's code has already loaded it."""

from __future__ import annotations

import ctypes
import os
import sys

from accel_widget import log
from accel_widget.vendors.pinning import RuntimeStatus

_NOT_INITIALIZED, _STUB_LIBRARY, _NO_DEVICE = 3, 34, 100


def runtime() -> RuntimeStatus:
    """The mask is latched by cuInit, which torch.cuda.is_available() calls and does not record."""
    driver = _loaded_driver()
    if driver is None:
        return RuntimeStatus("absent")
    count = ctypes.c_int()
    code = driver.cuDeviceGetCount(ctypes.byref(count))
    if code in (_NOT_INITIALIZED, _STUB_LIBRARY):
        # Also the answer after a cuInit that found no device (measured with libcuda 595.45).
        return RuntimeStatus("loaded")
    if code == _NO_DEVICE:
        return RuntimeStatus("started", ())
    if code != 0:
        return RuntimeStatus("started")
    uuids = [_uuid(driver, ordinal) for ordinal in range(count.value)]
    return RuntimeStatus("started", tuple(filter(None, uuids)) if all(uuids) else None)


def _loaded_driver() -> ctypes.CDLL | None:
    if sys.platform == "win32":
        find = ctypes.WinDLL("kernel32").GetModuleHandleW
        find.restype = ctypes.c_void_p
        handle = find("nvcuda.dll")
        return ctypes.CDLL("nvcuda.dll", handle=handle) if handle else None
    try:
        return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        log.swallowed()
        return None


def _uuid(driver: ctypes.CDLL, ordinal: int) -> str | None:
    # Under MIG, only v2 gives the slice's own UUID.
    ask = getattr(driver, "cuDeviceGetUuid_v2", None) or getattr(driver, "cuDeviceGetUuid", None)
    device, uuid = ctypes.c_int(), ctypes.create_string_buffer(16)
    if ask is None or driver.cuDeviceGet(ctypes.byref(device), ordinal) or ask(uuid, device):
        return None
    return uuid.raw.hex()


def forget_device_count() -> None:
    """torch up to 2.3 keeps its first count, even one taken before CUDA started."""
    count = getattr(sys.modules.get("torch.cuda"), "device_count", None)
    if clear := getattr(count, "cache_clear", None):
        clear()
