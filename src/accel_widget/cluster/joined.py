"""Which cluster the user's code has joined. Nothing is imported, started or asked over the network."""

from __future__ import annotations

import sys
import threading
from typing import Any, Literal, NamedTuple

from accel_widget import log
from accel_widget.system.processes import is_fork

# An engine starts one of these when a process joins, and a fork leaves it behind.
_THREADS = {"Ray": ("ray_listen_error_messages", "ray_client_streaming_rpc"), "Dask": ("IO loop",)}


class Joined(NamedTuple):
    engine: Literal["Ray", "Dask"]
    # An object of the engine's that is another one after each new join.
    connection: Any

    def is_inherited(self) -> bool:
        """Whether it is the parent's, through a fork. Under Ray, using it would break it for the parent."""
        return is_fork() and not any(thread.name in _THREADS[self.engine] for thread in threading.enumerate())


def joined_cluster() -> Joined | None:
    """Ray, if both are joined. Safe in the reader thread."""
    for engine in (_ray, _ray_client, _dask):
        with log.suppress(Exception):  # Its module may be half imported, or of another release.
            if joined := engine():
                return joined
    return None


def _ray() -> Joined | None:
    """Not ray.is_initialized(), which under Ray Client asks the server."""
    module = sys.modules.get("ray._private.worker")
    return Joined("Ray", module.global_worker.node) if module and module.global_worker.connected else None


def _ray_client() -> Joined | None:
    module = sys.modules.get("ray.util.client")
    if module is None or not module.ray.is_connected():
        return None
    return Joined("Ray", module.ray.get_context().client_worker)


def _dask() -> Joined | None:
    module = sys.modules.get("distributed.client")
    client = module and module.default_client()  # It raises ValueError if there is none.
    return Joined("Dask", client) if client and client.status in ("running", "connecting") else None
