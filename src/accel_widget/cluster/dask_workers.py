"""Asks the Dask workers of one host who they are and what they run. It lives on the client's event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from accel_widget.cluster.shipping import by_value
from accel_widget.vendors import VENDORS

T = TypeVar("T")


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
