"""What the watcher needs of Ray or Dask, the records of their answers, and the code that they carry.

Our code is sent along, so that a node needs nothing installed and runs the kernel's release.
"""

from __future__ import annotations

import functools
import io
import zipfile
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple, Protocol

from accel_widget.cluster.reading import NodeReading
from accel_widget.probe.launch import import_paths
from accel_widget.system import installation
from accel_widget.text.advice import Message
from accel_widget.text.outside import printable
from accel_widget.text.reply import ReplyError

# Of a larger cluster, those with accelerators come first, and the rest are listed as not read.
MOST_NODES = 256
_LONGEST_REASON = 200

_PACKAGE = Path(__file__).parents[1]
_SHIPPED = Path(__file__).parent / "shipped"
# The layers that the reader imports, besides the modules at the top.
_FOLDERS = ("cluster", "probe", "vendors", "frameworks", "system", "text")
# Vendors' bindings, and where each goes. One in spare/ is used only if the node has none to match its driver.
_BINDINGS = {"pynvml": "", "pyhlml": "spare"}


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


@functools.cache
def by_value(name: str) -> Any:
    """A file of shipped/, as a module that cannot be imported. Ray and Dask then pickle its code itself."""
    module = ModuleType(f"accel_widget_{name}")
    exec(compile(_source(name), f"<accel_widget/cluster/shipped/{name}.py>", "exec"), vars(module))
    return module


@functools.cache
def visitor_with_package() -> tuple[Any, str, bytes]:
    """The class Visitor, and its first two arguments."""
    installation.require_unchanged(RuntimeError)
    files = [*_PACKAGE.glob("*.py"), *(f for folder in _FOLDERS for f in (_PACKAGE / folder).rglob("*.py"))]
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in files:
            archive.write(file, file.relative_to(_PACKAGE.parent))
        for name, folder in _BINDINGS.items():
            for file, place in _files_of(name):
                archive.write(file, folder / place)
    return by_value("visitor").Visitor, _source("boot"), package.getvalue()


def _source(name: str) -> str:
    return (_SHIPPED / f"{name}.py").read_text(encoding="utf-8")


def _files_of(module: str) -> list[tuple[Path, Path]]:
    """Each with its path from site-packages. Nothing is imported."""
    # An import would prefer the folder of the package pynvml to nvidia-ml-py's file.
    for folder in import_paths():
        if (file := Path(folder, f"{module}.py")).is_file():
            return [(file, Path(file.name))]
    spec = PathFinder.find_spec(module, import_paths())
    if spec is None or spec.origin is None or spec.submodule_search_locations is None:
        return []
    package = Path(spec.origin).parent
    return [(file, file.relative_to(package.parent)) for file in package.rglob("*.py")]
