"""Where runs are kept, and what is done to a file without reading it. docs/history.md has the format.

The writer imports this, and must stay small.
"""

from __future__ import annotations

import json
import os
import time
from typing import Any, Literal

from accel_widget import log

FORMAT = 1
SUFFIX = ".jsonl"
MOST_BYTES_OF_A_RUN = 10 * 2**20
MOST_BYTES, MOST_RUNS, MOST_DAYS = 200 * 2**20, 2000, 30

# "over" is an end that was meant. "full" marks a file that could not be written to its end, and "told" a
# death that has been reported. Each is written over the last, which works on a full disk too.
State = Literal["open", "over", "full", "told"]
_BEFORE_THE_STATE = f'{{"format":{FORMAT},"state":"'.encode()
_LATEST = "latest"

_as_json = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode


def as_line(value: object) -> bytes:
    return f"{_as_json(value)}\n".encode()


def first_line(header: dict[str, Any], state: str = "open") -> bytes:
    return as_line({"format": FORMAT, "state": state} | header)


def runs_folder() -> str:
    state = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):
        state = os.path.expanduser(os.path.join("~", ".local", "state"))
    return os.path.join(state, "accel-widget", "runs")


def open_private(path: str, flags: int) -> int:
    """An opener for open(). It never waits for a named pipe's other end."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o600)


def make_folders(folder: str) -> None:
    if not os.path.isabs(folder):
        raise FileNotFoundError(0, "This user has no home folder")
    for each in (os.path.dirname(folder), folder, os.path.join(folder, _LATEST)):
        os.makedirs(each, 0o700, exist_ok=True)


def append(path: str, lines: bytes) -> int:
    """To a file that exists. Returns its size. Closing is what shows the lines to another host, over NFS."""
    descriptor = open_private(path, os.O_WRONLY | os.O_APPEND)
    try:
        while lines:
            lines = lines[os.write(descriptor, lines) :]
        return os.lseek(descriptor, 0, os.SEEK_CUR)
    finally:
        os.close(descriptor)


def add_note(path: str, kind: str, content: object) -> None:
    """A line that does not come from the journal. It first ends a line that was torn."""
    append(path, b"\n" + as_line([0, kind, content]))


def state_of(path: str) -> str | None:
    """None for a file that is missing, damaged or of another format."""
    with log.suppress(OSError), open(path, "rb", opener=open_private) as file:
        start = file.read(len(_BEFORE_THE_STATE) + len("open"))
        if start.startswith(_BEFORE_THE_STATE):
            return start.removeprefix(_BEFORE_THE_STATE).decode(errors="replace")
    return None


def set_state(path: str, state: State) -> None:
    with open(path, "r+b", opener=open_private) as file:
        file.seek(len(_BEFORE_THE_STATE))
        file.write(state.encode())


def set_latest(path: str, key: str) -> None:
    """So that a notebook finds its last run without a search, however many runs there are."""
    folder, name = os.path.split(path)
    with open(os.path.join(folder, _LATEST, key), "w", opener=open_private) as file:
        file.write(name)


def latest(folder: str, keys: list[str]) -> str | None:
    """The file of the last run with the first of these keys that any run has had."""
    for key in keys:
        pointer = os.path.join(folder, _LATEST, key)
        with log.suppress(OSError, ValueError), open(pointer, opener=open_private) as file:
            return os.path.join(folder, os.path.basename(file.read(100)))
    return None


def files_in(folder: str) -> list[tuple[str, os.stat_result]]:
    """The one that was last written comes first."""
    files = []
    with log.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with log.suppress(OSError):  # Another kernel may be deleting it.
                if entry.is_file(follow_symlinks=False) and SUFFIX in entry.name:
                    files.append((entry.path, entry.stat()))
    return sorted(files, key=lambda file: -file[1].st_mtime)


def is_too_old(facts: os.stat_result) -> bool:
    return time.time() - facts.st_mtime > MOST_DAYS * 86400


def beyond_the_bounds(folder: str) -> list[str]:
    beyond, total = [], 0
    for place, (path, facts) in enumerate(files_in(folder)):
        total += facts.st_size
        if total > MOST_BYTES or place >= MOST_RUNS or is_too_old(facts):
            beyond.append(path)
    return beyond


def forget_deleted(folder: str) -> None:
    """Remove what `set_latest` wrote for runs that are gone."""
    with log.suppress(OSError):
        for key in os.listdir(os.path.join(folder, _LATEST)):
            if not os.path.exists(latest(folder, [key]) or ""):
                with log.suppress(OSError):
                    os.unlink(os.path.join(folder, _LATEST, key))
