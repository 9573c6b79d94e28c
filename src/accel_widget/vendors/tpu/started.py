"""Whether torch-xla or JAX has started in this process, seen without importing or starting either."""

from __future__ import annotations

import ctypes
import os
import sys

from accel_widget import log
from accel_widget.frameworks import torch_xla
from accel_widget.frameworks.jax import started_backends
from accel_widget.system import descriptors
from accel_widget.vendors.pinning import RuntimeStatus
from accel_widget.vendors.tpu import sysfs


def runtime() -> RuntimeStatus:
    if opened := descriptors.own_nodes(sysfs.NODES):
        known = {node for chip in sysfs.chips() for node in chip.nodes}
        if nodes := tuple(node for node in opened if node in known):
            return RuntimeStatus("started", nodes)
    platforms = torch_xla.started_platforms() | set(started_backends())
    if "tpu" in platforms or ("libtpu.sdk" in sys.modules and not platforms):
        return RuntimeStatus("started")
    # Both load libtpu only as they start. With no chip open that start has failed, and neither tries again.
    if platforms or _libtpu_is_loaded():
        return RuntimeStatus("started", (), settled=False)  # The other framework may still take the chips.
    return RuntimeStatus("absent")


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
