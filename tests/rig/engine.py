"""A stand-in for Ray, whose nodes answer with simulated reports. The benchmark uses it too."""

import math
from concurrent.futures import Future

from accel_widget.cluster.engine import Answer, Node
from accel_widget.cluster.joined import Joined
from accel_widget.cluster.node.describe import Mismatches, describe_node
from accel_widget.cluster.node.placement import Placement, Worker
from accel_widget.cluster.reading import encode_reading
from accel_widget.cluster.watcher import ClusterWatcher
from accel_widget.model import Finding, Holder, Memory
from accel_widget.probe.supervisor import ProbeResults
from accel_widget.session.kernel import session
from accel_widget.system.host_description import Host
from accel_widget.vendors.simulation import idle, report, running

GIB = 2**30


def reading(number, now=1_800_000_000, *, faulty=False, actor="actor Trainer", host=None):
    """Eight GPUs, each at work for an actor. The figures differ with `now`."""
    sensors = {"temperature": 31, "power": 70.0, "power_limit": 700.0}
    devices, workers = [], {}
    for index in range(8):
        names = {"name": "NVIDIA H100 80GB HBM3", "model": "H100", "uuid": f"GPU-{number:030}-{index}"}
        gpu = idle(f"nvidia:{index}", 80 * GIB, 0, pci=f"0000:{index}9:00.0", **names, **sensors)
        memory = 40 * GIB + (now + 7 * number + index) % 200 * 2**27
        holder = Holder(4000 + index, "ray::Trainer", "ray", now - 7200, memory=memory)
        devices.append(running(gpu, now + number, 80, holder))
        workers[gpu.id] = Worker(holder.pid, actor, True)
    found = report(devices, "driver 550.90.07", "CUDA 12.4")
    if faulty:
        fault = Finding(
            "nvidia.ecc-errors", "error", "nvidia:3 has ECC errors.", "Reset it.", device="nvidia:3"
        )
        found = type(found)(found.vendor, found.readings, (fault,), found.versions)
    ram = Memory(960 * GIB, 200 * GIB, 760 * GIB)
    probes = ProbeResults(now, Host(host or f"gpu-{number}", "CPU", 96, ram), (found,))
    assigned = {id_: (worker,) for id_, worker in workers.items()}
    placement = Placement("Ray", {w.pid: w for w in workers.values()}, assigned, dict.fromkeys(workers, True))
    return describe_node(probes, placement, Mismatches())._replace(machine_ids=(f"machine {number}",))


class Engine:
    """`answers` has a node's texts, which it gives in turn. None hangs, and an exception is raised."""

    def __init__(self, count, faulty=(), **options):
        self.listed = {
            f"n{n}": Node(f"n{n}", f"10.0.{n // 250}.{n % 250}", "working", "8 × H100, 8 assigned", 8)
            for n in range(count)
        }
        self.answers = {
            f"n{n}": [
                encode_reading(reading(n, 1_800_000_000 + turn, faulty=n in faulty, **options))
                for turn in (0, 1)
            ]
            for n in range(count)
        }
        self.rounds, self.visits = 0, []
        self.joined = Joined("Ray", self)

    def nodes(self, timeout, *, fresh):
        self.rounds += 1
        return list(self.listed.values())

    def visit(self, node):
        self.visits.append(Visit(self, node.id))
        return self.visits[-1]

    @property
    def visited(self):
        return sorted(visit.node for visit in self.visits if not visit.has_ended)

    def watcher(self, settings):
        return ClusterWatcher(settings, lambda: self.joined, lambda _: self)

    def join(self):
        """In a kernel: `%accel cluster` now shows this one."""
        session()._cluster = self.watcher(session().settings)
        return self


class Visit:
    heard_at = -math.inf

    def __init__(self, engine, node):
        self.engine, self.node, self.has_ended, self.asked = engine, node, False, 0

    def ask(self, node, request):
        self.future, answers = Future(), self.engine.answers[node.id]
        self.asked += 1
        if isinstance(answers, Exception):
            self.future.set_exception(answers)
        elif answers is not None:
            self.future.set_result(Answer({"": answers[self.asked % len(answers)]}))
        return self.future

    def end(self):
        self.has_ended = True
