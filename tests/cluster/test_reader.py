"""The code that is sent to a node, in a Python that has nothing installed. No engine is needed for that."""

import json
import pickle
import subprocess
import sys

import psutil
import pytest

from accel_widget.cluster.engine import visitor_with_package
from accel_widget.cluster.reading import decode_reading
from accel_widget.vendors import VENDORS

from rig import CHECKOUT, GIB, until
from rig.clusters import left_on
from rig.machine import stand_in, uuid_of
from rig.vendors import ascend

WORKER = """
import json, os, pickle, runpy, sys
Visitor = runpy.run_path(os.environ["VISITOR"])["Visitor"]
visitor = Visitor(*pickle.load(sys.stdin.buffer), lambda: None)
print(visitor.started.exception(), flush=True)
for line in sys.stdin.buffer:
    print(visitor.ask(json.loads(line)).result() if line.strip() else visitor.leave(), flush=True)
"""


@pytest.fixture
def start_worker(machine):
    workers = []

    def start(**env):
        visitor = CHECKOUT / "src/accel_widget/cluster/shipped/visitor.py"
        worker = psutil.Popen(
            [sys.executable, "-S", "-c", WORKER],
            env=machine.env | env | {"VISITOR": str(visitor)},
            cwd=machine.notebooks,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        workers.append(worker)
        worker.first_line = send(worker, pickle.dumps(visitor_with_package()[1:]))
        return worker

    yield start
    for worker in workers:
        worker.communicate(timeout=10)
    until(lambda: not left_on(machine))


def send(worker, data):
    worker.stdin.write(data)
    worker.stdin.flush()
    return worker.stdout.readline().decode()


def ask(worker, **changes):
    request = {"engine": "Ray", "timeout": 20, "tpu_metrics_port": 1, "stay": 60}
    request |= {"totals": {}, "taken": {}, "masks": {}, "variables": {}, "workers": []}
    return decode_reading(send(worker, json.dumps(request | changes).encode() + b"\n"))


@pytest.mark.slow
@pytest.mark.parametrize("name", VENDORS)
def test_every_vendor_is_read_as_on_this_machine_and_rays_last_slot_is_its_last_device(
    name, machine, start_worker
):
    ids, resource = stand_in(name).idle(machine), VENDORS[name].ray
    local = machine.snapshot()["devices"]
    # Gaudi's are module ids, Neuron's are cores, and AMD's follow KFD's order.
    entries = {"gaudi": ["0", "4"], "neuron": ["0", "1", "2", str(2 * len(ids) - 1)], "amd": ["1", "0"]}.get(
        name
    )
    total = len(entries or ids)
    worker = start_worker(**{resource.variable: ""} if resource.variable else {})
    actor = {"pid": 1, "actor": "Trainer", "is_running": False, "slots": {resource.name: [[total - 1, 1]]}}
    reading = ask(
        worker,
        totals={resource.name: total},
        taken={resource.name: 1},
        masks={resource.name: entries},
        workers=[actor],
    )
    same = ("id", "name", "uuid", "state", "memory", "temperature")
    remote = reading.snapshot.to_dict()["devices"]
    assert [[d[key] for key in same] for d in remote] == [[d[key] for key in same] for d in local]
    assert {id_: use.assigned_to for id_, use in reading.uses.items() if use.assigned_to} == {
        ids[-1]: ("actor Trainer",)
    }
    expected = [("cluster.assigned-idle", ids[-1])] if local[-1]["state"] == "free" else []
    assert [(finding.code, finding.device) for finding in reading.snapshot.findings] == expected


@pytest.mark.slow
def test_slots_that_an_older_ray_counts_within_intels_mask_are_unknown(machine, start_worker):
    stand_in("intel").idle(machine)
    actor = {"pid": 1, "actor": "Trainer", "is_running": False, "slots": {"GPU": [[0, 1]]}}
    reading = ask(
        start_worker(ZE_AFFINITY_MASK="1"),
        totals={"GPU": 1},
        taken={"GPU": 1},
        masks={"GPU": ["0"]},
        variables={"GPU": "ONEAPI_DEVICE_SELECTOR"},
        workers=[actor],
    )
    assert {use.assigned_to for use in reading.uses.values()} == {None}
    assert [finding.code for finding in reading.snapshot.findings] == ["cluster.assignments-unknown"]


def identities(worker):
    return {id_: use.identity for id_, use in ask(worker).uses.items()}


@pytest.mark.slow
def test_a_chip_or_a_slice_is_the_same_in_a_container_that_numbers_it_otherwise(machine, start_worker):
    ascend.build(machine.nvidia(1), (0, 1))
    machine.split(0, (0, 3))
    ascend.answer(machine, ascend.info(ascend.chip(0, 0), ascend.chip(0, 1)))  # A Duo: one bus id.
    ascend.answer(machine, ascend.id_map((0, 0, 0), (0, 1, 1)), "-m")
    on_host = identities(start_worker())
    assert len(set(on_host.values())) == 5

    machine.set("nvidia:0.0", uuid=uuid_of("nvidia:0.3"))
    machine.set("nvidia:0.3", uuid=uuid_of("nvidia:0.0"))
    (machine.root / "dev/davinci0").unlink()
    ascend.answer(machine, ascend.info(ascend.chip(0, 1)))
    ascend.answer(machine, ascend.id_map((0, 1, 0)), "-m")
    inside = identities(start_worker())
    assert (inside["ascend:0"], inside["nvidia:0.0"]) == (on_host["ascend:1"], on_host["nvidia:0.3"])


@pytest.mark.slow
def test_hardware_findings_come_from_the_node_and_its_text_is_disarmed(machine, start_worker):
    machine.nvidia(2, names=["\x1b[2J<b>\u202e", "H100"]).fail("nvidia:1", 15)
    machine.gaudi(1, tool=None)
    machine.set("nvidia:0", used=GIB)
    (machine.notebooks / "ctypes.py").write_text("raise SystemExit")
    snapshot = ask(start_worker()).snapshot
    assert snapshot.devices[0].name == "\ufffd[2J<b>\ufffd"
    found = {finding.code: finding for finding in snapshot.findings}
    assert found["nvidia.device-lost"].device == "nvidia:1"
    assert found["gaudi.no-metrics"].command == "pip install habana-pyhlml"


@pytest.mark.slow
@pytest.mark.parametrize(
    "ending", ["leaves", "no request", "worker dies", "child is killed", "reader is killed"]
)
def test_nothing_is_left_however_it_ends(ending, machine, start_worker):
    machine.nvidia(1)
    worker = start_worker()
    ask(worker, stay=0.5 if ending == "no request" else 60)
    child, reader, _probe = worker.children(recursive=True)
    if ending == "leaves":
        send(worker, b"\n")
    elif ending == "reader is killed":
        reader.kill()
    elif ending != "no request":
        for process in (child, worker) if ending == "child is killed" else (worker,):
            process.kill()
    until(lambda: not left_on(machine), 10)


def test_a_reader_that_cannot_start_says_why(machine, start_worker):
    machine.write("/site-packages/zipfile.py", "raise OSError('No space left on device')")
    assert "its reader has ended. OSError: No space left on device" in start_worker().first_line
