"""The operating system, without any vendor's library. Here: reading the files of /proc, /sys and /dev."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path

from accel_widget import log

_LIBRARY_FOLDERS = (
    "/usr/lib",
    "/usr/lib64",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib/wsl/lib",
)


def path(absolute: str) -> Path:
    """A system path, under the tree that the tests put in place of the real one."""
    return _parsed(os.environ.get("ACCEL_WIDGET_TEST_ROOT", "") + absolute)


# Frames ask for the same few paths again and again, and parsing one costs more than reading the file.
_parsed = functools.lru_cache(256)(Path)


def text(file: Path | str) -> str | None:
    try:
        descriptor = os.open(file, os.O_RDONLY)  # A third of the system calls of open().
        try:
            data = b"".join(iter(lambda: os.read(descriptor, 1 << 14), b""))
        finally:
            os.close(descriptor)
    except OSError:
        log.swallowed()
        return None
    return data.decode(errors="replace").replace("\r\n", "\n").strip("\0 \t\r\n")


def number(file: Path | str) -> int | None:
    try:
        return int(text(file) or "")
    except ValueError:
        log.swallowed()
        return None


def entries(folder: Path, pattern: str = ".*") -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if re.fullmatch(pattern, name)]
    except OSError:
        log.swallowed()
        return []


def has_library(name: str) -> bool:
    """Whether the loader would find a library. Nothing is loaded."""
    folders = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    folders += [path(folder) for folder in _LIBRARY_FOLDERS]
    if any(os.path.exists(folder / name) for folder in folders):
        return True
    return f"/{name}\0" in (text(path("/etc/ld.so.cache")) or "")
