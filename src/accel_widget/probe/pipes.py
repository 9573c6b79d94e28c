"""Waiting for pipes, on every system."""

from __future__ import annotations

import select
import sys
import time
from collections.abc import Sequence

from accel_widget import log

if sys.platform == "win32":
    import _winapi
    import msvcrt


def readable(descriptors: Sequence[int], timeout: float) -> list[int]:
    """Wait for any of some pipes."""
    if sys.platform == "win32":
        # Windows cannot wait on anonymous pipes, only look into them.
        def ready(descriptor: int) -> bool:
            try:
                return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0])
            except OSError:
                log.swallowed()
                return True

        deadline = time.monotonic() + timeout
        while not (found := [d for d in descriptors if ready(d)]) and time.monotonic() < deadline:
            time.sleep(0.02)
        return found
    poll = select.poll()  # Unlike select.select, it takes descriptors above 1023.
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(max(timeout, 0) * 1000)]
