"""What `client.run` calls in a Dask worker. It runs on the worker's event loop, so nothing here may block."""

from __future__ import annotations

import asyncio
import importlib
import os
import pathlib
from collections.abc import Sequence
from typing import Any


def describe_worker(variables: Sequence[str], dask_worker: Any) -> dict[str, Any]:
    kind_of = importlib.import_module("dask.utils").key_split
    tasks = sorted(
        {kind_of(task.key) for task in dask_worker.state.executing | dask_worker.state.long_running}
    )
    actors = sorted({type(actor).__name__ for actor in dask_worker.state.actors.values()})
    # Workers of one host see other devices if they are in different containers or Slurm jobs.
    cgroup = pathlib.Path(os.environ.get("ACCEL_WIDGET_TEST_ROOT", "") + "/proc/self/cgroup")
    namespace = "/proc/self/ns/pid"
    return {
        "pid": os.getpid(),
        "name": str(dask_worker.name),
        "work": [*(f"task {task}" for task in tasks[:3]), *(f"actor {actor}" for actor in actors[:3])],
        # An actor's calls are no tasks.
        "is_running": bool(tasks) or (None if actors else False),
        "variables": {name: os.environ[name] for name in variables if name in os.environ},
        "container": (
            cgroup.read_text(errors="replace") if cgroup.exists() else "",
            os.readlink(namespace) if os.path.islink(namespace) else "",
        ),
    }


async def start_reader(key: str, visitor: Any, boot: str, package: bytes, dask_worker: Any) -> str | None:
    """Returns why it failed, if it did. Dask would log an exception, with the package."""
    visitors = vars(dask_worker)
    if key not in visitors:
        loop = asyncio.get_running_loop()
        visitors[key] = visitor(
            boot, package, lambda: loop.is_closed() or loop.call_soon_threadsafe(visitors.pop, key)
        )
    (started,) = await asyncio.gather(asyncio.wrap_future(visitors[key].started), return_exceptions=True)
    return str(started) if isinstance(started, BaseException) else None


async def read_accelerators(key: str, request: dict[str, Any], dask_worker: Any) -> str | None:
    """None if there is no reader, as after it has gone too long without a request."""
    visitor = vars(dask_worker).get(key)
    if visitor is None:
        return None
    (answer,) = await asyncio.gather(asyncio.wrap_future(visitor.ask(request)), return_exceptions=True)
    return None if isinstance(answer, BaseException) else str(answer)


def end_reader(key: str, dask_worker: Any) -> None:
    if visitor := vars(dask_worker).get(key):
        visitor.leave()
