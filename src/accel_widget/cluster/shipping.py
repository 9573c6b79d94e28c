"""Makes our code ready to be sent, so that a node needs nothing installed and runs the kernel's release."""

from __future__ import annotations

import functools
import io
import zipfile
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from accel_widget.probe.launch import import_paths
from accel_widget.system import installation

_PACKAGE = Path(__file__).parents[1]
_SHIPPED = Path(__file__).parent / "shipped"
# The layers that the reader imports, besides the modules at the top.
_FOLDERS = ("cluster", "probe", "vendors", "frameworks", "system", "text")
# Vendors' bindings, and where each goes. One in spare/ is used only if the node has none to match its driver.
_BINDINGS = {"pynvml": "", "pyhlml": "spare"}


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
