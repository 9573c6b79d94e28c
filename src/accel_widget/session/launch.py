"""The environment with which this process was launched, which sets its allocation."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping

from accel_widget import log


def launch_environment() -> Mapping[str, str]:
    """Edits of os.environ do not show in it. Where it is lost, the current environment counts."""
    found: dict[str, str] = {}
    try:
        if sys.platform == "linux":
            with open("/proc/self/environ", "rb") as file:
                found = parse(file.read())
        else:
            import psutil

            with log.suppress(psutil.Error):
                found = psutil.Process().environ()
    except OSError:
        log.swallowed()
    return found or dict(os.environ)


def parse(block: bytes) -> dict[str, str]:
    """Empty for a block that setproctitle has written over, wholly or in part."""
    entries = block.removesuffix(b"\0").split(b"\0")
    if not all(b"=" in entry for entry in entries):
        return {}
    # Of two entries with one name, getenv finds the first.
    return dict(os.fsdecode(entry).split("=", 1) for entry in reversed(entries))
