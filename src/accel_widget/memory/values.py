"""Measures text, bytes and the other plain values that fill a table, of which there can be many millions.

The search has no room to remember each one. So memory is marked at every STRIDE bytes, and a small value
counts as STRIDE bytes if it lies across a mark, and as nothing otherwise. Whoever reaches a value gets the
same answer, so text that is repeated or shared counts once, like any other block.
"""

from __future__ import annotations

import ctypes
import datetime
import decimal
import gc
from collections.abc import Callable
from typing import Any, cast

from accel_widget.frameworks.blocks import HOST, Block, Contents, Use

# A prime, so that the marks do not keep to one position in the allocator's pools.
STRIDE = 130_003
# Python's own numbers are left out: measuring them would halve the search's reach in a tokenized dataset.
_WITH_SUBCLASSES: tuple[Any, ...] = (str, bytes)
_EXACTLY: tuple[Any, ...] = (decimal.Decimal, datetime.date, datetime.datetime)

Measure = Callable[[Any], int]

# Unlike a memoryview, these do not stop another thread from resizing a bytearray.
_GIVES_ADDRESS = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)
_start_of_bytes = _GIVES_ADDRESS(("PyBytes_AsString", ctypes.pythonapi))
_start_of_bytearray = _GIVES_ADDRESS(("PyByteArray_AsString", ctypes.pythonapi))


def measure_for(kind: type) -> Measure | None:
    """None for a class that is no plain value. sys.getsizeof() would run a subclass's code."""
    for plain in _WITH_SUBCLASSES:
        if issubclass(kind, plain):
            return cast(Measure, plain.__sizeof__)
    for exact in _EXACTLY:
        if kind is exact:
            return cast(Measure, exact.__sizeof__)
    return None


def is_small(item: object) -> bool:
    measure = measure_for(type(item))
    return measure is not None and measure(item) < STRIDE


def open_value(measure: Measure, item: Any) -> Contents:
    size = measure(item)
    if size < STRIDE:
        return _sampled(id(item), size), []
    if issubclass(type(item), bytes):  # By their address, since an array or a tensor can borrow them.
        return [Block(HOST, _start_of_bytes(ctypes.py_object(item)), bytes.__len__(item))], []
    return [Block(HOST, id(item), size, is_range=False)], []


def open_bytearray(item: bytearray) -> Contents:
    start = _start_of_bytearray(ctypes.py_object(item))
    size = bytearray.__len__(item)
    if size < STRIDE:
        return _sampled(start, size), gc.get_referents(item)
    return [Block(HOST, start, size)], gc.get_referents(item)


def _sampled(start: int, size: int) -> list[Block]:
    if -start % STRIDE < size:
        return [Block(HOST, start, STRIDE, Use.ESTIMATED, is_range=False)]
    return []
