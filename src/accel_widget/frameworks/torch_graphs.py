"""Reads autograd graphs, in an order that lets the search forget the operations that hold nothing."""

from __future__ import annotations

import gc
import heapq
import sys
from collections.abc import Callable
from typing import Any

from accel_widget import log
from accel_widget.frameworks.classes import built_in_fields


class GraphReader:
    """For the operations of one class, such as AddBackward0."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._inputs = fields["next_functions"].__get__
        self._variable = fields.get("variable")
        # Not the _saved_ fields: reading those unpacks them, which reruns a checkpointed forward pass.
        saved = [field.__get__ for name, field in fields.items() if name.startswith("_raw_saved_")]
        self._saved = saved if shows_saved_tensors() else []

    def read(self, operation: Any) -> tuple[list[object], list[object]]:
        """What it holds itself, and the operations that made its inputs."""
        held = gc.get_referents(operation)  # A function written in Python keeps what it likes on its ctx.
        if self._variable is not None:
            held.append(self._variable.__get__(operation))
        for field in self._saved:
            try:
                value = field(operation)
            except RuntimeError:  # After backward() a list of saved tensors is gone, and a single one None.
                log.swallowed()
                continue
            for saved in value if type(value) is tuple else (value,):
                if saved is not None and (tensor := saved.data) is not None:
                    held.append(tensor)
        return held, [earlier for earlier, _ in self._inputs(operation) if earlier is not None]


def reader_for(kind: type) -> GraphReader | None:
    """None for a class that is no operation of a graph."""
    fields = built_in_fields(kind)
    return GraphReader(fields) if "next_functions" in fields and "torch" in sys.modules else None


def shows_saved_tensors() -> bool:
    return hasattr(sys.modules["torch._C"]._autograd.SavedTensor, "data")


class Frontier:
    """The operations that were reached but not yet read, each with the search's node that holds it.

    The newest comes first, as in backward(). An operation is newer than its inputs, so by its turn every
    way to it has been taken, and it need not be remembered. Each thread numbers its own operations, so a
    graph that several built can be out of order. That costs only time: a part is read again.
    """

    def __init__(self, join: Callable[[int, int], int]) -> None:
        """`join` gives a node that two others hold."""
        self._join = join
        self._keys: list[int] = []
        self.waiting: dict[int, tuple[object, int]] = {}

    def add(self, operation: Any, node: int) -> None:
        # One number sorts faster than a pair.
        key = -(type(operation)._sequence_nr(operation) << 64 | id(operation))
        if key not in self.waiting:
            heapq.heappush(self._keys, key)
        elif (other := self.waiting[key][1]) != node:
            node = self._join(other, node)
        self.waiting[key] = operation, node

    def pop(self) -> tuple[object, int]:
        return self.waiting.pop(heapq.heappop(self._keys))
