"""Whether this process has started Metal. torch.mps cannot say, and each of its calls would start it."""

from __future__ import annotations

import ctypes
from functools import cache, lru_cache
from typing import Any

from accel_widget import log


def is_started() -> bool:
    """macOS loads the GPU's driver bundle when a process first asks for a Metal device."""
    loader = _loader()
    return loader is not None and _has_driver(loader._dyld_image_count())


@cache
def _loader() -> Any:
    try:
        loader = ctypes.CDLL(None)
        loader._dyld_get_image_name.restype = ctypes.c_char_p
    except (AttributeError, OSError, TypeError):  # Not macOS.
        log.swallowed()
        return None
    return loader


@lru_cache(maxsize=1)
def _has_driver(images: int) -> bool:
    """There are about a thousand images, so they are read again only when their number changes."""
    name = _loader()._dyld_get_image_name
    return any(b"/AGXMetal" in (name(index) or b"") for index in reversed(range(images)))
