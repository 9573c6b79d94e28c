"""The live cards of a cluster. They have no buttons, since the engine places the work."""

from __future__ import annotations

import math
import time
from typing import Any

from accel_widget.cluster.engine import ClusterState
from accel_widget.cluster.watcher import ClusterWatcher
from accel_widget.demo.cluster import DemoCluster
from accel_widget.session.kernel import session
from accel_widget.text.reply import as_text
from accel_widget.usage.record import UsageRecord
from accel_widget.views.cluster import build_cluster_view, cluster_info
from accel_widget.widget.frames import TimelineFeed, as_json
from accel_widget.widget.live import LiveWidget, fallback_html

# With the tab closed, the server keeps every message, so a long cell gets no more than this in a second.
_BYTES_IN_A_LONG_CELL = 5000


class ClusterFrames:
    """Every frame says that the kernel is there. The cards are sent when a round has ended."""

    def __init__(self, watcher: ClusterWatcher | DemoCluster, first: ClusterState) -> None:
        self._watcher = watcher
        self.timeline = TimelineFeed(UsageRecord())  # A cluster has none.
        self.view_json = ""
        self._serial, self._built_at = 0, -math.inf
        self._build_view(first)

    def next(self) -> dict[str, Any]:
        cluster = self._watcher.latest()
        if cluster is not self._built_from and time.monotonic() - self._built_at >= self._shortest_gap():
            self._build_view(cluster)
        return self.frame()

    def frame(self) -> dict[str, Any]:
        return {"time": time.time(), "viewSerial": self._serial, "news": self.timeline.news()}

    def _shortest_gap(self) -> float:
        return len(self.view_json) / _BYTES_IN_A_LONG_CELL if session().supervisor.is_in_long_cell else 0

    def _build_view(self, cluster: ClusterState) -> None:
        self.view, self._built_from, self._built_at = build_cluster_view(cluster), cluster, time.monotonic()
        self._serial += 1
        every = round(max(self._watcher.interval, self._shortest_gap(), session().supervisor.interval))
        self.view_json = as_json({"serial": self._serial, "cluster": {**self.view, "every": every}})


class ClusterWidget(LiveWidget):
    def __init__(self, watcher: ClusterWatcher | DemoCluster, first: ClusterState) -> None:
        self._watcher, self._is_simulated = watcher, watcher.simulated
        self._cluster_frames = ClusterFrames(watcher, first)
        super().__init__()

    def _first_frame(self) -> tuple[ClusterFrames, dict[str, Any]]:
        self._supervisor.touch()
        return self._cluster_frames, self._cluster_frames.frame()

    def _listen(self) -> None:
        self._supervisor.listen(self._push, hardware=False)
        self._is_listening = True
        self._follow_pause()

    def _stop_listening(self) -> None:
        super()._stop_listening()
        self._is_listening = False
        self._follow_pause()

    def _push(self) -> None:
        self._follow_pause()
        super()._push()

    def _follow_pause(self) -> None:
        with self._lock:
            if self._is_listening and not self._supervisor.paused:
                self._watcher.watch(self)
            else:
                self._watcher.forget(self)

    def _ipython_display_(self, **_: object) -> None:
        view = self._cluster_frames.view
        html = fallback_html(cluster_info(view, is_dated_above=True), self._snapshot_class, is_local=False)
        self._display_after(
            {"text/html": html, "text/plain": as_text(cluster_info(view), indent_commands=True)}
        )
