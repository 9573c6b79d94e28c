"""The nodes of one cluster: which of them to read, as they come and go, and what is known of each."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from accel_widget import log
from accel_widget.cluster.engine import MOST_NODES, Answer, Engine, Node, NodeState, Visit, in_short
from accel_widget.cluster.merging import reading_of
from accel_widget.cluster.reading import NodeReading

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
