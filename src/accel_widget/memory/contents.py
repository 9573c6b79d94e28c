"""How to look inside an object of each class, without running its code or copying a large container.

A table can hold many millions of plain values, such as text and bytes. The search has no room to remember
each one. So memory is marked at every STRIDE bytes, and a small value counts as STRIDE bytes if it lies
across a mark, and as nothing otherwise. Whoever reaches a value gets the same answer, so text that is
repeated or shared counts once, like any other block.
"""

from __future__ import annotations

import builtins
import ctypes
import datetime
import decimal
import functools
import gc
import traceback
import types
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, cast

from accel_widget import log
from accel_widget.frameworks import all_frameworks, torch_objects
from accel_widget.frameworks.objects import (
    HOST,
    Block,
    Contents,
    Use,
    attributes,
    built_in_fields,
    class_attribute,
    loaded_class,
)

# A container with more items than this is read bit by bit.
FEW = 256
_EMPTY = (int, float, complex, type, types.ModuleType, types.CodeType)
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
# Through these, a progress bar or a logger would seem to hold every variable of the notebook.
_PLUMBING = ("IPython", "ipykernel", "jupyter_client", "logging", "tornado", "zmq", "accel_widget")
# Py_TPFLAGS_HAVE_GC. The collector sees nothing inside a class without it.
_CAN_REFER = 1 << 14
_LARGEST_CACHE = 100_000

Opener = Callable[[Any], Contents]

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


def opener_for(kind: type) -> Opener | torch_objects.GraphReader | None:
    """None for a class whose objects can keep nothing alive that counts."""
    if measure := measure_for(kind):
        return partial(_open_value, measure)
    if issubclass(kind, bytearray):
        return _open_bytearray
    if issubclass(kind, _EMPTY) or _is_plumbing(kind):
        return None
    for module, name, open_ in _FRAMEWORK_CLASSES:
        if issubclass(kind, loaded_class(module, name)):
            return open_
    for exact, open_ in _PYTHON_CLASSES:
        if kind is exact:
            return open_
    for container in _CONTAINERS:
        if issubclass(kind, container):
            return partial(_open_container, container)
    if reader := torch_objects.reader_for(kind):
        return reader
    return _open_object if class_attribute(kind, "__flags__") & _CAN_REFER else None


def _is_plumbing(kind: type) -> bool:
    # Colab and others have a shell class of their own.
    homes = (class_attribute(base, "__dict__").get("__module__") for base in class_attribute(kind, "__mro__"))
    return any(type(home) is str and home.partition(".")[0] in _PLUMBING for home in homes)


def _open_object(item: object) -> Contents:
    # The collector's view: attributes, slots and items, with no property or __iter__ in the way.
    return (), gc.get_referents(item)


def _open_container(container: Any, item: Any) -> Contents:
    """`container` is the built-in class that the item's own is, or is derived from."""
    blocks = torch_objects.state_dict_blocks(item) if container is dict else ()
    if container.__len__(item) <= FEW:
        return blocks, gc.get_referents(item)
    of_keys: Iterable[object] = container.values(item) if container is dict else ()
    return blocks, chain(_fields(item), of_keys, container.__iter__(item))


def _fields(item: object) -> list[object]:
    """What a subclass of a container keeps beside its items."""
    found: list[object] = [attributes(item)]
    for field in built_in_fields(type(item)).values():
        if type(field) is types.MemberDescriptorType:
            with log.suppress(AttributeError):  # An empty slot.
                found.append(field.__get__(item))
    return found


def _open_dict(items: dict[object, object]) -> Contents:
    # A module's globals belong to the module, not to each function or frame that refers to them.
    if "__builtins__" in items or items is vars(builtins):
        return (), []
    children = gc.get_referents(items) if len(items) <= FEW else chain(items.values(), items)
    return torch_objects.state_dict_blocks(items), children


def _open_sequence(items: Sequence[object]) -> Contents:
    return (), list(items) if len(items) <= FEW else iter(items)


def _open_function(function: types.FunctionType) -> Contents:
    return (), [function.__closure__, function.__defaults__, function.__kwdefaults__]


def _open_cached_function(function: Any) -> Contents:
    if function.cache_info().currsize > _LARGEST_CACHE:
        raise MemoryError("The collector would list the whole cache at once.")
    return _open_object(function)


def _open_traceback(start: types.TracebackType) -> Contents:
    return (), [frame for frame, _ in traceback.walk_tb(start)]


def _open_frame(frame: types.FrameType) -> Contents:
    # Not f_locals, which before Python 3.13 leaves a copy that keeps the locals alive.
    return (), [item for item in gc.get_referents(frame) if type(item) is not types.FrameType]


_FRAMEWORK_CLASSES: Sequence[tuple[str, str, Opener]] = [
    entry for framework in all_frameworks().values() for entry in framework.classes
]
_PYTHON_CLASSES: Sequence[tuple[type, Opener]] = (
    (dict, _open_dict),
    (list, _open_sequence),
    (tuple, _open_sequence),
    (types.FunctionType, _open_function),
    (type(functools.cache(len)), _open_cached_function),
    (types.TracebackType, _open_traceback),
    (types.FrameType, _open_frame),
)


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


def _open_value(measure: Measure, item: Any) -> Contents:
    size = measure(item)
    if size < STRIDE:
        return _sampled(id(item), size), []
    if issubclass(type(item), bytes):  # By their address, since an array or a tensor can borrow them.
        return [Block(HOST, _start_of_bytes(ctypes.py_object(item)), bytes.__len__(item))], []
    return [Block(HOST, id(item), size, is_range=False)], []


def _open_bytearray(item: bytearray) -> Contents:
    start = _start_of_bytearray(ctypes.py_object(item))
    size = bytearray.__len__(item)
    if size < STRIDE:
        return _sampled(start, size), gc.get_referents(item)
    return [Block(HOST, start, size)], gc.get_referents(item)


def _sampled(start: int, size: int) -> list[Block]:
    if -start % STRIDE < size:
        return [Block(HOST, start, STRIDE, Use.ESTIMATED, is_range=False)]
    return []
