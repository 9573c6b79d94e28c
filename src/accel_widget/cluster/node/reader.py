"""The reader's loop: a request on each line of stdin, and a reading on stdout for each.

It ends at an empty line, with its worker, or when no request has come in time.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from accel_widget.cluster.node.describe import Mismatches, describe_node
from accel_widget.cluster.node.placement import dask_placement, ray_placement
from accel_widget.cluster.reading import NodeReading, encode_reading
from accel_widget.probe import faults
from accel_widget.probe.samples import Sample
from accel_widget.probe.supervisor import ProbeResults, Supervisor
from accel_widget.system.host_description import machine_id
from accel_widget.system.waiting import readable
from accel_widget.vendors import VENDORS

# Seconds to wait for the first request. Each request says how long to wait for the next.
_FIRST_WAIT = 15.0
# Shares of the kernel's timeout. A hung device must be found, and the answer sent, before that is over.
_FOR_A_DEVICE, _FOR_AN_ANSWER = 0.5, 0.8


@dataclass
class _Settings:
    timeout: float = 0.0
    tpu_metrics_port: int = 0
    interval: float = 1.0
    pause_after: float = 0.0  # Never.


class _NoRecord:
    """Nothing is sampled between two requests."""

    wants_samples = follows_a_child = is_measuring = False

    file = None

    def rest(self) -> None:
        pass

    def tick(self) -> None:
        pass

    def take(self, samples: Sequence[Sample], complete_until: float) -> None:
        pass


class _Reader:
    def __init__(self) -> None:
        self._settings = _Settings()
        self.supervisor = Supervisor(self._settings, _NoRecord())
        self._mismatches = Mismatches()

    def read(self, request: Mapping[str, Any]) -> NodeReading:
        self._settings.timeout = _FOR_A_DEVICE * request["timeout"]
        self._settings.tpu_metrics_port = request["tpu_metrics_port"]
        probes = _without_old_figures(self.supervisor.read(within=_FOR_AN_ANSWER * request["timeout"]))
        if request["engine"] == "Ray":
            placement = ray_placement(probes.reports, request, os.environ)
        else:
            placement = dask_placement(probes.reports, request)
        return describe_node(probes, placement, self._mismatches)._replace(machine_ids=(machine_id(),))


def _without_old_figures(probes: ProbeResults) -> ProbeResults:
    """A driver that is only slow is not known to have a fault."""
    too_slow = faults.silence(None)._replace(is_ours=True)
    reports = (
        faults.without_driver(VENDORS[report.vendor], report, too_slow)
        if report.vendor in probes.late
        else report
        for report in probes.reports
    )
    return probes._replace(reports=tuple(reports))


def serve() -> None:
    reader = _Reader()
    unread = b""
    until = time.monotonic() + _FIRST_WAIT
    try:
        _answer('{"started":true}')
        while readable([0], until - time.monotonic()) and (data := os.read(0, 1 << 16)):
            *lines, unread = (unread + data).split(b"\n")
            for line in lines:
                if not line:
                    return
                request = json.loads(line)
                _answer(encode_reading(reader.read(request)))
                until = time.monotonic() + request["stay"]
    finally:
        reader.supervisor.stop()


def _answer(line: str) -> None:
    """The first line break ends whatever a preloaded library has printed."""
    print(f"\n{line}", flush=True)
