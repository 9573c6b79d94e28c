"""Errors that were raised in a worker, and only passed on to this kernel."""

from __future__ import annotations

import re
import subprocess
import sys
import traceback
from typing import Literal, NamedTuple

from accel_widget.doctor import errors
from accel_widget.failures.note import Note
from accel_widget.frameworks.torch_build import context_error
from accel_widget.state import MachineState
from accel_widget.text.advice import Advice, Message, accel

Kind = Literal["ray", "dask", "loader", "process"]


class Worker(NamedTuple):
    kind: Kind
    # As it stands in a sentence. Of the error's text it has only a number.
    title: str

    @property
    def may_be_elsewhere(self) -> bool:
        return self.kind in ("ray", "dask")


# How each library words the error that it passes on. A launcher comes before the workers of its ranks.
_SIGNS: tuple[tuple[str, Kind, str], ...] = (
    (r"(?m)^RayTaskError|ray::[\w.<>]+\(\).{0,12}\(pid=", "ray", "a Ray task"),
    (r"(?s)Root Cause \(first observed failure\).{0,500}?\brank +: (\d{1,5})", "process", "rank {}"),
    (r"-- Process (\d{1,5}) terminated with the following error", "process", "rank {}"),
    (r"(?m)^(?:\w+: )?\[rank(\d{1,5})\]: ", "process", "rank {}"),
    (r"Caught \w+ in DataLoader worker process (\d{1,5})", "loader", "DataLoader worker {}"),
    (r"DataLoader worker \(pid", "loader", "a DataLoader worker"),
    (r"(?m)^_?RemoteTraceback: ", "process", "a worker of a process pool"),
)
_DASK_FETCHES = ("result", "_result", "gather", "_gather", "run", "_run")
# They raise a runtime's errors in classes of their own, which are no RuntimeError.
_BINDINGS = ("tensorflow", "onnxruntime", "numba", "numba_cuda", "pycuda", "cuda", "cupy", "jax", "jaxlib")


def failed_worker(error: BaseException, text: str) -> Worker | None:
    for pattern, kind, title in _SIGNS:
        if match := re.search(pattern, text):
            return Worker(kind, title.format(*match.groups()))
    if _came_through_dask(error):
        return Worker("dask", "a Dask worker")
    if isinstance(error, subprocess.CalledProcessError):
        return Worker("process", "a command that the cell ran")
    # A client can quote a server's error, and the user's code can wrap this kernel's own.
    if errors.spoiling(text) and not _may_be_a_runtimes(error) and context_error() is None:
        return Worker("process", "another program or a server")
    return None


def _came_through_dask(error: BaseException) -> bool:
    """Dask raises the worker's own error again, with no mark on it."""
    worker_class = getattr(sys.modules.get("distributed.worker"), "Worker", None)
    if getattr(worker_class, "_instances", None):  # These workers are threads of this kernel.
        return False
    return any(
        frame.f_globals.get("__name__") == "distributed.client" and frame.f_code.co_name in _DASK_FETCHES
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _may_be_a_runtimes(error: BaseException) -> bool:
    return any(
        isinstance(link, RuntimeError) or type(link).__module__.partition(".")[0] in _BINDINGS
        for link in errors.chain_of(error)
    )


def naming(worker: Worker, note: Note, text: str) -> Note:
    """The note for a worker on this machine."""
    advice = note.advice
    if worker.kind == "loader" and any(
        "fork.runtime-started" in e.causes for e, _ in errors.recognised(text)
    ):
        advice = ('Keep the data set on the CPU, or give the DataLoader `multiprocessing_context="spawn"`.',)
    return Note(note.headline, (f"The error came from {worker.title}", *note.facts), advice)


def in_a_cluster(worker: Worker, text: str, machine: MachineState) -> Note:
    """This kernel's devices, pin and variables say nothing of such a worker's."""
    row = errors.device_error(text)
    advice: list[Message]
    if errors.failed_allocation(text):
        ending = ", which ran out of memory."
        advice = ["Use a smaller batch, or let fewer tasks share a device."]
    elif row and "mask.hides-all" in row.causes:
        ending = ", which sees no device."
        advice = [_give_it_a_device(worker, machine)]
    elif errors.is_bad_ordinal(text):
        ending = ", which has no device of that number."
        advice = ["A worker numbers the devices that it was given from 0. Use the first, or give it more."]
    else:
        ending = ". Its devices and packages can differ from this kernel's."
        advice = list(filter(None, (row.usual_cause, row.fix))) if row else []
    advice.append(Advice("To see the devices of each node:", accel("cluster")))
    return Note(f"This error came from {worker.title}{ending}", (), tuple(advice), names_the_worker=True)


def _give_it_a_device(worker: Worker, machine: MachineState) -> str:
    on_the_cpu = "Or move what you pass to it to the CPU first."
    if worker.kind == "dask":
        return f"Start the workers where they see a device. {on_the_cpu}"
    resources = [state.vendor.ray.name for state in machine.vendors if state.vendor.ray and state.devices]
    option = "num_gpus=1"
    if resources and "GPU" not in resources:
        option = f'resources={{"{resources[0]}": 1}}'
    return f"Ray gives a task only the devices that it asks for. Use `@ray.remote({option})`. {on_the_cpu}"
