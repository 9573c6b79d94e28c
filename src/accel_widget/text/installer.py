"""The installer of this Python's environment. A `pip` on PATH may be another environment's.

The reader thread asks too, so all is told from files, and nothing from the import log.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from accel_widget import log

_IS_WINDOWS = os.name == "nt"
# Where uv's own installer puts it. A kernel that a service started seldom has these on its PATH.
_UV_FOLDERS = ("~/.local/bin", "~/.cargo/bin")


def command(arguments: Sequence[str], *, in_cell: bool, with_paths: bool) -> str:
    """What does `pip ARGUMENTS` to this environment, from an IPython cell or else from any terminal."""
    if in_cell and _can_use_pip():
        return f"%pip {_line(arguments)}"
    sign = "!" if in_cell else ""
    if _can_use_pip() or (uv := _find_uv()) is None:
        return sign + _line([_python(with_paths), "-m", "pip", *arguments])
    verb, *rest = _for_uv(arguments)
    if not with_paths:
        return sign + _line(["uv", "pip", verb, *rest])
    return sign + _line([uv, "pip", verb, "--python", _lasting_environment() or sys.executable, *rest])


def preparation(*, in_cell: bool, with_paths: bool) -> list[str]:
    """What must run first where there is no installer, as in a conda or pixi environment without pip."""
    if _can_use_pip() or _find_uv():
        return []
    sign = "!" if in_cell else ""
    return [sign + _line([_python(with_paths), "-m", "ensurepip"])]


def is_uv_project() -> bool:
    """Its environment is put back to its lock file by every `uv run`."""
    project, name = os.path.split(_lasting_environment() or sys.prefix)
    return name == ".venv" and os.path.isfile(os.path.join(project, "uv.lock"))


def _can_use_pip() -> bool:
    folders = (folder for folder in list(sys.path) if isinstance(folder, str))
    has_pip = any(os.path.isfile(os.path.join(folder, "pip", "__main__.py")) for folder in folders)
    return has_pip and _lasting_environment() is None


def _lasting_environment() -> str | None:
    """`uv run --with jupyter` lays an environment over the user's own, and deletes it at the end."""
    settings = ""
    with log.suppress(OSError):
        settings = Path(sys.prefix, "pyvenv.cfg").read_text(encoding="utf-8", errors="replace")
    found = re.search(r"^extends-environment = (.+)", settings, re.M)
    return found[1] if found and os.path.isfile(os.path.join(found[1], "pyvenv.cfg")) else None


def _find_uv() -> str | None:
    if shutil.which("uv"):
        return "uv"
    folders = (os.path.dirname(sys.executable), *map(os.path.expanduser, _UV_FOLDERS))
    # `uv run` leaves its own path in UV.
    places = (os.environ.get("UV", ""), *(os.path.join(folder, "uv") for folder in folders))
    return next(filter(None, map(shutil.which, filter(None, places))), None)


def _for_uv(arguments: Sequence[str]) -> list[str]:
    """uv never asks, so it takes no -y. Its -U would upgrade every dependency too, and so replace torch."""
    verb, *rest = (word for word in arguments if word not in ("-y", "-U"))
    upgrades = []
    if "-U" in arguments:
        for requirement in takewhile(lambda word: not word.startswith("--"), rest):
            upgrades += ["--upgrade-package", re.split(r"[^\w.-]", requirement)[0]]
    return [verb, *upgrades, *rest]


def _python(with_paths: bool) -> str:
    return sys.executable if with_paths else "python"


def _line(words: Sequence[str]) -> str:
    if not _IS_WINDOWS:
        return shlex.join(words)
    # cmd.exe, which also runs %pip, hands single quotes on to pip.
    return " ".join(word if re.fullmatch(r"[\w=:.,/\\+-]+", word) else f'"{word}"' for word in words)
