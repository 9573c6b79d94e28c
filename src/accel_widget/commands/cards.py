"""The commands that show live cards: `%accel`, `%accel demo` and `%accel cluster`."""

from __future__ import annotations

from json import dumps

from accel_widget.session.kernel import session
from accel_widget.text.reply import MistakeError
from accel_widget.widget.cards import AccelWidget, DemoWidget
from accel_widget.widget.live import show_in_cell


def cards() -> None:
    show_in_cell(AccelWidget())


def demo(machine: str = "nvidia") -> None:
    from accel_widget.demo.machine import CLUSTER, DemoSession, demo_names, simulations

    if machine.lower() == CLUSTER:
        from accel_widget.demo.cluster import DemoCluster
        from accel_widget.widget.cluster import ClusterWidget

        simulated = DemoCluster()
        show_in_cell(ClusterWidget(simulated, simulated.latest()))
    elif simulation := simulations().get(machine.lower()):
        show_in_cell(DemoWidget(DemoSession(simulation)))
    else:
        raise MistakeError(f"There is no demo machine {machine!r}. There are: {', '.join(demo_names())}.")


def cluster(*, json: bool = False) -> None:
    """Most notebooks have no cluster, and never import its code."""
    from accel_widget.cluster.engine import ClusterError
    from accel_widget.views.cluster import why_not_read
    from accel_widget.widget.cluster import ClusterWidget

    try:
        first = session().cluster.read()
    except ClusterError as error:
        raise MistakeError(*error.messages) from None
    if not json:
        show_in_cell(ClusterWidget(session().cluster, first))
        return
    nodes = [
        {
            "id": state.node.id,
            "address": state.node.address,
            "snapshot": state.reading.snapshot.to_dict() if state.reading else None,
            "reason": why_not_read(state, first.engine),
        }
        for state in first.nodes
    ]
    # A node to a line. Indented, a large cluster would pass what Jupyter's server lets a cell print.
    lines = ",\n".join(f"  {dumps(node)}" for node in nodes)
    print(f'{{"schema": 1, "engine": {dumps(first.engine.lower())}, "nodes": [\n{lines}\n]}}')
