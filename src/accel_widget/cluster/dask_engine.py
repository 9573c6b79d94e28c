"""Reads a Dask cluster through `client.run`, which takes no slot and does not count as work."""

from __future__ import annotations

import asyncio
import importlib
import math
import time
import uuid
from collections import defaultdict
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from accel_widget import log
from accel_widget.cluster.engine import Answer, ClusterError, Node, by_value, visitor_with_package
from accel_widget.cluster.joined import Joined
from accel_widget.text.outside import printable
from accel_widget.vendors import VENDORS

T = TypeVar("T")

# Shares of the timeout: how long a host waits for the rest of its workers, and for the rest of its readers.
_FOR_WORKERS, _FOR_READERS = 0.1, 0.9


class DaskEngine:
    def __init__(self, joined: Joined) -> None:
        self._client = joined.connection

    def nodes(self, timeout: float, *, fresh: bool) -> Sequence[Node]:
        async def workers() -> Any:
            return await self._client.nthreads()

        if self._client.status == "connecting":
            raise ClusterError("the client has lost its scheduler, and is trying to reach it again")
        host_of = importlib.import_module("distributed.comm").get_address_host
        hosts = defaultdict(list)
        for worker in sorted(_on_loop(self._client, workers()).result(timeout)):
            hosts[printable(host_of(worker))].append(worker)
        return [
            Node(host, host, "working", f"{len(found)} worker{'s' if found[1:] else ''}", details=found)
            for host, found in hosts.items()
        ]

    def visit(self, node: Node) -> DaskVisit:
        return DaskVisit(self._client)


def _on_loop(client: Any, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """On its own event loop, a client's methods return at once with something to await."""
    try:
        return asyncio.run_coroutine_threadsafe(coroutine, client.loop.asyncio_loop)
    except Exception:
        coroutine.close()  # Or Python would warn in the notebook that it was never awaited.
        raise


class DaskVisit:
    """One reader for each container of a host, which is mostly one in all."""

    def __init__(self, client: Any) -> None:
        self.heard_at = -math.inf
        self._client = client
        self._key = f"accel_widget_{uuid.uuid4().hex}"
        self._answer: Future[Answer] | None = None
        # These two are for the event loop alone. The readings are by the worker that has the reader.
        self._workers = HostWorkers(client)
        self._readings: dict[str, asyncio.Task[str]] = {}

    def ask(self, node: Node, request: Mapping[str, Any]) -> Future[Answer]:
        self._answer = _on_loop(self._client, self._read(node.details, request, visitor_with_package()))
        return self._answer

    def end(self) -> None:
        if self._answer is not None:
            self._answer.cancel()
        with log.suppress(Exception):  # With the client closed, the readers end for want of requests.
            if self._client.status == "running":
                _on_loop(self._client, self._leave())

    async def _read(self, addresses: Sequence[str], request: Mapping[str, Any], shipment: Any) -> Answer:
        began = time.monotonic()
        described, awake = await self._workers.describe(addresses, _FOR_WORKERS * request["timeout"])
        containers = defaultdict(list)
        for worker, description in described.items():
            containers[tuple(description["container"])].append(worker)
        silent = [worker for worker in addresses if worker not in described]
        # By the worker that has the reader. A container's name must not change when its reader moves.
        tasks, names = {}, {}
        request = {**request, "has_all_workers": not silent}
        for members in containers.values():
            if not (able := [worker for worker in members if worker in awake]):
                silent += members
                continue
            worker = next(filter(self._readings.__contains__, able), able[0])
            if worker not in self._readings or self._readings[worker].done():
                with_workers = {**request, "workers": [described[member] for member in members]}
                self._readings[worker] = in_background(self._read_through(worker, with_workers, shipment))
            tasks[worker] = self._readings[worker]
            names[worker] = min(described[member]["name"] for member in members)
        await asyncio.wait(tasks.values(), return_when=asyncio.FIRST_COMPLETED)
        left = max(began, self.heard_at) + _FOR_READERS * request["timeout"] - time.monotonic()
        await asyncio.wait(tasks.values(), timeout=max(left, 0))
        read = [worker for worker, task in tasks.items() if task.done() and not task.exception()]
        if not read:
            next(task for task in tasks.values() if task.done()).result()  # It raises why.
        readings = {names[worker]: tasks[worker].result() for worker in read}
        return Answer(readings, (*silent, *(worker for worker in tasks if worker not in read)))

    async def _read_through(self, worker: str, request: Mapping[str, Any], shipment: Any) -> str:
        on_dask = by_value("on_dask")
        if (reading := await self._run(worker, on_dask.read_accelerators, request)) is None:
            self.heard_at = time.monotonic()
            if failure := await self._run(worker, on_dask.start_reader, *shipment):
                raise RuntimeError(failure)
            self.heard_at = time.monotonic()
            reading = await self._run(worker, on_dask.read_accelerators, request)
        if reading is None:
            raise RuntimeError("its reader has ended")
        return str(reading)

    async def _run(self, worker: str, function: Any, *arguments: object) -> Any:
        return (await self._client.run(function, self._key, *arguments, workers=[worker]))[worker]

    async def _leave(self) -> None:
        self._workers.cancel()
        for task in self._readings.values():
            task.cancel()
        # The scheduler would try for 30 s to reach a worker that has left, and log an error.
        present = await self._client.nthreads() if self._readings else ()
        calls = [self._run(w, by_value("on_dask").end_reader) for w in self._readings if w in present]
        await asyncio.gather(*calls, return_exceptions=True)


def in_background(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """asyncio would print the error of a task that nobody awaits."""
    task = asyncio.create_task(coroutine)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


class HostWorkers:
    """One call reaches them all, but waits for the slowest. While it does, each gets a call of its own."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._variables = sorted({name for vendor in VENDORS.values() for name in vendor.variables})
        self._shared_call: asyncio.Task[None] | None = None
        # By a worker's address.
        self._own_calls: dict[str, asyncio.Task[None]] = {}
        self._described: dict[str, dict[str, Any]] = {}
        self._awake: set[str] = set()

    async def describe(
        self, workers: Sequence[str], patience: float
    ) -> tuple[dict[str, dict[str, Any]], set[str]]:
        """What is known of each, and those that have just answered. It waits until there is one."""
        self._awake = set()
        self._own_calls = {w: call for w, call in self._own_calls.items() if w in workers and not call.done()}
        if workers[1:] and not self._own_calls and (self._shared_call is None or self._shared_call.done()):
            self._shared_call = in_background(self._ask(workers))
            await asyncio.wait([self._shared_call], timeout=patience)
        unasked = [
            worker for worker in workers if worker not in self._awake and worker not in self._own_calls
        ]
        new_calls = {worker: in_background(self._ask([worker])) for worker in unasked}
        self._own_calls |= new_calls
        while not self._awake:
            if not (open_calls := [call for call in self._own_calls.values() if not call.done()]):
                self._own_calls[workers[0]].result()  # It raises why.
            await asyncio.wait(open_calls, return_when=asyncio.FIRST_COMPLETED)
        if new_calls:
            await asyncio.wait(new_calls.values(), timeout=patience)
        self._described = {
            worker: description | ({} if worker in self._awake else {"work": [], "is_running": None})
            for worker in workers
            if (description := self._described.get(worker))
        }
        return dict(self._described), self._awake.intersection(workers)

    def cancel(self) -> None:
        for call in filter(None, (self._shared_call, *self._own_calls.values())):
            call.cancel()

    async def _ask(self, workers: Sequence[str]) -> None:
        describe = by_value("on_dask").describe_worker
        answers = await self._client.run(describe, self._variables, workers=list(workers))
        self._described |= answers
        self._awake.update(answers)
