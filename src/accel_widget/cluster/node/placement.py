"""Where an engine has placed its work on a node, in the same terms for Ray and Dask."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from accel_widget.model import Finding, Holder
from accel_widget.system import processes


class Worker(NamedTuple):
    """A process of the engine's."""

    pid: int
    # As in "actor Trainer" or "task train".
    name: str
    # Whether a task is running in it. None: unknown.
    is_running: bool | None


class Placement(NamedTuple):
    engine: str
    workers: Mapping[int, Worker]
    # By device id. A device is left out where that cannot be told.
    assigned: Mapping[str, tuple[Worker, ...]]
    # By device id: whether it is one that the engine may hand out. Left out where that cannot be told.
    allocated: Mapping[str, bool]
    # How many whole devices the engine has taken beyond `assigned`, and the ids among which they are.
    reserved: int = 0
    reserved_among: Collection[str] = ()
    findings: tuple[Finding, ...] = ()

    def joined_with(self, other: Placement) -> Placement:
        """`other` is of another vendor's devices."""
        return self._replace(
            assigned={**self.assigned, **other.assigned},
            allocated={**self.allocated, **other.allocated},
            reserved=self.reserved + other.reserved,
            reserved_among=(*self.reserved_among, *other.reserved_among),
            findings=(*self.findings, *other.findings),
        )


def worker_of(holder: Holder, workers: Mapping[int, Worker]) -> Worker | None:
    """The worker that the holder is, or that started it. A nameless holder's PID is another system's."""
    if holder.name is None or not workers:
        return None
    if holder.pid in workers:
        return workers[holder.pid]
    return next((workers[pid] for pid in processes.ancestors(holder.pid) if pid in workers), None)


def named_by_work(holder: Holder, workers: Mapping[int, Worker]) -> Holder:
    if (worker := worker_of(holder, workers)) is None:
        return holder
    name = worker.name if worker.pid == holder.pid else f"child of {worker.name}"
    # A worker that a notebook has started has that notebook's name too, which says less.
    return replace(holder, name=name, notebook=None, script=None, child=False)
