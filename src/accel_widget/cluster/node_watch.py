"""One node as the kernel follows it: its one open request, the deadline for that, and its last reading."""

from __future__ import annotations

import math
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from accel_widget import log
from accel_widget.cluster.engine import Answer, Engine, Node, NodeState, Visit, in_short
from accel_widget.cluster.merging import reading_of
from accel_widget.cluster.reading import NodeReading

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
