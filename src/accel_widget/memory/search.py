"""Walks all that some objects keep alive, once, within a bound on its time and on its own memory."""

from __future__ import annotations

import heapq
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

from accel_widget import log
from accel_widget.frameworks.objects import Block
from accel_widget.frameworks.torch_objects import Frontier, GraphReader
from accel_widget.memory.contents import FEW, STRIDE, Measure, Opener, measure_for, opener_for
from accel_widget.wording import MIB

# Time is counted in steps, of about a microsecond. To open a plain object is one.
LIMIT = 5_000_000
_STEPS_FOR_EMPTY = 1 / 16
_STEPS_FOR_VALUE = 1 / 12
_STEPS_FOR_BLOCK = 8
_STEPS_FOR_TURN = 4
_STEPS_FOR_OPERATION = 1.5
# Memory is counted in bytes, as measured on CPython.
_ROOM = 32 * MIB
_ROOM_FOR_NODE = 270
# torch makes a Python object for an operation when it is asked for.
_ROOM_FOR_OPERATION = 100
_ROOM_FOR_WAITING = 300
_ROOM_FOR_JOIN = 450
_ROOM_FOR_LINK = 32
_ROOM_FOR_WORK = 400
_ROOM_FOR_CLASS = 1000

# Takes a block and the node that holds it, and returns how many bytes it needed to keep that.
Keep = Callable[[Block, int], int]


class _Work(NamedTuple):
    """Objects that are still to be opened. It sorts by urgency."""

    # How many batches of long containers came before these objects and their parents.
    width: int
    # Falls with time. Newest first keeps the heap small.
    order: int
    node: int
    # One batch, or the rest of a long container.
    items: list[object] | Iterator[object]
    room: int


class Search:
    """Makes a graph of who keeps what alive. Node n is root n, and later nodes are shared objects.

    An object with a single reference needs no node: it is reached once, and belongs to whoever refers to
    it. That is true of most, which is how millions fit. Roots take turns, and within each the start of
    every container comes before the rest of any. So a dataset, which is wide, cannot use up the limit
    before a model, which is deep, is reached.

    Autograd graphs come last, all in one pass. An operation that holds nothing, as after backward(), needs
    no node either, so the graphs of a long list of losses take time but no room.
    """

    def __init__(self, keep: Keep, limit: int = LIMIT) -> None:
        # For each node, the nodes that it keeps alive.
        self.links: list[list[int]] = []
        # The nodes that were not searched to their end.
        self.cut: set[int] = set()
        self._keep = keep
        self._steps: float = limit
        self._limit = limit
        self._room = _ROOM
        self._order = count(0, -1)
        # By id, since a class or an object can define its own hash. `_alive` keeps the ids from reuse.
        self._nodes: dict[int, int] = {}
        self._openers: dict[int, Opener] = {}
        self._readers: dict[int, GraphReader] = {}
        self._measures: dict[int, Measure] = {}
        self._empty_classes: set[int] = set()
        self._alive: list[object] = []
        # For each node, the last one that was linked to it.
        self._last_parents: list[int] = []
        self._frontier = Frontier(self._join)
        self._joined: dict[tuple[int, int], int] = {}

    def run(self, roots: Sequence[object]) -> None:
        """Call it inside torch_objects.without_overrides()."""
        self.links = [[] for _ in roots]
        self._last_parents = [-1] * len(roots)
        heaps: deque[list[_Work]] = deque([] for _ in roots)
        for node, heap in enumerate(heaps):
            self._add(heap, 0, node, [roots[node]])
        saved: list[_Work] = []
        while (heaps or saved or self._frontier.waiting) and self._can_go_on():
            if heaps:
                heap = heaps.popleft()
                self._take_turn(heap)
                if heap:
                    heaps.append(heap)
            # The graphs wait for all who hold them, but not until a dataset has left them nothing.
            if not heaps or self._steps < self._limit / 2 or self._room_left() < _ROOM / 2:
                if saved:
                    self._take_turn(saved)
                else:
                    self._read_graphs(saved)
        self.cut.update(work.node for heap in (*heaps, saved) for work in heap)
        self.cut.update(node for _, node in self._frontier.waiting.values())
        # It refers back to the search, and a cycle would keep both until the next collection.
        del self._frontier
        self._nodes.clear()
        self._alive.clear()

    def _can_go_on(self) -> bool:
        return self._steps > 0 and self._room_left() > 0

    def _room_left(self) -> int:
        return self._room - len(self._frontier.waiting) * _ROOM_FOR_WAITING

    def _read_graphs(self, saved: list[_Work]) -> None:
        """Stops at an operation that holds something, since a saved tensor leads back into the graph."""
        frontier, nodes = self._frontier, self._nodes
        for _ in range(FEW):
            if saved or not frontier.waiting:
                return
            operation, node = frontier.pop()
            self._steps -= _STEPS_FOR_OPERATION
            try:
                if id(type(operation)) not in self._readers:
                    self._learn(type(operation))
                held, inputs = self._readers[id(type(operation))].read(operation)
                if held:
                    node = self._new_node(node, operation)
                    self._room -= _ROOM_FOR_OPERATION
                    self._add(saved, 0, node, held)
                for earlier in inputs:
                    if id(earlier) in nodes:
                        self._link(node, nodes[id(earlier)])
                    else:
                        frontier.add(earlier, node)
            except Exception:  # One odd operation costs only what is behind it.
                log.swallowed()
                self.cut.add(node)

    def _join(self, first: int, second: int) -> int:
        """A node for what both hold. Paths that part and meet again, as in an LSTM, get the same one."""
        first, second = sorted((first, second))
        if (first, second) not in self._joined:
            both = self._new_child(first)
            self._link(second, both)
            self._joined.update(dict.fromkeys([(first, second), (first, both), (second, both)], both))
            self._room -= _ROOM_FOR_JOIN
        return self._joined[first, second]

    def _add(self, heap: list[_Work], width: int, node: int, items: Iterable[object]) -> None:
        room = _ROOM_FOR_WORK + sys.getsizeof(items)
        self._room -= room
        batch = items if type(items) is list and len(items) <= 2 * FEW else iter(items)
        heapq.heappush(heap, _Work(width, next(self._order), node, batch, room))

    def _take_turn(self, heap: list[_Work]) -> None:
        work = heapq.heappop(heap)
        self._steps -= _STEPS_FOR_TURN
        if isinstance(work.items, list):
            self._room += work.room
            self._open_all(heap, work.width, work.node, work.items)
            return
        try:
            batch = list(islice(work.items, FEW))
        except RuntimeError:  # Another thread is changing the container.
            log.swallowed()
            self.cut.add(work.node)
            batch = []
        if len(batch) == FEW:
            heapq.heappush(heap, _Work(work.width + 1, *work[1:]))
        else:
            self._room += work.room
        batch = self._not_empty(batch)
        self._open_all(heap, work.width, work.node, batch)

    def _not_empty(self, items: list[object]) -> list[object]:
        """Nearly all of a tokenizer or a dataset is numbers and text, so this is what must be fast."""
        self._steps -= len(items) * _STEPS_FOR_EMPTY
        empty, measures = self._empty_classes, self._measures
        left = [item for item in items if id(type(item)) not in empty]
        if not left:
            return left
        self._steps -= len(left) * _STEPS_FOR_VALUE
        # A value that lies across no mark counts as nothing. See contents.py.
        return [
            item
            for item in left
            if (measure := measures.get(id(type(item)))) is None or -id(item) % STRIDE < measure(item)
        ]

    def _open_all(self, heap: list[_Work], width: int, node: int, batch: list[object]) -> None:
        gathered: list[object] = []
        for references, item in zip(_references(batch), batch, strict=True):
            if not self._can_go_on():
                self.cut.add(node)
                return
            self._steps -= 1
            if id(item) in self._nodes:
                self._link(node, self._nodes[id(item)])
                continue
            if (opener := self._openers.get(id(type(item))) or self._learn(type(item))) is None:
                continue
            try:
                if isinstance(opener, GraphReader):
                    self._frontier.add(item, node)
                    continue
                blocks, children = opener(item)
            except Exception:  # One odd object costs only itself.
                log.swallowed()
                self.cut.add(node)
                continue
            is_few = type(children) is list and len(children) <= FEW
            if is_few:
                children = self._not_empty(children)  # type: ignore[arg-type]
            # An object with nothing to follow is cheaper to open again than to remember, but for a value:
            # one label can fill a million rows.
            is_worth_a_node = children or (blocks and id(type(item)) in self._measures)
            is_shared = bool(is_worth_a_node) and references > _ONE_REFERENCE
            holder = self._new_node(node, item) if is_shared else node
            self._keep_all(blocks, holder)
            if is_shared or not is_few:
                self._add(heap, width, holder, children)
            else:
                gathered += children
            if len(gathered) >= FEW:
                self._add(heap, width, node, gathered)
                gathered = []
        if gathered:
            self._add(heap, width, node, gathered)

    def _keep_all(self, blocks: Iterable[Block], node: int) -> None:
        for block in blocks:
            if not self._can_go_on():
                self.cut.add(node)
                return
            self._steps -= _STEPS_FOR_BLOCK
            if block.size:
                self._room -= self._keep(block, node)

    def _learn(self, kind: type) -> Opener | GraphReader | None:
        if id(kind) in self._empty_classes or id(kind) in self._readers:
            return self._readers.get(id(kind))
        self._alive.append(kind)
        self._room -= _ROOM_FOR_CLASS
        opener = opener_for(kind)
        if opener is None:
            self._empty_classes.add(id(kind))
        elif isinstance(opener, GraphReader):
            self._readers[id(kind)] = opener
        else:
            self._openers[id(kind)] = opener
        if measure := measure_for(kind):
            self._measures[id(kind)] = measure
        return opener

    def _new_node(self, parent: int, item: object) -> int:
        node = self._nodes[id(item)] = self._new_child(parent)
        self._alive.append(item)
        self._room -= _ROOM_FOR_NODE
        return node

    def _new_child(self, parent: int) -> int:
        node = len(self.links)
        self.links.append([])
        self._last_parents.append(-1)
        self._link(parent, node)
        return node

    def _link(self, parent: int, child: int) -> None:
        # Every loss in a list leads to the same weights.
        if self._last_parents[child] != parent:
            self._last_parents[child] = parent
            self.links[parent].append(child)
            self._room -= _ROOM_FOR_LINK


def _references(batch: list[object]) -> list[int]:
    return list(map(sys.getrefcount, batch))


# Counting adds references of its own. Too low a count would cost only time: the object is opened again.
_ONE_REFERENCE = _references([object()])[0] + 1
