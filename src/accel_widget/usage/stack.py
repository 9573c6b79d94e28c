"""What the user's code is doing, from a look at its thread's stack."""

from __future__ import annotations

from collections.abc import Collection
from types import FrameType
from typing import Literal, NamedTuple

from accel_widget.system.threads import frames_of_other_threads

Doing = Literal["data loader", "prompt", "loading a model"]

# By module and function. None stands for any module.
_DOINGS: dict[tuple[str | None, str], Doing] = {
    ("torch.utils.data.dataloader", "__next__"): "data loader",
    ("ipykernel.kernelbase", "_input_request"): "prompt",
    ("torch.serialization", "load"): "loading a model",
    ("torch.nn.modules.module", "_apply"): "loading a model",
    ("safetensors.torch", "load_file"): "loading a model",
    (None, "from_pretrained"): "loading a model",
    (None, "load_state_dict"): "loading a model",
    (None, "load_model"): "loading a model",
}
_RUNS_A_CELL = ("IPython.core.interactiveshell", "run_code")
_FUNCTIONS = {function for _, function in (*_DOINGS, _RUNS_A_CELL)}


class Look(NamedTuple):
    doing: Doing | None
    # The innermost that belongs to the running cell, as Python counts it.
    line: int | None


def look_at(threads: Collection[int]) -> dict[int, Look]:
    """By thread. No frame is kept, since it would keep tensors."""
    frames = frames_of_other_threads()
    return {thread: _look(frames.get(thread)) for thread in threads}


def _look(frame: FrameType | None) -> Look:
    """The outermost counts: a data loader may load files, and a cell may run another."""
    innermost = frame
    doing = cell_file = inner_file = None
    while frame:
        code = frame.f_code
        if code.co_name in _FUNCTIONS:
            module = frame.f_globals.get("__name__")
            doing = _DOINGS.get((module, code.co_name)) or _DOINGS.get((None, code.co_name)) or doing
            if (module, code.co_name) == _RUNS_A_CELL:
                cell_file = inner_file
        inner_file = code.co_filename
        frame = frame.f_back
    while innermost and innermost.f_code.co_filename != cell_file:
        innermost = innermost.f_back
    return Look(doing, innermost.f_lineno if innermost else None)
