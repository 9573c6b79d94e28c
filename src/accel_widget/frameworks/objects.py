"""The user's objects: the blocks of memory that they hold, and questions that run none of their code."""

from __future__ import annotations

import enum
import gc
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

HOST = "cpu"

# A class written in C, or one with __slots__, has these in place of properties.
_BUILT_IN_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)


class Use(enum.IntEnum):
    """What the bytes are for. Where two holders disagree, the lower number is right."""

    # Before weights, since a dict of gradients by name looks like a state dict.
    GRADIENTS = 1
    WEIGHTS = 2
    OPTIMIZER_STATE = 3
    OTHER = 4
    # Small values such as strings, of which a sample stands for all.
    ESTIMATED = 5


class Block(NamedTuple):
    # torch's full name for its device, or cpu.
    place: str
    address: int
    size: int
    use: Use = Use.OTHER
    # False where the address only names the block, and says nothing of which others it overlaps.
    is_range: bool = True
    # The object with which the bytes are freed, where that is known.
    owner: object = None
    # True where something that the search cannot follow holds the bytes too.
    held_elsewhere: bool = False
    # True where the object itself shows that the bytes are a file on disk.
    is_mapped: bool = False


# An object's own blocks, and the objects that it keeps alive. Those are a list only where they are few.
Contents = tuple[Iterable[Block], Iterable[object]]


def full_name(torch_device: str) -> str:
    return torch_device if ":" in torch_device else f"{torch_device}:0"


def loaded_class(module: str, name: str) -> tuple[type, ...]:
    """For issubclass(): a framework's class, or nothing if the user has not imported it."""
    found = attributes(sys.modules.get(module)).get(name)
    return (found,) if issubclass(type(found), type) else ()  # type: ignore[return-value]


def live_instances(classes: Iterable[type]) -> list[Any]:
    """Of these classes and their subclasses."""
    kinds = list(classes)
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    # An instance refers to its class. gc.get_objects() would hold tuples that other threads are building.
    wanted = tuple(kinds)
    return [item for item in gc.get_referrers(*wanted) if issubclass(type(item), wanted)]


def is_a(item: object, module: str, name: str) -> bool:
    """isinstance() is no use here: it asks an object for its __class__."""
    return issubclass(type(item), loaded_class(module, name))


def class_attribute(kind: type, name: str) -> Any:
    """`__name__`, `__mro__` and the like, past any metaclass."""
    return type.__dict__[name].__get__(kind)


def class_name(kind: type) -> str:
    return str.__str__(class_attribute(kind, "__name__"))


def built_in_fields(kind: type) -> dict[str, Any]:
    """The descriptors of a class and its bases that can be read safely, by name."""
    return {
        name: field
        for base in reversed(class_attribute(kind, "__mro__"))
        for name, field in list(class_attribute(base, "__dict__").items())
        if issubclass(type(field), _BUILT_IN_FIELDS)
    }


def attributes(item: object) -> Mapping[str, Any]:
    """vars(), past any property or __getattribute__. Empty for an object without attributes."""
    for base in class_attribute(type(item), "__mro__"):
        field = class_attribute(base, "__dict__").get("__dict__")
        if issubclass(type(field), _BUILT_IN_FIELDS):
            found = field.__get__(item)
            return found if type(found) is dict else {}
    return {}
