"""Whether a thread is waiting for torch's DataLoader. Safe in the reader thread."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Collection
from types import FrameType

_MODULE = "torch.utils.data.dataloader"


def waiting_threads(threads: Collection[int]) -> list[int]:
    """Those of them that are inside a loader's `__next__`. No frame is kept, since it would keep tensors."""
    if _MODULE not in sys.modules:
        return []
    frames = _current_frames()
    return [thread for thread in threads if _is_in_loader(frames.get(thread))]


def _current_frames() -> dict[int, FrameType]:
    # Python 3.11 can deadlock if it collects garbage within this call (python/cpython#106883).
    is_guarded = sys.version_info[:2] == (3, 11) and gc.isenabled()
    if is_guarded:
        gc.disable()
    try:
        frames = sys._current_frames()
    finally:
        if is_guarded:
            gc.enable()
    # Our own frame would close a cycle through this dict, which would keep all the others.
    del frames[threading.get_ident()]
    return frames


def _is_in_loader(frame: FrameType | None) -> bool:
    while frame and not (frame.f_code.co_name == "__next__" and frame.f_globals.get("__name__") == _MODULE):
        frame = frame.f_back
    return frame is not None
