"""Where our words are read, and what that place calls this process."""

from __future__ import annotations

import os
import sys
from typing import Any, Literal

# "python" is a script or a prompt that calls our functions. "shell" is `accel-widget`, but for
# `accel-widget run`, which speaks of the command that it is about to become.
Host = Literal["ipython", "marimo", "python", "shell", "run"]

_declared: Host | None = None
_has_had_visitors = False


def declare_host(host: Host | None) -> None:
    """Call it before the features are imported, since some word their advice as they load."""
    global _declared
    _declared = host


def current_host() -> Host:
    if _declared is not None:
        return _declared
    if running_shell() is not None:
        return "ipython"
    if "marimo._runtime.context" in sys.modules:
        return "marimo"
    return "python"


def running_shell() -> Any:
    if "IPython" not in sys.modules:
        return None
    return sys.modules["IPython"].get_ipython()


def has_visitors() -> bool:
    """Whether Voilà or `marimo run` serves this notebook, to people who may not see its owner's commands."""
    global _has_had_visitors
    if "VOILA_PREHEAT" in os.environ:  # Voilà sets it for each kernel, to True or False.
        return True
    # marimo tells only the thread of a cell, and under `marimo run` all cells share this process.
    if app_meta := getattr(sys.modules.get("marimo"), "app_meta", None):
        _has_had_visitors = _has_had_visitors or app_meta().mode == "run"
    return _has_had_visitors


def by_host(*, notebook: str, script: str, run: str | None = None) -> str:
    """The words that suit this host. `accel-widget run` has a script's, unless it is given its own."""
    host = current_host()
    if host in ("ipython", "marimo"):
        return notebook
    if host == "run" and run is not None:
        return run
    return script


def the_kernel() -> str:
    """What the user restarts."""
    return by_host(notebook="the kernel", script="Python", run="the command")


def this_kernel() -> str:
    return by_host(notebook="this kernel", script="this process", run="this command")


def this_notebook() -> str:
    return by_host(notebook="this notebook", script="this process", run="this command")


def in_the_first_cell() -> str:
    return by_host(notebook="in the first cell", script="at the start of your program")
