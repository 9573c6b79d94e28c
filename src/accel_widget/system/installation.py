"""Notices that this package was upgraded or removed under a running process.

The probe and the modules that load on first use would then come from another release, or be missing.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from accel_widget import log
from accel_widget.text.host import the_kernel, this_kernel

_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def _sources(folder: str) -> Iterator[tuple[str, int]]:
    """Sizes and not dates, so that installing the same release again changes nothing."""
    with os.scandir(folder) as entries:
        found = list(entries)
    for entry in found:
        if entry.name.endswith(".py"):
            yield entry.path, entry.stat().st_size
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry.path)


def _read() -> dict[str, int] | None:
    try:
        return dict(_sources(_FOLDER))
    except FileNotFoundError:
        log.swallowed()
        return {}
    except OSError:  # As with no descriptor left, which says nothing of the files.
        log.swallowed()
        return None


_AS_LOADED = _read()


def what_changed() -> str:
    return f"accel_widget was upgraded or removed after {this_kernel()} loaded it"


def has_changed() -> bool:
    now = _read()
    return now is not None and _AS_LOADED is not None and now != _AS_LOADED


def require_unchanged(kind: type[Exception]) -> None:
    if has_changed():
        raise kind(f"{what_changed()}. Restart {the_kernel()}.")


@contextlib.contextmanager
def explaining_changes(kind: type[Exception] = RuntimeError) -> Iterator[None]:
    """Turn what two releases in one process can raise into a `kind` that says to restart."""
    try:
        yield
    except Exception as error:
        if isinstance(error, kind) or not has_changed():
            raise
        log.swallowed()
        raise kind(f"{what_changed()}. Restart {the_kernel()}.") from None
