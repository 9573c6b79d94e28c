"""The thread that reads a cluster in rounds, for as long as a widget or a command wants it.

It is not the probes' reader thread, because a call to an engine's head can block.
"""

from __future__ import annotations

import concurrent.futures
import math
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from accel_widget import log
from accel_widget.cluster.dask_engine import DaskEngine
from accel_widget.cluster.engine import ClusterError, ClusterState, Engine, in_short
from accel_widget.cluster.joined import Joined, joined_cluster
from accel_widget.cluster.nodes import Nodes, without_repeats
from accel_widget.cluster.ray_engine import RayEngine
from accel_widget.system.threads import leave_signals_to_the_user
from accel_widget.text.advice import Advice, Message, python, setting
from accel_widget.text.host import this_notebook

_JOIN = {
    "Ray": python('import ray; ray.init(address="auto")'),
    "Dask": python('from dask.distributed import Client; client = Client("tcp://scheduler:8786")'),
}
NOT_JOINED = (
    Advice(
        f"{this_notebook().capitalize()} has not joined a cluster, and accel_widget never starts one. "
        "To join Ray's:",
        _JOIN["Ray"],
    ),
    Advice("To join Dask's, with your scheduler's address:", _JOIN["Dask"]),
)
# All in seconds. Each round costs every Dask worker a line in its log, and a large one costs the page.
_SHORTEST_ROUND, _ROUND_PER_NODE = 2.0, 0.04
# The readers stay this long after a command, since another often follows.
_AFTER_A_COMMAND = 10.0
_LOOK_FOR_ANSWERS = 0.05
# If this thread wakes this much later than it meant to, the user's code has held Python's lock.
_STALLED = 1.0
# In timeouts: the list of nodes, and the three steps of a reader's start.
_LONGEST_COMMAND = 5


class Settings(Protocol):
    interval: float
    pause_after: float
    timeout: float
    tpu_metrics_port: int


def _engine_for(joined: Joined) -> Engine:
    return RayEngine(joined) if joined.engine == "Ray" else DaskEngine(joined)


class ClusterWatcher:
    simulated = False

    def __init__(
        self,
        settings: Settings,
        find: Callable[[], Joined | None] = joined_cluster,
        engine_for: Callable[[Joined], Engine] = _engine_for,
    ) -> None:
        self._settings, self._find, self._engine_for = settings, find, engine_for
        self._state = ClusterState("", ())
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._thread: threading.Thread | None = None
        self._viewers: set[object] = set()
        self._wanted_until = -math.inf
        # Rounds: the last that has begun, that a command has asked for, and that is whole.
        self._round = self._commanded = self._served = 0
        self._listing_since = math.inf
        # The thread's own.
        self._joined: Joined | None = None
        self._last_engine: str | None = None
        self._nodes: Nodes | None = None

    @property
    def interval(self) -> float:
        """Between rounds."""
        return max(self._settings.interval, _SHORTEST_ROUND, _ROUND_PER_NODE * self._count_read())

    def _count_read(self) -> int:
        return sum(state.reading is not None for state in self._state.nodes)

    def latest(self) -> ClusterState:
        """Without waiting."""
        if self._is_head_silent():
            return ClusterState(self._state.engine, (), (self._no_list_in_time(),))
        return self._state

    def read(self) -> ClusterState:
        """Read every node afresh. Raises ClusterError if there is no list of them."""
        if (joined := self._find()) is None:
            raise ClusterError(*self._without_cluster().problem)
        if joined.is_inherited():
            raise ClusterError(
                f"A forked process cannot use its parent's connection to {joined.engine}. "
                "Look at the cluster from the process that joined it."
            )
        if joined.engine == "Dask" and joined.connection.asynchronous:
            prose = "This Dask client is asynchronous, so it cannot answer while a cell waits. Run:"
            command = "import asyncio; await asyncio.to_thread(accel_widget.cluster_snapshots)"
            raise ClusterError(Advice(prose, python(command)))
        end = time.monotonic() + _LONGEST_COMMAND * self._settings.timeout
        with self._lock:
            wanted = self._commanded = self._round + 1
            try:
                self._wanted_until = end
                self._wake()
                while self._served < wanted and not self._is_head_silent() and time.monotonic() < end:
                    self._changed.wait(self._settings.timeout / 20)
            finally:
                stay = min(_AFTER_A_COMMAND, self._settings.pause_after or math.inf)
                self._wanted_until = time.monotonic() + stay
                self._changed.notify_all()
        state = self.latest()
        if state.problem or self._served < wanted:
            raise ClusterError(*(state.problem or [self._no_list_in_time()]))
        return state

    def watch(self, viewer: object) -> None:
        """Go on reading until `forget`."""
        with self._lock:
            if viewer not in self._viewers:
                self._viewers.add(viewer)
                self._wake()

    def forget(self, viewer: object) -> None:
        with self._lock:
            if viewer in self._viewers:
                self._viewers.discard(viewer)
                if self._served >= self._commanded:
                    self._wanted_until = -math.inf
                self._changed.notify_all()

    def stop(self) -> None:
        with self._lock:
            thread, self._wanted_until = self._thread, -math.inf
            self._viewers.clear()
            self._changed.notify_all()
        if thread is not None and thread.is_alive():
            thread.join(2)

    def _without_cluster(self) -> ClusterState:
        if (engine := self._last_engine) is None:
            return ClusterState("", (), NOT_JOINED)
        prose = f"{this_notebook().capitalize()}'s connection to {engine} is closed. To join a cluster again:"
        return ClusterState(engine, (), (Advice(prose, _JOIN[engine]),), is_closed=True)

    def _is_head_silent(self) -> bool:
        return time.monotonic() - self._listing_since > self._settings.timeout

    def _no_list_in_time(self) -> Message:
        message = f"The head of the cluster did not list its nodes in {self._settings.timeout:g} s."
        return Advice(f"{message} If it is only slow, allow more time:", setting("timeout", 30))

    def _is_wanted(self) -> bool:
        return bool(self._viewers) or time.monotonic() < self._wanted_until

    def _wake(self) -> None:
        if self._thread not in threading.enumerate():
            self._thread = threading.Thread(target=self._run, name="accel_widget cluster", daemon=True)
            self._thread.start()
        self._changed.notify_all()

    def _run(self) -> None:
        leave_signals_to_the_user()
        try:
            self._loop()
        except Exception as error:  # It must not show in a cell, nor leave a command waiting.
            log.swallowed()
            self._state = ClusterState("", (), (f"Reading the cluster failed: {in_short(error)}.",))
            self._served = self._round = max(self._round, self._commanded)
            self._viewers, self._wanted_until = set(), -math.inf
        with log.suppress(Exception):
            self._leave()
        with self._lock:
            nodes = (state._replace(is_starting=bool(state.reading)) for state in self._state.nodes)
            self._state, self._thread = self._state._replace(nodes=tuple(nodes)), None
            if self._is_wanted():  # Someone has come while the readers were ending.
                self._wake()

    def _loop(self) -> None:
        began = shown_at = planned = -math.inf
        has_news = False
        while True:
            with self._lock:
                if not self._is_wanted():
                    return
                now = time.monotonic()
                for_command = self._served < self._commanded
                is_due = self._round < self._commanded or bool(self._viewers and now >= began + self.interval)
                self._round += is_due
            if self._nodes and now - planned > _STALLED:
                self._nodes.allow_more_time(now - planned)
            if is_due:
                began, shown_at, has_news = now, now, True
                self._list_nodes(for_command=for_command)
            nodes, now = self._nodes, time.monotonic()
            has_news |= bool(
                nodes and nodes.advance(self._round, self._request(), now, for_command=for_command)
            )
            is_whole = nodes is None or nodes.has_served(self._round)
            serves_command = for_command and (nodes is None or nodes.has_served(self._commanded))
            is_late = now >= shown_at + self.interval / 2  # A slow node must not hold up the others.
            if nodes and has_news and (is_whole or serves_command or is_late):
                self._show(nodes)
                shown_at, has_news = now, False
            with self._lock:
                if is_whole:
                    self._served = self._round
                elif serves_command:
                    self._served = self._commanded
                self._changed.notify_all()
                planned = max(began + self.interval if self._viewers else self._wanted_until, now)
                planned = planned if is_whole else min(planned, time.monotonic() + _LOOK_FOR_ANSWERS)
                if self._is_wanted() and self._round >= self._commanded:
                    self._changed.wait(planned - time.monotonic())

    def _request(self) -> dict[str, Any]:
        settings = self._settings
        return {
            "engine": self._joined and self._joined.engine,
            "timeout": settings.timeout,
            "tpu_metrics_port": settings.tpu_metrics_port,
            # A reader that has had no request for this long ends, as after the kernel's death.
            "stay": max(_AFTER_A_COMMAND + 2, 2 * self.interval + 2),
        }

    def _list_nodes(self, *, for_command: bool) -> None:
        if (joined := self._find()) != self._joined:
            self._leave()
        if joined is None:
            self._state = self._without_cluster()
            return
        self._last_engine = joined.engine
        try:
            self._nodes = self._nodes or Nodes(self._engine_for(joined), self._state.nodes)
        except ClusterError as refusal:
            log.swallowed()
            self._state = ClusterState(joined.engine, (), refusal.messages)
            return
        try:
            self._joined, self._listing_since = joined, time.monotonic()
            self._nodes.update_list(self._settings.timeout, time.monotonic(), for_command=for_command)
        except Exception as error:
            log.swallowed()
            self._leave()
            problem = f"{joined.engine} did not list its nodes: {in_short(error)}."
            is_slow = isinstance(error, concurrent.futures.TimeoutError)
            self._state = ClusterState(joined.engine, (), (self._no_list_in_time() if is_slow else problem,))
        finally:
            self._listing_since = math.inf

    def _show(self, nodes: Nodes) -> None:
        assert self._joined is not None
        # Two of Ray's nodes can share a machine, and each has its own share of the devices.
        states = nodes.states() if self._joined.engine == "Ray" else without_repeats(nodes.states())
        self._state = ClusterState(self._joined.engine, tuple(states))

    def _leave(self) -> None:
        nodes, self._nodes, self._joined = self._nodes, None, None
        if nodes is not None:
            nodes.end()
