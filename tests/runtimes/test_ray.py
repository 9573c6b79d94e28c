"""A real Ray cluster of two nodes: NVIDIA's GPUs 2 and 3 of four on the head, and two Gaudi cards."""

import time
from types import SimpleNamespace

import psutil
import pytest

from rig import GIB, codes, column, until
from rig.clusters import (
    LOOK_FROM_A_FORK,
    Cluster,
    family,
    frozen,
    holders_of,
    kill,
    left_on,
    mismatches,
    titled,
)
from rig.kernel import role_of

pytestmark = [pytest.mark.runtimes, pytest.mark.xdist_group("ray")]

HEAD, OTHER = "127.0.0.2", "127.0.0.3"
ACTOR = """
@ray.remote
class Trainer:
    def hold(self, *nodes):
        import os
        self.files = [open(os.environ["ACCEL_WIDGET_TEST_ROOT"] + node) for node in nodes]
        return os.getpid()
"""
JOIN = f"import ray; ray.init(address='{HEAD}:6379', _node_ip_address='{HEAD}')\n{ACTOR}"
WORK_ON_BOTH = """
first, second = Trainer.options(num_gpus=1).remote(), Trainer.options(resources={"HPU": 1}).remote()
pids = ray.get([first.hold.remote(), second.hold.remote("/dev/accel/accel0")])
time.sleep(0.3)  # Until the nodes have told the head.
"""
IDLE_SECONDS = """
from ray.autoscaler.v2.sdk import get_cluster_resource_state
def idle_seconds():
    nodes = get_cluster_resource_state(ray._private.worker.global_worker.gcs_client).node_states
    return {node.node_ip_address: node.idle_duration_ms / 1000 for node in nodes}
"""


@pytest.fixture(scope="module")
def ray(libraries):
    cluster = Cluster(libraries)
    try:
        head, other = cluster.machine().nvidia(4), cluster.machine().gaudi(2)
        options = ("--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={head.root.parent}/ray")
        processes = [cluster.start_ray(head, HEAD, *options, CUDA_VISIBLE_DEVICES="2,3")]
        processes.append(join(cluster, other, OTHER, '--resources={"HPU": 2}', HABANA_VISIBLE_MODULES="0,4"))
        yield SimpleNamespace(cluster=cluster, head=head, other=other, processes=processes)
    finally:
        cluster.close()


def join(cluster, machine, address, *options, **env):
    first = 20_000 + 1000 * int(address[-1])
    ports = (f"--min-worker-port={first}", f"--max-worker-port={first + 999}")
    return cluster.start_ray(machine, address, f"--address={HEAD}:6379", *ports, *options, **env)


def leftovers(ray):
    return left_on(ray.head, ray.processes[0]) + left_on(ray.other, ray.processes[1])


@pytest.fixture
def kernel(ray):
    values = dict(ray.head.values)
    with ray.cluster.notebook(ray.cluster.machine(), JOIN) as kernel:
        until(lambda: kernel.value("ray.available_resources().get('GPU')") == 2)
        # Two loaded cores can take longer than the default to start a worker on each node.
        kernel.run("%config Accel.timeout = 15")
        yield kernel
    ray.head.values = values
    ray.head.set("nvidia")
    until(lambda: not leftovers(ray), 30)  # Each kernel ends by SIGKILL.


def test_an_idle_cluster_shows_rays_figures_and_its_idle_clocks_run_on(ray, kernel):
    kernel.run(IDLE_SECONDS)
    before, began = until(lambda: kernel.value("idle_seconds()")[OTHER]), time.monotonic()
    assert "joined a Ray cluster" in kernel.run("%accel info").displays[0]["text/plain"]
    kernel.run("%accel cluster")
    view = kernel.cluster()
    assert view["tallies"] == {"devices": 4, "free": 0, "faulty": 0, "assigned but idle": 0, "not read": 4}
    nodes = kernel.nodes()
    assert [node["snapshot"] for node in nodes.values()] == [None, None]
    assert nodes[HEAD]["reason"].endswith("from scaling down. Ray lists 2 × H100, 0 assigned.")
    assert kernel.value("accel_widget.cluster_snapshots()") == {node["id"]: None for node in nodes.values()}
    kernel.listen(2.5)
    assert leftovers(ray) == []
    waited = time.monotonic() - began
    assert kernel.value("idle_seconds()")[OTHER] >= before + waited - 1


def test_each_node_gives_its_own_devices_holders_and_mismatches_without_a_slot(ray, kernel):
    kernel.run(WORK_ON_BOTH)
    until(lambda: "CPU" not in kernel.value("ray.available_resources()"))  # Each actor has its node's one.
    stranger, available = ray.head.start("/dev/nvidia3"), kernel.value("ray.available_resources()")
    ray.head.set("nvidia:3", used=GIB, compute=f"{stranger}:{GIB}", load=50)
    ray.head.set("nvidia:0", used=GIB, compute=f"{stranger}:{GIB}", load=50)
    ray.other.set("gaudi:0", used=50 * GIB, load=80)
    nodes = kernel.nodes()
    head, other = nodes[HEAD], nodes[OTHER]
    assert column(head["snapshot"], "allocated") == [False, False, True, True]
    assert mismatches(head) == {"nvidia:2": "cluster.assigned-idle", "nvidia:3": "cluster.unassigned-use"}
    assert "assigned to actor Trainer, but no process" in head["snapshot"]["findings"][0]["message"]
    assert column(other["snapshot"], "allocated") == [True, True]
    assert column(other["snapshot"], "utilization") == [80, 0]
    assert (holders_of(other), codes(other["snapshot"])) == ({"gaudi:0": ["actor Trainer"]}, [])
    still = kernel.value("ray.available_resources()")
    assert {**still, "object_store_memory": 0} == {**available, "object_store_memory": 0}

    kernel.run("@ray.remote(num_gpus=1, num_cpus=0)\ndef evaluate(): time.sleep(600)")
    kernel.run("task = evaluate.remote()")
    (pid,) = until(lambda: titled(ray.processes[0], "ray::evaluate"))
    ray.head.set("nvidia:3", compute=f"{pid}:{GIB}")
    ray.head.fail("nvidia:1", 15)
    head = kernel.nodes()[HEAD]
    assert holders_of(head)["nvidia:3"] == ["task evaluate"]
    assert "nvidia.device-lost" in codes(head["snapshot"])


def test_a_placement_group_that_nobody_uses_is_not_free(kernel):
    kernel.run("group = ray.util.placement_group([{'GPU': 1}, {'GPU': 1}]); ray.get(group.ready())")
    strategy = "ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group, 1)"
    kernel.run(
        f"actor = Trainer.options(num_gpus=1, num_cpus=0, name='ps', scheduling_strategy={strategy}).remote()"
    )
    kernel.run("ray.get(actor.hold.remote())")
    text = kernel.run("%accel cluster").displays[0]["text/plain"]
    assert "4 devices, 0 free, 0 faulty, 2 assigned but idle" in text
    assert "is assigned to actor Trainer ps" in text
    assert "Ray has set aside 1 device here" in text


def test_nothing_stays_after_the_pause_a_closed_widget_or_the_end_of_the_work(ray, kernel):
    def read_nodes(view):
        return sorted(node["address"] for node in view["nodes"] if node["cards"] and not node["late"])

    kernel.run(f"{WORK_ON_BOTH}\n%config Accel.pause_after = 2")
    widget = kernel.run("%accel cluster").widget
    assert leftovers(ray)
    kernel.frame(lambda frame: frame["paused"])
    until(lambda: not leftovers(ray), 8)
    assert kernel.listen(1) == []

    kernel.run("%config Accel.pause_after = 120")
    kernel.cluster(lambda view: any(node["late"] for node in view["nodes"]))
    kernel.cluster(lambda view: read_nodes(view) == [HEAD, OTHER])
    kernel.run("ray.kill(second)")
    kernel.cluster(lambda view: read_nodes(view) == [HEAD])
    until(lambda: not left_on(ray.other, ray.processes[1]), 8)

    kernel.send(widget, {"kind": "views", "page": "a", "open": False})
    until(lambda: not leftovers(ray), 8)
    assert [m["content"] for m in kernel.listen(1) if m["msg_type"] == "stream"] == []


def test_leaving_the_cluster_under_a_live_widget_starts_no_other(kernel):
    kernel.run(f"{WORK_ON_BOTH}\n%accel cluster")
    kernel.run("ray.shutdown()")
    (problem,) = kernel.cluster(lambda view: view["problem"])["problem"]
    assert problem["commands"] == ['import ray; ray.init(address="auto")']
    assert "connection to Ray is closed" in kernel.attempt("%accel cluster").text
    assert not kernel.value("ray.is_initialized()")
    assert all(map(role_of, psutil.Process(kernel.pid).children()))  # Each is a child of ours.
    kernel.run(JOIN)
    kernel.cluster(lambda view: len(view["nodes"]) == 2)


def test_a_forked_worker_is_refused_and_the_kernels_connection_stays_whole(kernel):
    kernel.run(f"{WORK_ON_BOTH}\n%accel cluster")
    assert "cannot use its parent's connection to Ray" in kernel.refusal(LOOK_FROM_A_FORK)
    assert all(node["snapshot"] for node in kernel.nodes().values())


def test_a_node_that_comes_hangs_and_dies_costs_only_itself(ray, kernel):
    """It has no gRPC, as after a plain install of Ray, and an actor that asks for no resource."""
    third, address = ray.cluster.machine(grpc=False).nvidia(2), "127.0.0.4"
    process = join(ray.cluster, third, address)
    kernel.run("first = Trainer.options(resources={'HPU': 1}).remote(); ray.get(first.hold.remote())")
    (id_,) = kernel.value(f"[n['NodeID'] for n in ray.nodes() if n['NodeManagerAddress'] == '{address}']")
    strategy = f"ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy('{id_}', False)"
    kernel.run(f"actor = Trainer.options(scheduling_strategy={strategy}).remote()")
    third.set("nvidia:1", used=GIB, compute=f"{kernel.value('ray.get(actor.hold.remote())')}:{GIB}")
    node = kernel.nodes()[address]
    assert (holders_of(node), mismatches(node)) == (
        {"nvidia:1": ["ray::Trainer"]},
        {"nvidia:1": "cluster.unassigned-use"},
    )

    kernel.run("%config Accel.timeout = 3")
    with frozen(*family(process)):
        began, nodes = time.monotonic(), kernel.nodes()
        assert time.monotonic() - began < 6
    assert nodes[address]["snapshot"] is None
    assert nodes[address]["reason"].startswith("Not read. It did not answer in 3 s.")
    assert column(nodes[OTHER]["snapshot"], "id") == ["gaudi:0", "gaudi:1"]
    until(lambda: kernel.nodes()[address]["snapshot"])

    kill(process)
    nodes = until(lambda: "died" in ((found := kernel.nodes())[address]["reason"] or "") and found, 90)
    assert nodes[OTHER]["snapshot"]
