"""Reads a Ray cluster: an actor that takes no resource, on each node that has work."""

from __future__ import annotations

import contextlib
import importlib
import math
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Final

from accel_widget import log
from accel_widget.cluster.engine import Answer, ClusterError, Node, by_value, visitor_with_package
from accel_widget.cluster.joined import Joined, joined_cluster
from accel_widget.system import packages
from accel_widget.text.advice import Advice, pip
from accel_widget.text.host import the_kernel, this_notebook
from accel_widget.text.outside import printable
from accel_widget.vendors import VENDORS

# Before it, ray.shutdown() has no lock, so one of our calls could start a new cluster in its wake.
LEAST_RAY = (2, 49)
_HEAD = "node:__internal_head__"
# In NodeDeathInfo.Reason: the node was not scaled down or stopped, but preempted or lost.
_UNEXPECTED_DEATHS = (2, 3)
# Ray never forgets a dead node.
_MOST_DEAD = 16
# Seconds for which live rounds go by an old list of actors, which on a large cluster is long.
_ACTORS_LAST = 10.0


def _check_release() -> None:
    version = str(sys.modules["ray"].__version__)
    if packages.release(version) < LEAST_RAY:
        least = packages.dotted(LEAST_RAY)
        prose = (
            f"Reading a cluster needs Ray {least} or later, and this is Ray {printable(version)}. "
            f"Upgrade it on every node, and here, and then restart {the_kernel()}:"
        )
        raise ClusterError(Advice(prose, pip("install", "-U", f"ray>={least}")))


class RayEngine:
    def __init__(self, joined: Joined) -> None:
        _check_release()
        self._joined = joined
        self._ray: Any = sys.modules["ray"]
        self._actor_class: Any = None
        self._with_actors: set[str] = set()
        self._actors_asked_at = -math.inf

    def nodes(self, timeout: float, *, fresh: bool) -> Sequence[Node]:
        listed = self._ray.nodes()
        alive = [node for node in listed if node["Alive"]]
        with_actors = fresh or time.monotonic() - self._actors_asked_at > _ACTORS_LAST
        taken, found = self._work_on_nodes(alive, with_actors, timeout)
        if found is not None:
            self._with_actors, self._actors_asked_at = found, time.monotonic()
        addresses = {node["NodeManagerAddress"] for node in alive}
        lost = {
            node["NodeManagerAddress"]: node
            for node in listed
            if node.get("DeathReason") in _UNEXPECTED_DEATHS and node["NodeManagerAddress"] not in addresses
        }
        return [self._node(n, taken.get(n["NodeID"], {})) for n in (*alive, *[*lost.values()][-_MOST_DEAD:])]

    def _work_on_nodes(self, alive: Sequence[Any], with_actors: bool, timeout: float) -> Any:
        work_on_nodes = by_value("on_ray").work_on_nodes
        if self._ray._private.worker.global_worker.connected:
            return work_on_nodes(with_actors)
        # Ray Client cannot ask this itself. The head is never scaled down.
        head = next(node["NodeID"] for node in alive if _HEAD in node["Resources"])
        with self.still_joined():
            answer = self._ray.remote(work_on_nodes).options(**_on_node(head)).remote(with_actors)
        return answer.future().result(timeout)

    def _node(self, listed: Mapping[str, Any], taken: Mapping[str, float]) -> Node:
        id_, resources = listed["NodeID"], listed["Resources"]
        names = dict.fromkeys(vendor.ray.name for vendor in VENDORS.values() if vendor.ray)
        totals = {name: resources[name] for name in names if resources.get(name)}
        model = (listed.get("Labels") or {}).get("ray.io/accelerator-type")
        figures = [
            f"{total:g} × {model if model and len(totals) == 1 else name}, {taken.get(name, 0):g} assigned"
            for name, total in totals.items()
        ]
        life: Final = "working" if taken or id_ in self._with_actors else "idle"
        return Node(
            id_,
            printable(listed["NodeManagerAddress"]),
            (life if listed["Alive"] else "dead"),
            figures=printable("; ".join(figures) or "no accelerator") if listed["Alive"] else "",
            devices=round(sum(totals.values())),
            name=printable(listed["NodeManagerHostname"]),
            details={
                "raylet": (listed["NodeManagerAddress"], listed["NodeManagerPort"]),
                "totals": totals,
                "taken": {name: taken.get(name, 0) for name in totals},
            },
        )

    def visit(self, node: Node) -> RayVisit:
        return RayVisit(self)

    def start_actor(self, node: Node) -> Any:
        """It is not detached, so Ray ends it with the kernel."""
        self._actor_class = self._actor_class or self._ray.remote(by_value("on_ray").AccelWidgetReader)
        return self._actor_class.options(**_on_node(node.id)).remote(node.details["raylet"])

    @contextlib.contextmanager
    def still_joined(self) -> Iterator[Any]:
        """Most of Ray's calls start a cluster if none is joined, so ray.shutdown() must wait for them."""
        with self._ray._private.worker._connect_or_shutdown_lock:
            if joined_cluster() != self._joined:
                raise ClusterError(f"{this_notebook().capitalize()} has left the Ray cluster.")
            yield self._ray


def _on_node(id_: str) -> dict[str, Any]:
    strategies = importlib.import_module("ray.util.scheduling_strategies")
    return {"num_cpus": 0, "scheduling_strategy": strategies.NodeAffinitySchedulingStrategy(id_, soft=False)}


class RayVisit:
    def __init__(self, engine: RayEngine) -> None:
        self.heard_at = -math.inf
        self._engine = engine
        self._actor: Any = None
        self._answer: Future[Answer] = Future()

    def ask(self, node: Node, request: Mapping[str, Any]) -> Future[Answer]:
        request = {**request, "totals": node.details["totals"], "taken": node.details["taken"]}
        shipment = visitor_with_package()
        answer = self._answer = Future()
        with self._engine.still_joined():
            if self._actor is None:
                self._actor = self._engine.start_actor(node)
                for step in (self._actor.greet.remote(), self._actor.start.remote(*shipment)):
                    step.future().add_done_callback(self._note_progress)
            self._actor.read.remote(request).future().add_done_callback(lambda done: _pass_on(done, answer))
        return answer

    def _note_progress(self, _step: object) -> None:
        self.heard_at = time.monotonic()

    def end(self) -> None:
        actor, self._actor = self._actor, None
        if actor is None:
            return
        with log.suppress(Exception), self._engine.still_joined() as ray:
            if self._answer.done() and not self._answer.exception():
                actor.leave.remote().future()  # Ray prints an error that nobody has asked for.
            else:
                ray.kill(actor)


def _pass_on(done: Future[str], answer: Future[Answer]) -> None:
    if error := done.exception():
        answer.set_exception(error)
    else:
        answer.set_result(Answer({"": done.result()}))
