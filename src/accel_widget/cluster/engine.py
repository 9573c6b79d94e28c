"""What the watcher needs of Ray or Dask, and the records that it makes of their answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Literal, NamedTuple, Protocol

from accel_widget.cluster.reading import NodeReading
from accel_widget.text.advice import Message
from accel_widget.text.outside import printable
from accel_widget.text.reply import ReplyError

# Of a larger cluster, those with accelerators come first, and the rest are listed as not read.
MOST_NODES = 256
_LONGEST_REASON = 200


class ClusterError(ReplyError, RuntimeError):
    """There is no cluster to look at, or its head gives no list of nodes."""


class Node(NamedTuple):
    """As the engine lists it."""

    id: str
    address: str
    # An idle node is left alone, since any work on it, even ours, keeps it from being scaled down.
    state: Literal["working", "idle", "dead"]
    # The engine's own figures, as in "8 × H100, none assigned", and the number of devices in them.
    figures: str = ""
    devices: int = 0
    name: str | None = None
    # Whatever the engine needs for a visit.
    details: Any = None


class Answer(NamedTuple):
    # An encoded reading for each container of the node, by the name of a worker there.
    readings: Mapping[str, str]
    # Workers whose devices may be missing from those.
    silent: tuple[str, ...] = ()


class Visit(Protocol):
    """Our reader on one node. No method waits for the node."""

    @property
    def heard_at(self) -> float:
        """When it last finished a step of its start, on the monotonic clock."""

    def ask(self, node: Node, request: Mapping[str, Any]) -> Future[Answer]:
        """The first call starts the reader."""

    def end(self) -> None: ...


class Engine(Protocol):
    def nodes(self, timeout: float, *, fresh: bool) -> Sequence[Node]:
        """It waits for the cluster's head. Without `fresh`, what is dear to ask may be some seconds old."""

    def visit(self, node: Node) -> Visit: ...


class NodeState(NamedTuple):
    node: Node
    reading: NodeReading | None = None
    # Why there is no reading.
    reason: str | None = None
    # Whether that reason is a fault.
    has_failed: bool = False
    # True until its reader's first answer. A reading is then from before the pause.
    is_starting: bool = False


class ClusterState(NamedTuple):
    engine: str
    nodes: tuple[NodeState, ...]
    # Why there are no nodes, as after the user has left the cluster.
    problem: tuple[Message, ...] = ()
    simulated: bool = False
    # True once the user's code has left the cluster.
    is_closed: bool = False


def in_short(error: BaseException) -> str:
    """The engines' errors run to many lines. Of a remote traceback, the last one says the most."""
    lines = str(error).strip().splitlines() or [""]
    line = lines[-1] if any(line.lstrip().startswith("File ") for line in lines) else lines[0]
    return printable(line[:_LONGEST_REASON]).rstrip(".") or type(error).__name__
