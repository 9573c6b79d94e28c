"""`%accel cluster`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from IPython.core.error import UsageError

from accel_widget.cluster.engine import ClusterError, ClusterState
from accel_widget.session.demo_cluster import DemoCluster
from accel_widget.session.kernel import session
from accel_widget.ui.cluster_view import why_not_read

if TYPE_CHECKING:
    from accel_widget.ui.cluster_widget import ClusterWidget


def open_widget() -> ClusterWidget:
    first = _read()
    from accel_widget.ui.cluster_widget import ClusterWidget

    return ClusterWidget(session().cluster, first)


def open_demo() -> ClusterWidget:
    from accel_widget.ui.cluster_widget import ClusterWidget

    demo = DemoCluster()
    return ClusterWidget(demo, demo.latest())


def print_as_json() -> None:
    """A node to a line. Indented, a large cluster would pass what Jupyter's server lets a cell print."""
    cluster = _read()
    nodes = [
        {
            "id": state.node.id,
            "address": state.node.address,
            "snapshot": state.reading.snapshot.to_dict() if state.reading else None,
            "reason": why_not_read(state, cluster.engine),
        }
        for state in cluster.nodes
    ]
    lines = ",\n".join(f"  {json.dumps(node)}" for node in nodes)
    print(f'{{"schema": 1, "engine": {json.dumps(cluster.engine.lower())}, "nodes": [\n{lines}\n]}}')


def _read() -> ClusterState:
    try:
        return session().cluster.read()
    except ClusterError as error:
        raise UsageError(str(error)) from None
