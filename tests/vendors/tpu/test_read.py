import os
import re
import shutil
import socket
import subprocess
import threading

import pytest

from rig import CAPTURES, CHECKOUT, GIB, codes, column
from rig.vendors import tpu
from rig.vendors.tpu import DUTY, TOTAL, USED, folder, host

UNKNOWN_USE = {"total": 32 * GIB, "used": None, "free": None, "shared": False}


@pytest.fixture
def service():
    service = tpu.Service()
    yield service
    service.close()


@pytest.fixture
def closed_port():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        yield ours.getsockname()[1]


def figures(ids, used, total=31 * GIB, duty=50.0):
    return {
        USED: dict(zip(ids, used, strict=True)),
        TOTAL: dict.fromkeys(ids, total),
        DUTY: dict.fromkeys(ids, duty),
    }


def used(document):
    return [memory["used"] for memory in column(document, "memory")]


def faults(document):
    return [(finding["code"], finding["device"]) for finding in document["findings"]]


def unshared(*flags):
    wrapper = (shutil.which("unshare") or "unshare", *flags)
    if not shutil.which("unshare") or subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip(f"needs unshare {' '.join(flags)}")
    return wrapper


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "gib", "step"),
    [("v2", 16, 2), ("v3", 32, 2), ("v4", 32, 1), ("v5e", 16, 1), ("v5p", 95, 1), ("7x", 192, 2)],
)
def test_each_generation_is_known_by_its_pci_id(machine, model, gib, step):
    host(machine, model, 2)
    document = machine.snapshot()
    assert (column(document, "model"), column(document, "state")) == ([model] * 2, ["free"] * 2)
    assert column(document, "memory") == [{**UNKNOWN_USE, "total": gib * GIB}] * 2
    assert (column(document, "torch_device"), codes(document)) == (["xla:0", f"xla:{step}"], [])


def test_a_generation_without_published_figures_gets_none(machine):
    host(machine, "8t", 1)
    (device,) = machine.snapshot()["devices"]
    assert (device["name"], device["memory"]["total"], device["torch_device"]) == ("TPU 8t", None, None)


def test_other_makers_nodes_and_googles_network_card_are_no_tpu(machine, start_kernel):
    machine.pci("0000:00:04.0", "0x1ae0", "0x0042", "0x020000")
    machine.pci("0000:00:05.0", "0x15b3", "0xc2d5", "0x080100")
    for node in ("/dev/vfio/96", "/dev/accel0", "/dev/accel/accel0"):
        machine.write(node)
    kernel = start_kernel("--Accel.record=False")
    document = kernel.snapshot()
    assert (document["devices"], document["findings"], kernel.probes) == ([], [], [])


def test_an_idle_host_asks_no_service(machine, service):
    host(machine)
    assert column(tpu.snapshot(machine, service.port), "holders") == [[]] * 4
    assert service.asked == []


def test_held_chips_get_the_services_figures_and_no_proxy_is_used(machine, service):
    pid = machine.start(*host(machine), notebook="train.ipynb")
    service.answers = figures((13, 8, 9, 12), (4 * GIB, 0, 2 * GIB, 3 * GIB), duty=87.6)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"127.0.0.1:{proxy.getsockname()[1]}"
        proxies = dict.fromkeys(("grpc_proxy", "https_proxy", "http_proxy"), f"http://{address}")
        proxies |= {
            "GRPC_ADDRESS_HTTP_PROXY": address,
            "GRPC_ADDRESS_HTTP_PROXY_ENABLED_ADDRESSES": "127.0.0.1",
        }
        document = tpu.snapshot(machine, service.port, **proxies)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert (used(document), codes(document)) == ([0, 2 * GIB, 3 * GIB, 4 * GIB], [])
    last = document["devices"][-1]
    assert (last["state"], last["utilization"], last["memory"]["free"]) == ("busy", 88, 27 * GIB)
    assert [(h["pid"], h["notebook"], h["memory"]) for h in last["holders"]] == [
        (pid, "train.ipynb", 4 * GIB)
    ]


@pytest.mark.parametrize(("model", "duties"), [("v3", [20.0, 70.0]), ("7x", [10.0, 30.0, 60.0, 80.0])])
def test_a_chips_two_devices_add_up(machine, service, model, duties):
    machine.start(*host(machine, model, 2))
    service.answers = figures(range(4), (1, 2, 30, 40), total=15 * GIB) | {DUTY: dict(enumerate(duties))}
    document = tpu.snapshot(machine, service.port)
    assert (used(document), column(document, "utilization")) == ([3, 70], [20, 70])
    assert document["devices"][0]["memory"]["total"] == 30 * GIB


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tpu-info-v4-2024.txt", "tpu-info-v6e.txt", "tpu-info-v6e-global-ids.txt"])
def test_tpu_infos_own_samples_are_reproduced(machine, service, name):
    if not CAPTURES.is_dir():
        pytest.skip("the captures are not here")
    text = (CAPTURES / "tpu" / name).read_text()
    rows = re.findall(r"(\d+) +[|│] +([\d.]+) GiB / ([\d.]+) GiB +[|│] +([\d.]+)%", text)
    nodes = host(machine, re.search(r"TPU (v\w+) chip", text)[1])
    assert nodes == re.findall(r"/dev/\S+", text)
    machine.start(*nodes)
    service.answers = {
        USED: {int(row[0]): int(float(row[1]) * GIB) for row in rows},
        TOTAL: {int(row[0]): int(float(row[2]) * GIB) for row in rows},
        DUTY: {int(row[0]): float(row[3]) for row in rows},
    }
    assert [
        (f"{d['memory']['used'] / GIB:.2f}", f"{d['memory']['total'] / GIB:.2f}", f"{d['utilization']:.2f}")
        for d in tpu.snapshot(machine, service.port)["devices"]
    ] == [row[1:] for row in rows]


def test_held_chips_without_a_service_are_busy_with_unknown_use(machine, closed_port):
    pid = machine.start(*host(machine, "v3"))
    document = tpu.snapshot(machine, closed_port)
    assert (column(document, "state"), column(document, "memory")) == (["busy"] * 4, [UNKNOWN_USE] * 4)
    assert [[holder["pid"] for holder in holders] for holders in column(document, "holders")] == [[pid]] * 4
    assert (column(document, "utilization"), codes(document)) == ([None] * 4, ["tpu.no-metrics"])


@pytest.mark.slow
def test_a_service_that_hangs_costs_only_the_figures(machine, service):
    machine.start(*host(machine, count=1))
    release = threading.Event()
    service.answers = {USED: lambda: release.wait(100) and b""}
    try:
        document = tpu.snapshot(machine, service.port, timeout=8)
    finally:
        release.set()
    assert (column(document, "state"), used(document), codes(document)) == (
        ["busy"],
        [None],
        ["tpu.no-metrics"],
    )
    assert "did not answer" in document["findings"][0]["message"]


def test_a_missing_or_garbled_metric_is_a_finding(machine, service):
    machine.start(*host(machine, count=1))
    service.answers = {USED: {0: GIB}, TOTAL: b"<html>"}
    document = tpu.snapshot(machine, service.port)
    assert column(document, "memory") == [{**UNKNOWN_USE, "used": GIB}]
    assert (column(document, "utilization"), codes(document)) == ([None], ["tpu.metrics-unreadable"])


def test_without_grpc_the_finding_says_what_to_install(machine, closed_port):
    machine.start(*host(machine, count=1))
    machine.package("grpcio", "0", files={"grpc/__init__.py": "raise ImportError"})
    assert codes(tpu.snapshot(machine, closed_port)) == ["tpu.no-grpc"]


def test_of_two_jobs_only_the_one_that_serves_the_port_gets_its_figures(machine, service):
    nodes = host(machine)
    machine.start(nodes[0])
    serve = (
        f"sys.path[:0] = {[str(CHECKOUT / 'tests')]}; from rig.vendors import tpu\n"
        f"service = tpu.Service({figures([0], [5 * GIB])}); import atexit; atexit.register(service.close)\n"
        f"with open({str(machine.root / 'port')!r}, 'w') as file: file.write(str(service.port))"
    )
    machine.start(nodes[2], code=serve)
    document = tpu.snapshot(machine, int((machine.root / "port").read_text()))
    assert (used(document), codes(document)) == ([None, None, 5 * GIB, None], ["tpu.no-metrics"])
    assert "tpu:0 " in document["findings"][0]["message"]

    service.answers = figures([0], [5 * GIB])
    document = tpu.snapshot(machine, service.port)
    assert (used(document), codes(document)) == ([None] * 4, ["tpu.metrics-unreadable"])


def test_figures_that_may_be_a_hidden_jobs_are_not_shown(machine, service):
    machine.start(host(machine, count=2)[0])
    (machine.root / f"{folder(1)[1:]}/enable").unlink()
    machine.contain()
    service.answers = figures([0], [GIB])
    document = tpu.snapshot(machine, service.port)
    assert (column(document, "state"), used(document)) == (["busy", "unknown"], [None, None])


@pytest.mark.parametrize(("model", "flag"), [("v4", "accel/accel1/is_device_owned"), ("v6e", "enable")])
def test_the_driver_tells_of_a_holder_that_cannot_be_seen(machine, service, model, flag):
    host(machine, model, 2)
    machine.contain()
    machine.write(f"{folder(1)}/{flag}", "1\n")
    service.answers = figures([0], [GIB])
    document = tpu.snapshot(machine, service.port)
    assert (column(document, "state"), column(document, "holders")) == (["free", "busy"], [[], None])
    assert used(document) == [None, GIB]


def test_where_the_driver_does_not_say_a_chip_is_free_only_if_every_process_is_seen(machine, closed_port):
    host(machine, count=1)
    (machine.root / f"{folder(0)[1:]}/enable").unlink()
    # Whoever runs the tests, this /proc lists only processes that can be read.
    alone = unshared(*(("--map-root-user",) if os.getuid() else ()), "--pid", "--fork", "--mount-proc")
    assert column(tpu.snapshot(machine, closed_port, wrapper=alone), "state") == ["free"]
    machine.contain()
    document = tpu.snapshot(machine, closed_port, wrapper=alone)
    assert (column(document, "state"), column(document, "holders")) == (["unknown"], [None])


def test_nodes_are_numbered_in_turn_where_sysfs_does_not_tie_them_to_chips(machine, closed_port):
    nodes = host(machine, "v4", 2)
    for index in range(2):
        shutil.rmtree(machine.root / f"{folder(index)[1:]}/accel")
    machine.contain()
    machine.start(nodes[1])
    assert column(tpu.snapshot(machine, closed_port), "state") == ["unknown", "busy"]


def test_a_missing_node_is_the_containers_fault_or_the_drivers(machine):
    nodes = host(machine, count=2)
    (machine.root / nodes[1][1:]).unlink()
    document = machine.snapshot()
    assert (column(document, "state"), column(document, "visible")) == (
        ["free", "unavailable"],
        [True, False],
    )
    assert faults(document) == [("tpu.no-device-node", "tpu:1")]
    (machine.root / nodes[0][1:]).unlink()
    assert faults(machine.snapshot()) == [("tpu.no-device-node", None)]
    for index in range(2):
        (machine.root / f"{folder(index)[1:]}/driver").unlink()
    assert faults(machine.snapshot()) == [("tpu.driver-not-loaded", None)]


def test_a_node_without_permission_or_a_dead_chip_costs_only_itself(machine, closed_port):
    nodes = host(machine, "v4", 3)
    (machine.root / nodes[0][1:]).chmod(0o400)
    machine.write(f"{folder(1)}/accel/accel1/status", "DEAD\r\n")
    # In a user namespace of its own, root is bound by file modes too.
    document = tpu.snapshot(machine, closed_port, wrapper=() if os.getuid() else unshared("--user"))
    assert column(document, "state") == ["unavailable", "unavailable", "free"]
    assert faults(document) == [("tpu.device-no-permission", "tpu:0"), ("tpu.not-operational", "tpu:1")]


@pytest.mark.slow
def test_a_chip_that_hangs_costs_only_itself(machine):
    host(machine, "v4", 2)
    status = machine.root / f"{folder(0)[1:]}/accel/accel0/status"
    status.unlink()
    os.mkfifo(status)
    document = machine.snapshot(timeout=5)
    assert (column(document, "state"), faults(document)) == (
        ["unavailable", "free"],
        [("tpu.timeout", "tpu:0")],
    )


def test_a_chip_that_leaves_the_bus_renumbers_no_other(machine, start_kernel):
    host(machine)
    kernel = start_kernel()
    before = column(kernel.run("%accel") and kernel.snapshot(), "pci")
    (machine.root / folder(1)[1:]).rename(machine.root / "gone")
    document = kernel.frame(lambda frame: "left the PCI bus" in str(frame)) and kernel.snapshot()
    assert (column(document, "pci"), faults(document)) == (before, [("tpu.device-lost", "tpu:1")])
    assert "cannot be told" in kernel.refusal("%accel pin 2")


def test_chips_are_in_the_order_of_their_nodes_and_a_doubtful_number_is_not_pinned(machine, start_kernel):
    host(machine, numbers=(8, 9, 11, 10))
    kernel = start_kernel()
    assert [address[-4:] for address in column(kernel.snapshot(), "pci")] == ["04.0", "05.0", "07.0", "06.0"]
    assert kernel.refusal("%accel pin 3").endswith("You can pin: 0; 1; 0,1; all.")
