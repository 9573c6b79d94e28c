"""Who shares each allocation. Memory goes only with its last holder, so this is what a `del` would gain."""

from __future__ import annotations

import bisect
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from accel_widget import log
from accel_widget.frameworks.objects import HOST, Block, Use
from accel_widget.memory.search import Search
from accel_widget.wording import MIB

# The numbers of the roots that keep something alive, in rising order.
Holders = tuple[int, ...]
# Ends a list of holders that is not whole: there are too many, or one is outside the search.
OTHERS = 2**31
_MOST_HOLDERS = 32
_MOST_COMBINATIONS = 20_000
# Below this, a root's sample of small values is mostly chance.
_LEAST_ESTIMATE = 4 * MIB

# A block as a node holds it. Packed, several times as many fit, and big-endian bytes sort by address.
_SIGHTING = struct.Struct(">HQQIB??")
_ROOM_FOR_SIGHTING = 80
# torch makes a Python object for a storage when it is first asked for.
_ROOM_FOR_STORAGE = 64
_ROOM_FOR_GRADIENT = 300


@dataclass
class Shares:
    # The bytes of each use, on each place, that just these roots hold, and whether they are a mapped file.
    # No byte is counted twice.
    sizes: Counter[tuple[Holders, str, Use, bool]]
    # The sizes of the gradients that nothing but their tensors hold, by place and address.
    gradients: dict[tuple[str, int], int]
    # The roots that were not searched to their end.
    cut: set[int]


@dataclass
class _Allocation:
    space: int
    start: int
    size: int
    holders: Holders
    uses: set[int]
    is_mapped: bool = False


def shares(roots: Sequence[object], limit: int) -> Shares:
    """Where too many roots share something to list them all, the earlier ones are listed."""
    files = MappedFiles()
    sightings = _Sightings(files)
    search = Search(sightings.keep, limit)
    search.run(roots)
    combinations = _Combinations()
    holders, cut = _holders_of_nodes(search, len(roots), combinations)
    del search
    found = Shares(Counter(), {}, cut)
    for place, allocation in sightings.allocations(holders, combinations):
        in_memory = allocation.size
        if allocation.is_mapped:
            file = files.at(allocation.start)
            in_memory = min(file.written, allocation.size) if file else 0
        for is_mapped, size in ((False, in_memory), (True, allocation.size - in_memory)):
            if size:
                found.sizes[allocation.holders, place, Use(min(allocation.uses)), is_mapped] += size
        if allocation.uses == {Use.GRADIENTS}:
            found.gradients[place, allocation.start] = in_memory
    _drop_small_estimates(found)
    return found


def _drop_small_estimates(found: Shares) -> None:
    """Or a model would now and then be listed for the name of one of its layers."""
    estimates = {key: found.sizes.pop(key) for key in list(found.sizes) if key[2] is Use.ESTIMATED}
    totals: Counter[int] = Counter()
    for (holders, *_), size in estimates.items():
        totals.update(dict.fromkeys(holders, size))
    for (holders, place, use, is_mapped), size in estimates.items():
        large = tuple(root for root in holders if root == OTHERS or totals[root] >= _LEAST_ESTIMATE)
        if large and large[0] != OTHERS:
            found.sizes[large, place, use, is_mapped] += size


class _Combinations:
    """Keeps one copy of each combination of holders."""

    def __init__(self) -> None:
        self._known: dict[Holders, Holders] = {}

    @property
    def is_full(self) -> bool:
        return len(self._known) >= _MOST_COMBINATIONS

    def join(self, first: Holders, second: Holders) -> Holders:
        if first is second or not second:
            return first
        joined = tuple(sorted({*first, *second}))
        if len(joined) > _MOST_HOLDERS:
            joined = (*joined[:_MOST_HOLDERS], OTHERS)
        if self.is_full and joined not in self._known and len(joined) > 1:
            joined = (joined[0], OTHERS)
        return self._known.setdefault(joined, joined)


def _holders_of_nodes(
    search: Search, roots: int, combinations: _Combinations
) -> tuple[list[Holders], set[int]]:
    """Also returns the roots that reach a node which was cut."""
    holders: list[Holders] = [()] * len(search.links)
    cut, in_crowd = set(), set()
    for root in range(roots):
        # Most nodes had the same holders before this root, and so have the same after it.
        joined: dict[Holders, Holders] = {}
        waiting = [root]
        while waiting and not combinations.is_full:
            node = waiting.pop()
            before = holders[node]
            if before and before[-1] == OTHERS:  # So is all that it leads to.
                in_crowd.add(root)
            elif not before or before[-1] != root:
                if before not in joined:
                    joined[before] = combinations.join(before, (root,))
                holders[node] = joined[before]
                waiting += search.links[node]
                if node in search.cut:
                    cut.add(root)
        if waiting:
            cut.add(root)
    if any(OTHERS in holders[node] for node in search.cut):
        cut |= in_crowd
    return holders, cut


class _Sightings:
    def __init__(self, files: MappedFiles) -> None:
        self._files = files
        self._packed: list[bytes] = []
        # Addresses can be compared only within a place, and only with others of their sort.
        self._spaces: dict[tuple[str, bool], int] = {}

    def keep(self, block: Block, node: int) -> int:
        space = self._spaces.setdefault((block.place, block.is_range), len(self._spaces))
        start, size = block.address, block.size
        file = self._files.at(start) if block.place == HOST and block.is_range else None
        if file and file.written:  # The changed pages go only with the whole mapping.
            start, size = file.start, file.end - file.start
        is_mapped = block.is_mapped or file is not None
        packed = _SIGHTING.pack(space, start, size, node, block.use, block.held_elsewhere, is_mapped)
        if self._packed and self._packed[-1] == packed:  # As for the rows of one tensor.
            return 0
        self._packed.append(packed)
        return _ROOM_FOR_SIGHTING + (_ROOM_FOR_GRADIENT if block.use is Use.GRADIENTS else _ROOM_FOR_STORAGE)

    def allocations(
        self, holders: Sequence[Holders], combinations: _Combinations
    ) -> Iterator[tuple[str, _Allocation]]:
        """Blocks that overlap are one allocation, and whoever holds a part of it keeps all of it."""
        spaces = list(self._spaces)
        self._packed.sort(reverse=True)
        current = None
        while self._packed:
            space, start, size, node, use, held_elsewhere, is_mapped = _SIGHTING.unpack(self._packed.pop())
            if not holders[node]:  # Its roots are among those that were cut.
                continue
            _, is_range = spaces[space]
            reach = current.size if current and is_range else 1
            if current is None or space != current.space or start >= current.start + reach:
                if current is not None:
                    yield spaces[current.space][0], current
                current = _Allocation(space, start, size, holders[node], set())
            current.size = max(current.size, start + size - current.start)
            current.uses.add(use)
            current.is_mapped |= is_mapped
            current.holders = combinations.join(current.holders, holders[node])
            if held_elsewhere:
                current.holders = combinations.join(current.holders, (OTHERS,))
        if current is not None:
            yield spaces[current.space][0], current


# Linux lists these as files, but they are shared or pinned memory.
_MEMORY = (b"/dev/", b"/run/shm/", b"/memfd:", b"/SYSV", b"/anon_hugepage")


class MappedFile(NamedTuple):
    start: int
    end: int
    # The bytes that were changed in a private mapping, as by fine-tuning. They are real memory.
    written: int


class MappedFiles:
    """As they are now. It knows of none where there is no /proc."""

    def __init__(self) -> None:
        # The start and end of each in rising order, and whether it is private.
        self._ranges: list[tuple[int, int, bool]] = []
        with log.suppress(OSError, ValueError), open("/proc/self/maps", "rb") as lines:
            for line in lines:
                addresses, permissions, *_, path = line.split(maxsplit=5)
                if path.startswith(b"/") and not path.startswith(_MEMORY):
                    start, end = addresses.split(b"-")
                    self._ranges.append((int(start, 16), int(end, 16), permissions.endswith(b"p")))
        self._starts = [start for start, _, _ in self._ranges]

    def at(self, address: int) -> MappedFile | None:
        index = bisect.bisect(self._starts, address) - 1
        if index < 0 or address >= self._ranges[index][1]:
            return None
        start, end, is_private = self._ranges[index]
        return MappedFile(start, end, self._written.get(start, 0) if is_private else 0)

    @cached_property
    def _written(self) -> dict[int, int]:
        """By the start of each mapping. Only on demand, since Linux goes through every page for it."""
        found: dict[int, int] = {}
        start = 0
        with log.suppress(OSError, ValueError), open("/proc/self/smaps", "rb") as lines:
            for line in lines:
                label, value, *_ = *line.split(maxsplit=2), b""
                if not label.endswith(b":"):
                    start = int(label.partition(b"-")[0], 16)
                elif label == b"Anonymous:":
                    found[start] = int(value) * 1024
        return found
