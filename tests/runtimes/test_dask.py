"""A real Dask cluster: two workers on an NVIDIA host, as dask-cuda starts them, and one on an AMD host."""

import time
from types import SimpleNamespace

import pytest

from accel_widget.text.reply import as_text

from rig import GIB, codes, column, until
from rig.clusters import LOOK_FROM_A_FORK, Cluster, frozen, holders_of, left_on, log_of, mismatches
from rig.machine import uuid_of
from rig.vendors import amd

pytestmark = [pytest.mark.runtimes, pytest.mark.xdist_group("dask")]

FIRST, SECOND, SCHEDULER = "127.0.0.2", "127.0.0.3", "tcp://127.0.0.1:8786"
JOIN = f"from dask.distributed import Client; client = Client('{SCHEDULER}'); client.wait_for_workers(3)"
# Workers are listed by address, and a port that the system picks is higher than this one.
LISTED_FIRST = "--worker-port=10000"


def start_worker(cluster, machine, host, name, *more, **env):
    options = (f"--host={host}", f"--name={name}", "--nthreads=1", "--no-nanny", "--no-dashboard")
    return cluster.start(machine, "dask", "worker", SCHEDULER, *options, *more, **env)


@pytest.fixture(scope="module")
def dask(libraries):
    cluster = Cluster(libraries)
    try:
        first, second = cluster.machine().nvidia(3), cluster.machine()
        amd.idle(second)
        cluster.start(cluster.machine(), "dask", "scheduler", "--host=127.0.0.1", "--no-dashboard")
        workers = {
            "a": start_worker(cluster, first, FIRST, "a", CUDA_VISIBLE_DEVICES="0,1"),
            "b": start_worker(cluster, first, FIRST, "b", CUDA_VISIBLE_DEVICES="1,0"),
            "c": start_worker(cluster, second, SECOND, "c", CUDA_VISIBLE_DEVICES=""),
        }
        yield SimpleNamespace(cluster=cluster, first=first, second=second, workers=workers)
    finally:
        cluster.close()


def leftovers(dask):
    return left_on(dask.first) + left_on(dask.second)


@pytest.fixture
def kernel(dask):
    values = dict(dask.first.values)
    with dask.cluster.notebook(dask.cluster.machine(), JOIN) as kernel:
        kernel.run("%config Accel.timeout = 15")
        yield kernel
        if kernel.manager.is_alive():
            kernel.run("%unload_ext accel_widget")
    dask.first.values = values
    dask.first.set("nvidia")
    until(lambda: not leftovers(dask), 30)


def test_each_host_comes_once_with_its_tasks_and_mismatches_while_every_thread_is_busy(dask, kernel):
    kernel.run(
        "import distributed\ndone = distributed.Event()\n"
        "tasks = [client.submit(lambda: done.wait(), key=('train', w), workers=w) for w in 'abc']"
    )
    until(lambda: kernel.value("len(client.call_stack())") == 3)
    dask.first.set("nvidia:1", used=GIB, compute=f"{dask.workers['b'].pid}:{GIB}", load=90)
    dask.first.set("nvidia:2", used=GIB, compute=f"{dask.first.start('/dev/nvidia2')}:{GIB}")
    assert "joined a Dask cluster" in kernel.run("%accel info").displays[0]["text/plain"]
    nodes = kernel.nodes()
    kernel.run("done.set()")
    assert list(nodes) == [FIRST, SECOND] == kernel.value("list(accel_widget.cluster_snapshots())")
    assert holders_of(nodes[FIRST])["nvidia:1"] == ["task train on worker b"]
    assert mismatches(nodes[FIRST]) == {"nvidia:0": "cluster.assigned-idle"}
    assert column(nodes[FIRST]["snapshot"], "allocated") == [True, True, False]
    second = nodes[SECOND]["snapshot"]
    assert (column(second, "id"), column(second, "state"), codes(second)) == (
        ["amd:0", "amd:1"],
        ["free"] * 2,
        [],
    )
    assert sum("probe/boot.py" in command for command in left_on(dask.first)) == 1
    ours = (
        "lambda: [name for name in __import__('sys').modules if 'accel_widget' in name or name == 'pynvml']"
    )
    assert kernel.value(f"list(client.run({ours}).values())") == [[], [], []]


def test_a_hung_gpu_costs_only_itself_and_blocks_no_worker(dask, kernel):
    kernel.nodes()
    dask.first.fail("nvidia:2", "hang")
    kernel.run(
        "%config Accel.timeout = 6\nfrom concurrent.futures import ThreadPoolExecutor\n"
        "looking = ThreadPoolExecutor().submit(accel_widget.cluster_snapshots); time.sleep(1)"
    )
    kernel.run("client.gather([client.submit(os.getpid, workers=name, pure=False) for name in 'ab'])")
    assert not kernel.value("looking.done()")
    first = kernel.value(f"looking.result()['{FIRST}'].to_dict()")
    assert column(first, "state") == ["free", "free", "unavailable"]
    assert "nvidia.timeout" in codes(first)


def test_a_frozen_worker_costs_its_host_only_if_it_is_the_last_there(dask, kernel):
    kernel.nodes()
    kernel.run("%config Accel.timeout = 4")
    with frozen(dask.workers["a"], dask.workers["b"]):
        began, nodes = time.monotonic(), kernel.nodes()
        assert time.monotonic() - began < 7
    assert nodes[FIRST]["reason"] == "Not read. It did not answer in 4 s. Dask lists 2 workers."
    assert nodes[SECOND]["snapshot"]
    for name in "ab":
        until(lambda: kernel.nodes()[FIRST]["snapshot"])
        with frozen(dask.workers[name]):
            first = until(lambda: kernel.nodes()[FIRST]["snapshot"])
        assert column(first, "id") == ["nvidia:0", "nvidia:1", "nvidia:2"]


def test_workers_come_and_go_and_containers_of_one_machine_are_merged_by_uuid(dask, kernel):
    job = dask.cluster.machine().nvidia(1)
    job.set("nvidia:0", uuid=uuid_of("nvidia:7"))
    job.write("/proc/self/cgroup", "0::/slurm/job_2\n")
    kernel.run("%accel cluster")
    added = [
        start_worker(dask.cluster, dask.first, "127.0.0.4", "pod", CUDA_VISIBLE_DEVICES="2"),
        start_worker(dask.cluster, job, FIRST, "job", LISTED_FIRST, CUDA_VISIBLE_DEVICES="0"),
    ]
    try:
        view = kernel.cluster(lambda view: view["tallies"]["assigned but idle"] == 4)
    finally:
        for worker in added:
            worker.kill()
    assert {card["id"]: card["note"] for card in view["nodes"][0]["cards"]} == {
        "nvidia:0": "worker a",
        "nvidia:1": "worker b",
        "nvidia:2": "worker pod",
        "nvidia:0@job": "worker job",
    }
    assert (len(view["nodes"]), view["tallies"]["devices"]) == (2, 4)
    kernel.cluster(lambda view: view["tallies"]["devices"] == 2 and len(view["nodes"]) == 2)
    until(lambda: not left_on(job), 8)


def test_looking_is_no_work_and_nothing_stays_after_the_pause_or_the_kernels_death(dask, kernel):
    idle_since = "client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.check_idle())"
    before = until(lambda: kernel.value(idle_since))
    kernel.run("%config Accel.pause_after = 2\n%accel cluster")
    assert leftovers(dask)
    kernel.frame(lambda frame: frame["paused"])
    until(lambda: not leftovers(dask), 8)
    assert kernel.value(idle_since) == before
    assert "Traceback" not in log_of(dask.second)

    kernel.run("%config Accel.pause_after = 120")
    kernel.cluster(lambda view: any(node["late"] for node in view["nodes"]))
    kernel.cluster(lambda view: all(node["cards"] and not node["late"] for node in view["nodes"]))
    kernel.manager.signal_kernel(9)
    until(lambda: not leftovers(dask), 20)


def test_a_forked_worker_must_join_by_itself(kernel):
    assert "cannot use its parent's connection to Dask" in kernel.refusal(LOOK_FROM_A_FORK)
    kernel.run(
        f"def join_and_look():\n    with Client('{SCHEDULER}'): return look()\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool: found = pool.apply(join_and_look)"
    )
    assert kernel.value("found") == [FIRST, SECOND]


def test_a_local_cluster_has_the_pinned_device_alone_until_it_is_closed(dask):
    local = "Client(n_workers=1, dashboard_address=None)"
    joining = f"%accel pin 1\nfrom dask.distributed import Client; client = {local}"
    with dask.cluster.notebook(dask.cluster.machine().nvidia(3), joining) as kernel:
        text = kernel.run("%config Accel.timeout = 15\n%accel cluster").displays[0]["text/plain"]
        assert "1 device, 0 free" in text
        assert text.count("Not given to Dask") == 2
        kernel.run("client.close()")
        view = kernel.cluster(lambda view: view["problem"])
        assert (view["summary"], view["nodes"]) == ("Dask · closed", [])
        assert "connection to Dask is closed" in kernel.attempt("%accel cluster").text
        kernel.run(f"%accel pin none\nclient = {local}")
        view = kernel.cluster(lambda view: view["nodes"] and view["nodes"][0]["cards"])
        assert view["tallies"]["devices"] == 0
        kernel.run("client.close()")


def test_a_lost_scheduler_is_told_from_no_cluster(dask):
    cluster, joining = dask.cluster, "from dask.distributed import Client; client = Client('127.0.0.1:8790')"
    scheduler = cluster.start(cluster.machine(), "dask", "scheduler", "--port=8790", "--no-dashboard")
    with cluster.notebook(cluster.machine(), joining) as kernel:
        assert "no workers yet" in kernel.run("%accel cluster").displays[0]["text/plain"]
        scheduler.kill()
        kernel.cluster(lambda view: "the client has lost its scheduler" in as_text(view["problem"]))
