"""Who has a device node open. Only links are read: opening a compute node can take the device."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from accel_widget import log, system
from accel_widget.system import container, processes, recent
from accel_widget.wording import GIB, MIB

_UNITS = {"": 1, "KiB": 1024, "MiB": MIB, "GiB": GIB}
# How many processes that held nothing a live frame looks at again.
_SHARE = 200


class Descriptor(NamedTuple):
    pid: int
    number: int
    node: str


class Scan(NamedTuple):
    descriptors: tuple[Descriptor, ...]
    # False where some process is hidden from us, as other users' are, so that no match proves nothing.
    complete: bool
    # Whether we may read the descriptors of every process that /proc lists.
    all_readable: bool = True

    def holders(self, *nodes: str) -> list[int]:
        """A forked data loader inherits the descriptor, but the device is its parent's."""
        pids = list(dict.fromkeys(d.pid for d in self.descriptors if d.node in nodes))
        return [pid for pid in pids if processes.status_field(pid, "PPid") not in pids]


# By pattern, what each process had open (None: it is hidden), the longest unread first.
_last: dict[str, dict[int, list[Descriptor] | None]] = {}


def scan(pattern: str) -> Scan:
    """Every descriptor, in any process but this one, whose path ends in a match of `pattern`.

    For a live frame it reads the holders, the kernel, new processes, and the others a share at a time.
    """
    pids = {int(name) for name in os.listdir("/proc") if name.isdigit()}
    # With hidepid, /proc lists no process of another user, not even the first.
    complete = 1 in pids and not container.in_pid_namespace()
    pids.discard(os.getpid())
    earlier = _last.get(pattern, {}) if recent.is_live() else {}
    kernel = os.getppid()
    quiet = [pid for pid, found in earlier.items() if not found and pid in pids and pid != kernel]
    seen = {pid: earlier[pid] for pid in quiet[_SHARE:]}
    for pid in pids - seen.keys():
        try:
            seen[pid] = _descriptors(pid, pattern, os.listdir(f"/proc/{pid}/fd"))
        except (FileNotFoundError, ProcessLookupError):
            log.swallowed()
            seen[pid] = []
        except OSError:
            log.swallowed()
            seen[pid] = None
    _last[pattern] = seen
    holders = sorted(pid for pid, found in seen.items() if found)
    all_readable = None not in seen.values()
    return Scan(tuple(d for pid in holders for d in seen[pid] or ()), complete and all_readable, all_readable)


def own_nodes(pattern: str) -> tuple[str, ...]:
    """The matching nodes that this process has open."""
    try:
        return tuple(sorted({item.node for item in _descriptors(os.getpid(), pattern, _own_numbers())}))
    except OSError:
        log.swallowed()
        return ()


def _own_numbers() -> Iterable[str]:
    try:
        return os.listdir(f"/proc/{os.getpid()}/fd")
    except OSError as error:
        if error.errno != errno.EMFILE:
            raise
        log.swallowed()
    # Listing them takes one more. Finding none would pass for a runtime that has not started.
    return map(str, range(os.sysconf("SC_OPEN_MAX")))


def _descriptors(pid: int, pattern: str, numbers: Iterable[str]) -> list[Descriptor]:
    found, wanted = [], re.compile(f"(?:{pattern})$")
    for number in numbers:
        try:
            node = os.readlink(f"/proc/{pid}/fd/{number}")
        except FileNotFoundError:
            log.swallowed()
            continue
        if wanted.search(node):
            found.append(Descriptor(pid, int(number), node))
    return found


class DrmClient(NamedTuple):
    """One user of a DRM device, as its fdinfo describes it (the kernel's gpu/drm-usage-stats.rst)."""

    pid: int
    node: str
    fields: Mapping[str, str]

    def size(self, key: str) -> int | None:
        match = re.fullmatch(r"([0-9]{1,20}) *([KMG]iB|)", self.fields.get(key, ""))
        return int(match[1]) * _UNITS[match[2]] if match else None


def drm_clients(descriptors: Iterable[Descriptor]) -> list[DrmClient]:
    """Each client once, though duplicated and inherited descriptors all describe it."""
    sharing: dict[object, list[DrmClient]] = {}
    for item in descriptors:
        text = system.text(system.path(f"/proc/{item.pid}/fdinfo/{item.number}")) or ""
        fields = dict(re.findall(r"^([\w-]+):[ \t]*(.*?)\s*$", text, re.M))
        key = (item.node, fields.get("drm-client-id") or item)
        sharing.setdefault(key, []).append(DrmClient(item.pid, item.node, fields))
    return [_eldest(clients) for clients in sharing.values()]


def _eldest(clients: list[DrmClient]) -> DrmClient:
    pids = {client.pid for client in clients}
    return min(
        clients, key=lambda client: len(pids) > 1 and processes.status_field(client.pid, "PPid") in pids
    )
