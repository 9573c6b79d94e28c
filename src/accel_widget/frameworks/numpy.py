"""NumPy: measures an array, without running a subclass's code."""

from __future__ import annotations

import gc
import mmap
import sys
from collections.abc import Iterator
from itertools import chain
from typing import Any

from accel_widget.frameworks.contract import Framework, KnownError
from accel_widget.frameworks.objects import HOST, Block, Contents, is_a


def _ask(array: Any, name: str) -> Any:
    """An attribute as numpy.ndarray defines it, whatever a subclass has put in its place."""
    return getattr(sys.modules["numpy"].ndarray, name).__get__(array)


def _open_array(array: Any) -> Contents:
    # The collector sees a subclass's attributes, such as a mask, but neither the base nor the items.
    children = gc.get_referents(array)
    if _ask(array, "flags").owndata:
        address = _ask(array, "__array_interface__")["data"][0]
        blocks = [Block(HOST, address, _ask(array, "nbytes"), owner=array)]
        holds_objects = _ask(array, "dtype").hasobject
        return blocks, chain(children, _objects(array)) if holds_objects else children
    if issubclass(type(_ask(array, "base")), sys.modules["numpy"].ndarray):
        return (), [*children, _ask(array, "base")]  # A view holds all of its base, and nothing else.
    return [_borrowed(array)], [*children, _ask(array, "base")]


def _objects(array: Any) -> Iterator[object]:
    dtype = _ask(array, "dtype")
    if dtype.kind == "O":
        yield from _ask(array, "flat")
    for name in dtype.names or ():
        yield from _objects(_ask(array, "view")(sys.modules["numpy"].ndarray)[name])


def _borrowed(array: Any) -> Block:
    """The bytes that an array spans in a tensor, a mapped file or some other buffer."""
    start = _ask(array, "__array_interface__")["data"][0]
    shape = _ask(array, "shape")
    strides = _ask(array, "strides")
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    start += sum(reach for reach in reaches if reach < 0)
    size = 0 if 0 in shape else sum(map(abs, reaches)) + _ask(array, "itemsize")
    buffer = _ask(array, "base")
    if type(buffer) is memoryview:
        buffer = buffer.obj
    # A writable map that NumPy did not make is most often shared memory, and so is RAM.
    if type(buffer) is mmap.mmap and (is_a(array, "numpy", "memmap") or not _ask(array, "flags").writeable):
        return Block(HOST, start, size, is_mapped=True)
    # The search passes over an mmap, so it would not find a second holder of it. One reference is the
    # array's, and `unshared` shows what is added by asking.
    unshared = object()
    is_shared = sys.getrefcount(buffer) > sys.getrefcount(unshared) + 1
    is_passed_over = issubclass(type(buffer), mmap.mmap)
    return Block(HOST, start, size, held_elsewhere=is_shared and is_passed_over)


FRAMEWORK = Framework(
    (KnownError(r"(?m:^(?:_Array)?MemoryError:)", HOST, "out of memory"),),
    classes=(("numpy", "ndarray", _open_array),),
)
