"""The GPU's entry in the I/O Registry, which any user may read."""

from __future__ import annotations

import plistlib
import re
from dataclasses import dataclass

from accel_widget import log, system
from accel_widget.system import tools


@dataclass(frozen=True)
class Gpu:
    name: str | None = None
    cores: int | None = None
    utilization: int | None = None
    # Bytes that all processes hold. "In use system memory" leaves out a model that is loaded but idle.
    allocated: int | None = None


def read(timeout: float) -> Gpu | None:
    arguments = ("-a", "-r", "-d", "1", "-w", "0", "-c", "IOAccelerator")
    return parse(tools.run(str(system.path("/usr/sbin/ioreg")), *arguments, timeout=timeout))


def parse(output: str) -> Gpu | None:
    """None if no Apple GPU is listed. With nothing to list, ioreg prints nothing."""
    if not output.strip():
        return None
    # The registry's strings can hold control characters, which XML forbids.
    document = re.sub(r"[\0-\b\v\f\x0e-\x1f]", "", output[output.find("<plist") : output.rfind("</plist>")])
    try:
        entries = plistlib.loads(f"{document}</plist>".encode(), fmt=plistlib.FMT_XML)
    except Exception:  # plistlib lets out expat's errors, and several built-in ones.
        log.swallowed()
        entries = None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise tools.ToolError(f"ioreg's output is something other than a property list ({output[:60]!r})")
    for entry in entries:
        kind, name, figures = (entry.get(key) for key in ("IOClass", "model", "PerformanceStatistics"))
        if isinstance(kind, str) and kind.startswith("AGXAccelerator"):
            figures = figures if isinstance(figures, dict) else {}
            return Gpu(
                name=name.strip() or None if isinstance(name, str) else None,
                cores=_count(entry.get("gpu-core-count"), 1024),
                utilization=_count(figures.get("Device Utilization %"), 100),
                allocated=_count(figures.get("Alloc system memory"), 2**50),
            )
    return None


def _count(value: object, most: int) -> int | None:
    return value if type(value) is int and 0 <= value <= most else None
