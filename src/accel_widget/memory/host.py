"""Measures what a release gives back on the host, where a freed block need not leave the process."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence

import psutil

from accel_widget import log
from accel_widget.frameworks import torch_tensors
from accel_widget.frameworks.blocks import HOST, Block
from accel_widget.memory.roots import Root
from accel_widget.memory.search import Search
from accel_widget.wording import MIB

# A process's resident size wanders by less than this on its own.
_NOISE = 16 * MIB
_ROOM_FOR_WATCH = 360


class HostWatch:
    """Make it before dropping some objects, and call `finish` once they are collected."""

    def __init__(self, doomed: Sequence[Root]) -> None:
        self._resident = resident()
        # No allocator counts host arrays, so each that might go is watched. By address: its size and owner.
        self._watched: dict[int, tuple[int, weakref.ref[object]]] = {}
        with torch_tensors.without_overrides():
            Search(self._watch).run([root.value for root in doomed])
        # A reference that is dead already would prove nothing: older torch gives only those.
        self._watched = {at: (n, owner) for at, (n, owner) in self._watched.items() if owner() is not None}

    def _watch(self, block: Block, node: int) -> int:
        if block.place != HOST or block.owner is None or block.address in self._watched:
            return 0
        self._watched[block.address] = (block.size, weakref.ref(block.owner))
        return _ROOM_FOR_WATCH

    def finish(self) -> tuple[int, int]:
        """The bytes that went back to the system, and the further bytes of arrays that were freed."""
        freed = sum(size for size, owner in self._watched.values() if owner() is None)
        self._watched.clear()
        # glibc keeps small freed blocks for the process until it is told to hand them back.
        with log.suppress(AttributeError, OSError, TypeError):  # Another C library.
            ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
        fall = max(self._resident - resident(), 0)
        if fall >= freed + _NOISE:
            return fall, 0
        # Where the two agree, the arrays' size is the exact one. Pages that a block shares stay resident.
        if fall >= freed - max(MIB, freed // 100):
            return (freed if fall else 0), 0
        return fall, freed - fall


def resident() -> int:
    with log.suppress(psutil.Error):
        return int(psutil.Process().memory_info().rss)
    return 0
