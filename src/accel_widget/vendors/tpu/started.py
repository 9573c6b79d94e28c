"""Whether torch-xla or JAX has started in this process, seen without importing or starting either."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from typing import Any

from accel_widget import log
from accel_widget.vendors import descriptors
from accel_widget.vendors.contract import Runtime
from accel_widget.vendors.tpu import sysfs

# After a failed start, the question aborts the process on 2.8, and so it may on the nightlies of 2.9.
# 2.1 has no such call.
_SAFE_TO_ASK = r"2\.[2-7]\..*|2\.9\.\d+"


def runtime() -> Runtime:
    if opened := descriptors.own_nodes(sysfs.NODES):
        known = {node for chip in sysfs.chips() for node in chip.nodes}
        if nodes := tuple(node for node in opened if node in known):
            return Runtime("started", nodes)
    platforms = _torch_xla_platforms() | _jax_platforms()
    if "tpu" in platforms or ("libtpu.sdk" in sys.modules and not platforms):
        return Runtime("started")
    # Both load libtpu only as they start. With no chip open that start has failed, and neither tries again.
    if platforms or _libtpu_is_loaded():
        return Runtime("started", (), settled=False)  # The other framework may still take the chips.
    return Runtime("absent")


def started_torch_xla() -> Any:
    """torch-xla's native module, if it has started and is of a version that can be asked. Else None."""
    if (module := sys.modules.get("torch_xla")) is None:
        return None
    with log.suppress(AttributeError, KeyError, TypeError, RuntimeError):  # Half imported, or a namesake.
        # Not getattr, which would make a lazy module import itself.
        names = object.__getattribute__(module, "__dict__")
        if re.fullmatch(_SAFE_TO_ASK, names["__version__"]) and names["_XLAC"]._xla_runtime_is_initialized():
            return names["_XLAC"]
    return None


def _torch_xla_platforms() -> set[str]:
    if (native := started_torch_xla()) is not None:
        with log.suppress(AttributeError, TypeError, RuntimeError):
            devices = native._xla_get_runtime_devices()
            return {device.partition(":")[0].lower() for device in devices} or {"none"}
    return set()


def _jax_platforms() -> set[str]:
    # Its backends_are_initialized() tests the same, but waits for a lock that a start holds.
    return set(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", ()))


def _libtpu_is_loaded() -> bool:
    paths = {os.environ.get(name) for name in ("TPU_LIBRARY_PATH", "PTXLA_TPU_LIBRARY_PATH")}
    for path in filter(None, paths if sys.platform == "linux" else ()):
        try:
            ctypes.CDLL(path, mode=os.RTLD_NOLOAD)
        except OSError:
            log.swallowed()
            continue
        return True
    return False
