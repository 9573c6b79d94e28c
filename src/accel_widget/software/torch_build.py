"""Which build of torch is installed. Its version does not say: CUDA and CPU wheels can share one."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from pathlib import Path

from accel_widget import log
from accel_widget.software.packages import module_spec


@dataclass(frozen=True)
class TorchBuild:
    """`cuda`, `hip` and `xpu` are the toolkit versions that it was built with."""

    folder: Path
    version: str
    cuda: str | None = None
    hip: str | None = None
    xpu: str | None = None


def torch_build() -> TorchBuild | None:
    """None if torch is not installed, or is hidden by something else of its name."""
    spec = module_spec("torch")
    if spec is None or spec.origin is None or not spec.submodule_search_locations:
        return None
    folder = Path(spec.origin).parent
    try:
        values = _constants((folder / "version.py").read_bytes())
    except (OSError, SyntaxError, ValueError):
        log.swallowed()
        return None
    return TorchBuild(folder, values.get("__version__", ""), *map(values.get, ("cuda", "hip", "xpu")))


def _constants(source: bytes) -> dict[str, str]:
    values = {}
    for node in ast.parse(source).body:
        match node:
            case ast.Assign([ast.Name(name)], ast.Constant(str(value))) | ast.AnnAssign(
                ast.Name(name), _, ast.Constant(str(value))
            ) if value:
                values[name] = value
    return values
