"""The nodes of one cluster: which of them to read, as they come and go, and what is known of each."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from accel_widget.cluster.engine import MOST_NODES, Engine, Node, NodeState
from accel_widget.cluster.node_watch import NodeWatch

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
