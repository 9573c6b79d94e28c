"""Which host addresses are a mapped file, whose pages the system takes back when it needs them."""

from __future__ import annotations

import bisect
from dataclasses import dataclass

from accel_widget import log

# Linux lists these as files, but they are shared or pinned memory.
_MEMORY = (b"/dev/", b"/run/shm/", b"/memfd:", b"/SYSV", b"/anon_hugepage")


@dataclass(frozen=True, slots=True)
class MappedFile:
    start: int
    end: int
    # The bytes that were changed in a private mapping, as by fine-tuning. They are real memory.
    written: int


class MappedFiles:
    """As they are now. It knows of none where there is no /proc."""

    def __init__(self) -> None:
        self._ranges = _ranges()
        self._starts = [start for start, _, _ in self._ranges]
        self._written: dict[int, int] | None = None

    def at(self, address: int) -> MappedFile | None:
        index = bisect.bisect(self._starts, address) - 1
        if index < 0 or address >= self._ranges[index][1]:
            return None
        start, end, is_private = self._ranges[index]
        return MappedFile(start, end, self._written_at(start) if is_private else 0)

    def _written_at(self, start: int) -> int:
        # Only on demand, since for this Linux goes through every page of the process.
        if self._written is None:
            self._written = _written()
        return self._written.get(start, 0)


def _ranges() -> list[tuple[int, int, bool]]:
    """The start and end of each mapped file in rising order, and whether it is private."""
    found = []
    with log.suppress(OSError, ValueError), open("/proc/self/maps", "rb") as lines:
        for line in lines:
            addresses, permissions, *_, path = line.split(maxsplit=5)
            if path.startswith(b"/") and not path.startswith(_MEMORY):
                start, end = addresses.split(b"-")
                found.append((int(start, 16), int(end, 16), permissions.endswith(b"p")))
    return found


def _written() -> dict[int, int]:
    """By the start of each mapping, the bytes that no file backs."""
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
