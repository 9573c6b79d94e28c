"""The nodes of one cluster: which of them to read, as they come and go, and what is known of each.

A machine is given once, even where several of Dask's containers see its devices.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from accel_widget import log
from accel_widget.cluster.engine import MOST_NODES, Answer, Engine, Node, NodeState, Visit, in_short
from accel_widget.cluster.reading import DeviceUse, NodeReading, decode_reading
from accel_widget.model import Device, Finding, changed
from accel_widget.text.outside import printable

IDLE = "It is idle, and reading it would keep it from scaling down."
DEAD = "It has died, or was preempted."
TOO_MANY = f"Only {MOST_NODES} nodes are read."
# Seconds. Live rounds go on reading a node for this long after its work, which may only be between tasks.
_BETWEEN_TASKS = 6.0


class Nodes:
    """Changed by the watcher's thread alone."""

    def __init__(self, engine: Engine, earlier: Sequence[NodeState] = ()) -> None:
        """`earlier` are from before a pause. Their cards stay, marked as old, until there are new ones."""
        self._engine = engine
        self._listed: Sequence[Node] = ()
        # By node id.
        self._earlier = {state.node.id: state.reading for state in earlier}
        self._watches: dict[str, NodeWatch] = {}
        self._worked_at: dict[str, float] = {}

    def has_served(self, round_: int) -> bool:
        return all(watch.served >= round_ for watch in self._watches.values())

    def update_list(self, timeout: float, now: float, *, for_command: bool) -> None:
        """It waits for the cluster's head."""
        self._listed = self._engine.nodes(timeout, fresh=for_command)
        self._worked_at = {
            node.id: now if node.state == "working" else self._worked_at.get(node.id, -math.inf)
            for node in self._listed
            if node.state == "working" or (node.state == "idle" and not for_command)
        }
        wanted = [n for n in self._listed if now - self._worked_at.get(n.id, -math.inf) < _BETWEEN_TASKS]
        wanted.sort(key=lambda node: (not node.devices, node.id not in self._watches))
        by_id = {node.id: node for node in wanted[:MOST_NODES]}
        for id_ in self._watches.keys() - by_id.keys():
            self._watches.pop(id_).end()
        for id_, node in by_id.items():
            if id_ not in self._watches:
                self._watches[id_] = NodeWatch(self._engine, node, self._earlier.get(id_))
            self._watches[id_].node = node
        self._earlier = {}

    def advance(self, round_: int, request: Mapping[str, Any], now: float, *, for_command: bool) -> bool:
        """Returns whether any node's state has changed."""
        changes = [w.advance(round_, request, now, for_command=for_command) for w in self._watches.values()]
        return any(changes)

    def allow_more_time(self, seconds: float) -> None:
        for watch in self._watches.values():
            watch.allow_more_time(seconds)

    def states(self) -> list[NodeState]:
        return [self._state(node) for node in self._listed]

    def _state(self, node: Node) -> NodeState:
        if watch := self._watches.get(node.id):
            return watch.state._replace(node=node)
        reason = {"dead": DEAD, "idle": IDLE, "working": TOO_MANY}[node.state]
        return NodeState(node, None, reason, has_failed=node.state == "dead")

    def end(self) -> None:
        while self._watches:
            self._watches.popitem()[1].end()


STARTING = "Its reader is starting."
# Seconds. Live rounds leave a node that has failed alone for this long.
_RETRY_AFTER = 15.0
# In timeouts. After this long, a request is given up for a new visit.
_PATIENCE = 12


class NodeWatch:
    """Changed by the watcher's thread alone. Times are on the monotonic clock."""

    def __init__(self, engine: Engine, node: Node, earlier: NodeReading | None) -> None:
        self.node = node
        # The last round that `state` answers.
        self.served = 0
        self.state = NodeState(node, earlier, None if earlier else STARTING, is_starting=True)
        self._engine = engine
        self._visit: Visit | None = None
        self._request: Future[Answer] | None = None
        self._asked_in = 0
        self._asked_at = self._retry_at = -math.inf
        self._is_overdue = self._has_answered = False

    def advance(self, round_: int, request: Mapping[str, Any], now: float, *, for_command: bool) -> bool:
        """Take in an answer or its absence, and ask for `round_`. Returns whether `state` has changed."""
        before = self.state
        try:
            self._follow_request(request["timeout"], now)
            if self._is_overdue or (now < self._retry_at and not for_command):
                self.served = round_
            if self._request is None and self.served < round_:
                self._visit = self._visit or self._engine.visit(self.node)
                self._request = self._visit.ask(self.node, request)
                self._asked_in, self._asked_at = round_, now
        except Exception as error:
            log.swallowed()
            # A reader that worked may only have ended for want of requests. It gets a new start at once.
            if not self._has_answered:
                self._fail(f"It could not be read: {in_short(error)}.")
                self.served, self._retry_at = round_, now + _RETRY_AFTER
            self.end()
        return self.state is not before

    def allow_more_time(self, seconds: float) -> None:
        self._asked_at += seconds

    def end(self) -> None:
        if self._visit is not None:
            self._visit.end()
        self._visit, self._request, self._is_overdue, self._has_answered = None, None, False, False

    def _follow_request(self, timeout: float, now: float) -> None:
        if self._request is None or self._visit is None:
            return
        silence = now - max(self._asked_at, self._visit.heard_at)
        if self._request.done():
            answer, self._request = self._request.result(), None
            if self._is_overdue:  # Its figures may be from before the silence, so it is asked again.
                self._is_overdue, self.served = False, 0
            else:
                self.state, self.served = NodeState(self.node, reading_of(answer)), self._asked_in
                self._has_answered = True
        elif silence > _PATIENCE * timeout:
            self.end()
        elif silence > timeout and not self._is_overdue:
            self._is_overdue = True
            self._fail(f"It did not answer in {timeout:g} s.")

    def _fail(self, reason: str) -> None:
        self.state = NodeState(self.node, None, reason, has_failed=True)


def reading_of(answer: Answer) -> NodeReading:
    reading = _merged({printable(name): decode_reading(text) for name, text in answer.readings.items()})
    if not answer.silent:
        return reading
    message = f"These workers did not answer, so their devices may be missing: {', '.join(answer.silent)}."
    fix = "A task that holds Python's lock for long can do that. They are asked again by themselves."
    findings = (
        *reading.snapshot.findings,
        Finding("cluster.worker-silent", "warning", printable(message), fix),
    )
    return reading._replace(snapshot=changed(reading.snapshot, findings=findings))


def without_repeats(nodes: Iterable[NodeState]) -> list[NodeState]:
    """Pods of one machine have addresses of their own. Those that share a device become the first of them."""
    states = list(nodes)
    # As positions in `states`: the first node to see each device, and the first of each node's group.
    first_to_see: dict[tuple[str, str], int] = {}
    first_in_group = list(range(len(states)))
    for position, state in enumerate(states):
        keys = _device_keys(state.reading) if state.reading else []
        # A pod that sees the whole machine joins pods that share nothing with each other.
        related = {first_in_group[first_to_see.setdefault(key, position)] for key in keys} | {position}
        if len(related) > 1:
            first_in_group = [min(related) if first in related else first for first in first_in_group]
    groups: dict[int, dict[str, NodeState]] = {}
    for first, state in zip(first_in_group, states, strict=True):
        groups.setdefault(first, {})[state.node.address] = state
    return [_as_one(group) for group in groups.values()]


def _device_keys(reading: NodeReading) -> list[tuple[str, str]]:
    return [(machine, use.identity) for machine in reading.machine_ids for use in reading.uses.values()]


def _as_one(group: Mapping[str, NodeState]) -> NodeState:
    first, *others = group.values()
    if not others:
        return first
    return first._replace(reading=_merged({name: s.reading for name, s in group.items() if s.reading}))


def _merged(readings: Mapping[str, NodeReading]) -> NodeReading:
    """Each device as it is seen where most is known of it. The keys name the containers."""
    # The one that sees most keeps its ids. Dask's own order is that of its workers' random ports.
    readings = dict(sorted(readings.items(), key=lambda item: (-len(item[1].uses), item[0])))
    first, *others = readings.values()
    if not others:
        return first
    best: dict[str, tuple[str, Device]] = {}
    for name, reading in readings.items():
        for device in reading.snapshot.devices:
            identity = reading.uses[device.id].identity
            so_far = best.get(identity)
            if not so_far or _knowledge(reading, device) > _knowledge(readings[so_far[0]], so_far[1]):
                best[identity] = name, device
    ids = _UniqueIds()
    devices: list[Device] = []
    uses: dict[str, DeviceUse] = {}
    findings = [f for reading in readings.values() for f in reading.snapshot.findings if f.device is None]
    for name, device in best.values():
        use = readings[name].uses[device.id]
        renamed = ids.rename(device, use, name)
        devices.append(renamed)
        uses[renamed.id] = use
        findings += _about(device.id, readings[name].snapshot.findings, renamed.id)
        if device.parent and renamed.parent:  # A card with partitions need not be listed itself.
            findings += _about(device.parent, readings[name].snapshot.findings, renamed.parent)
    snapshot = changed(first.snapshot, devices=tuple(devices), findings=tuple(dict.fromkeys(findings)))
    versions = dict.fromkeys(version for reading in readings.values() for version in reading.versions)
    machines = dict.fromkeys(machine for reading in readings.values() for machine in reading.machine_ids)
    return first._replace(snapshot=snapshot, uses=uses, versions=tuple(versions), machine_ids=tuple(machines))


def _knowledge(reading: NodeReading, device: Device) -> tuple[bool, int, int, bool]:
    named = sum(holder.name is not None for holder in device.holders or ())
    # A device is the engine's if the workers of any container can use it.
    allocated = (False, None, True).index(device.allocated)
    return bool(reading.uses[device.id].assigned_to), allocated, named, device.state != "unavailable"


def _about(old_id: str, findings: Sequence[Finding], new_id: str) -> list[Finding]:
    """A fix keeps the old id, since its commands are for that container."""

    def reworded(message: str) -> str:
        return re.sub(rf"{re.escape(old_id)}(?!\.?\d)", lambda _: new_id, message)

    return [
        replace(f, device=new_id, marked_message=reworded(f.marked_message))
        for f in findings
        if f.device == old_id
    ]


class _UniqueIds:
    """Each container numbers its own devices from 0. A second nvidia:0 gets @ and its container's name."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        # The ids of cards that are split, by PCI address. Their slices can come from several containers.
        self._cards: dict[str, str] = {}

    def rename(self, device: Device, use: DeviceUse, container: str) -> Device:
        if device.parent is None and not use.split:
            return changed(device, id=self._take(device.id, container))
        own_card = device.parent or device.id
        if (address := device.pci or own_card) not in self._cards:
            self._cards[address] = self._take(own_card, container)
        card = self._cards[address]
        if device.parent is None:
            return changed(device, id=card)
        whole, at, name = card.partition("@")
        number = device.id.partition("@")[0].partition(".")[2]
        return changed(device, id=self._take(f"{whole}.{number}{at}{name}", container), parent=card)

    def _take(self, id_: str, container: str) -> str:
        id_ = f"{id_}@{container}" if id_ in self._taken else id_
        self._taken.add(id_)
        return id_
