"""Rounds, deadlines and endings, with a stand-in for the engine."""

import sys
import threading
from types import SimpleNamespace

import pytest

from accel_widget.cluster import nodes
from accel_widget.cluster.engine import MOST_NODES, ClusterError, Node
from accel_widget.cluster.joined import Joined
from accel_widget.cluster.watcher import ClusterWatcher
from accel_widget.session.settings import Settings
from accel_widget.text.html import as_html
from accel_widget.text.reply import as_text
from accel_widget.views.cluster import build_cluster_view, cluster_info

from rig import until
from rig.engine import Engine


@pytest.fixture
def watch():
    watchers = []

    def start(engine, timeout=20):
        settings = Settings()
        settings.timeout = timeout
        watchers.append(engine.watcher(settings))
        return watchers[-1]

    yield start
    for watcher in watchers:
        watcher.stop()
    assert "accel_widget cluster" not in [thread.name for thread in threading.enumerate()]


def reasons(cluster):
    return [state.reason for state in cluster.nodes]


def test_a_node_that_hangs_fails_or_sends_nonsense_costs_only_itself(watch):
    engine = Engine(4)
    good = engine.answers["n0"]
    engine.answers |= {"n0": None, "n1": RuntimeError("gone\x1b[2J\nand more"), "n2": ['{"snapshot": 1}']}
    watcher = watch(engine, timeout=0.5)
    hung, failed, garbled, healthy = reasons(watcher.read())
    assert (hung, failed, healthy) == (
        "It did not answer in 0.5 s.",
        "It could not be read: gone\ufffd[2J.",
        None,
    )
    assert garbled.startswith("It could not be read")
    # The hung one keeps its one request, and is not waited for again.
    engine.answers = dict.fromkeys(engine.answers, good)
    assert reasons(watcher.read()) == [hung, None, None, None]
    assert engine.visits[0].asked == 1
    engine.visits[0].future.set_result("an answer from before the silence")
    assert reasons(watcher.read()) == [None] * 4


def test_a_reader_that_has_ended_is_started_again_within_the_same_command(watch):
    engine = Engine(1)
    watcher = watch(engine)
    watcher.read()
    engine.visits[0].ask = lambda *_: 1 / 0
    assert (reasons(watcher.read()), len(engine.visits)) == ([None], 2)


def test_only_nodes_at_work_are_visited_as_they_come_and_go(watch):
    engine = Engine(4)
    late = engine.listed.pop("n3")
    watcher = watch(engine)
    watcher.read()
    assert engine.visited == ["n0", "n1", "n2"]
    del engine.listed["n2"]
    for id_, state in (("n0", "idle"), ("n1", "dead")):
        engine.listed[id_] = engine.listed[id_]._replace(state=state)
    engine.listed["n3"] = late
    assert (reasons(watcher.read()), engine.visited) == ([nodes.IDLE, nodes.DEAD, None], ["n3"])


def test_the_readers_end_with_the_last_viewer(watch):
    engine = Engine(2)
    watcher = watch(engine)
    watcher.read()
    for viewer in "ab":
        watcher.watch(viewer)
    watcher.forget("a")
    earlier = watcher.latest()
    until(lambda: watcher.latest() is not earlier)  # Another round, for the viewer that is left.
    assert engine.visited == ["n0", "n1"]
    watcher.forget("b")
    until(lambda: not engine.visited, 5)
    until(lambda: all(state.is_starting for state in watcher.latest().nodes), 5)


def test_a_head_that_hangs_or_fails_is_an_error_and_no_empty_cluster(watch):
    engine, released = Engine(1), threading.Event()
    watcher = watch(engine, timeout=0.2)
    engine.nodes = lambda *_, **__: released.wait() and 1 / 0
    with pytest.raises(ClusterError, match=r"did not list its nodes in 0\.2 s"):
        watcher.read()
    released.set()
    until(lambda: "division" in str(watcher.latest().problem))
    with pytest.raises(ClusterError, match="Ray did not list its nodes: division by zero"):
        watcher.read()


def test_a_closed_connection_is_told_from_none_and_a_new_one_is_followed(watch):
    engine = Engine(1)
    joined, engine.joined = engine.joined, None
    watcher = watch(engine)
    with pytest.raises(ClusterError, match="has not joined"):
        watcher.read()
    engine.joined = joined
    watcher.read()
    engine.joined = None
    with pytest.raises(ClusterError, match="connection to Ray is closed"):
        watcher.read()
    watcher.stop()
    watcher.watch("a widget")
    until(lambda: build_cluster_view(watcher.latest())["summary"] == "Ray · closed")
    engine.joined = joined
    assert build_cluster_view(watcher.read())["summary"] == "Ray · 1 node"


def test_a_ray_that_is_too_old_is_refused_before_any_call(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(__version__="2.48.0"))
    watcher = ClusterWatcher(Settings(), lambda: Joined("Ray", None))
    with pytest.raises(ClusterError, match=r"^Reading a cluster needs Ray 2\.49 or later, .* Ray 2\.48\.0"):
        watcher.read()
    watcher.stop()


def test_past_the_limit_nodes_are_listed_and_counted_but_not_read(watch):
    engine = Engine(MOST_NODES + 2, faulty={200})
    engine.listed = {"cpu": Node("cpu", "10.9.9.9", "working"), **engine.listed}
    cluster = watch(engine).read()
    assert [s.node.id for s in cluster.nodes if s.reason == nodes.TOO_MANY] == ["cpu", "n256", "n257"]
    view = build_cluster_view(cluster)
    assert view["tallies"] == {
        "devices": 2064,
        "free": 0,
        "faulty": 1,
        "assigned but idle": 0,
        "not read": 16,
    }
    assert [node["name"] for node in view["nodes"][:4]] == ["gpu-200", "gpu-0", "gpu-1", "gpu-2"]
    assert (len(view["nodes"]), view["more"][:6]) == (MOST_NODES, "3 more")
    assert as_text(cluster_info(view)).count("nvidia:0 ") == 8
    assert len(as_html(cluster_info(view))) < 150_000


def test_two_of_rays_nodes_on_one_machine_count_its_devices_once(watch):
    engine = Engine(2)
    engine.answers["n1"] = engine.answers["n0"]
    view = build_cluster_view(watch(engine).read())
    assert (len(view["nodes"]), view["tallies"]["devices"]) == (2, 8)
