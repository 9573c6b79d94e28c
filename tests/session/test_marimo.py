from types import SimpleNamespace
from unittest.mock import Mock

from accel_widget.session.marimo import MarimoCells


def test_a_cell_between_two_frames_counts_as_a_change():
    supervisor = Mock(busy=False)
    supervisor.touch = lambda busy: setattr(supervisor, "busy", busy)
    session = SimpleNamespace(supervisor=supervisor, changes=0)
    cell = SimpleNamespace(runtime_state="running")
    kernel = Mock(graph=SimpleNamespace(cells={"a": cell}))
    MarimoCells(session).follow(kernel)
    (on_finish,) = kernel._hooks.add_on_finish.call_args.args
    during = session.changes

    cell.runtime_state = "idle"
    on_finish()
    assert (supervisor.busy, session.changes) == (False, during + 1)
    on_finish()
    assert session.changes == during + 1, "at rest, the cards are not built again"
