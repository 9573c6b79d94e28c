"""Runs a function of ours in a process of its own, and ends that process whatever happens."""

from __future__ import annotations

import ctypes
import errno
import json
import os
import platform
import re
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from accel_widget import log
from accel_widget.probe.launch import import_paths
from accel_widget.system.waiting import readable

_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot.py")
LONGEST_QUOTE = 300
# Python's own could point at the notebook's folder. With a rank's, an import may try to join the job.
_DROPPED = re.compile(
    r"PYTHON(?!HOME$|PYCACHEPREFIX$|DONTWRITEBYTECODE$|NOUSERSITE$|USERBASE$).*"
    r"|(LOCAL_)?(RANK|WORLD_SIZE)|(OMPI|PMI|PMIX)_.*|PYTORCH_NVML_BASED_CUDA_CHECK"
)

# For each processor: its AUDIT_ARCH, and the numbers of seccomp() and socket(). Source: Linux's uapi headers.
_PROCESSORS = {"x86_64": (0xC000003E, 317, 41), "aarch64": (0xC00000B7, 277, 198)}
_IO_URING_SETUP = 425  # A ring can make a socket without socket().
_X32_CALLS = 0x40000000
_NO_NEW_PRIVILEGES, _SET_FILTER, _ALL_THREADS = 38, 1, 1
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _REFUSE = 0x7FFF0000, 0x50000 | errno.EACCES


class Unfinished(NamedTuple):
    # As in SIGSEGV. None: it ran out of time.
    crash: str | None
    last_words: str = ""
    # Whether it outlived SIGKILL.
    is_stuck: bool = False


def run(
    task: Callable[..., None],
    arguments: Sequence[object],
    environ: Mapping[str, str],
    seconds: float,
    hear: Callable[[dict[str, Any]], None],
    printed: list[str] | None = None,
) -> Unfinished | None:
    """Calls task(send, *arguments). `hear` gets each send(**message). Its `seconds` set a new deadline.

    The last lines that the process printed are added to `printed`.
    """
    request = [task.__module__, task.__name__, arguments, seconds, import_paths(), os.getpid()]
    kept = {name: value for name, value in environ.items() if not _DROPPED.fullmatch(name)}
    with tempfile.TemporaryFile() as noise:
        process = subprocess.Popen(
            [sys.executable, _BOOT, json.dumps(request)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=noise,
            env={**kept, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"},  # Else `import torch` imports every plugin.
            start_new_session=True,
        )
        assert process.stdout is not None
        deadline, is_done = time.monotonic() + seconds, False
        try:
            for message in _messages(process, process.stdout.fileno()):
                if "seconds" in message:
                    deadline = time.monotonic() + message["seconds"]
                hear(message)
                if (is_done := "done" in message) or time.monotonic() > deadline:
                    break
            status = process.poll()
        finally:  # Interrupt comes this way too.
            _end(process)
            process.stdout.close()
        noise.seek(max(noise.seek(0, os.SEEK_END) - 2**16, 0))
        said = noise.read().decode(errors="replace").strip().splitlines()
    if printed is not None:
        printed += said
    if said:
        log.debug("\n".join(["A throwaway process printed:", *said]))
    if is_done:
        return None
    if status is None:
        return Unfinished(None, is_stuck=process.poll() is None)
    signals = {-number: number.name for number in signal.Signals}
    return Unfinished(signals.get(status, f"exit status {status}"), said[-1] if said else "")


def _messages(process: subprocess.Popen[bytes], answers: int) -> Iterator[dict[str, Any]]:
    """Until the process ends, with an empty one after each short wait so that the caller can give up."""
    partial = b""
    while True:
        # Not the pipe's end, which a process that a framework has forked would put off.
        has_ended = process.poll() is not None
        data = os.read(answers, 1 << 16) if readable([answers], 0.1) else b""
        if has_ended and not data:
            return
        if not data:
            time.sleep(0.01)  # A closed pipe is always readable.
        *lines, partial = (partial + data).split(b"\n")
        for line in lines:
            # A .pth file or a preloaded library can print before our first line runs.
            with log.suppress(ValueError, TypeError):
                yield dict(json.loads(line))
        yield {}


def _end(process: subprocess.Popen[bytes]) -> None:
    with log.suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    with log.suppress(subprocess.TimeoutExpired):
        process.wait(2)  # One that is stuck in a driver cannot be waited for.


def shortened(text: str) -> str:
    """Whole words only."""
    text = " ".join(text.partition(" (Triggered internally")[0].split())
    return text if len(text) <= LONGEST_QUOTE else f"{text[:LONGEST_QUOTE].rpartition(' ')[0]} …"


def cut_off_network() -> bool:
    """Cuts this process off from the network for good, with its threads, its libraries and its children.

    Returns whether it worked. Sockets within this machine's file system and kernel remain: drivers need them.
    """
    if sys.platform != "linux" or platform.machine() not in _PROCESSORS or sys.maxsize < 2**32:
        return False
    processor, seccomp, socket_call = _PROCESSORS[platform.machine()]
    # Each is an operation, the steps to skip if it holds, those to skip if not, and a value.
    steps = (
        (_LOAD, 0, 0, 4),  # The processor.
        (_IF_EQUAL, 0, 7, processor),
        (_LOAD, 0, 0, 0),  # The call.
        (_IF_AT_LEAST, 5, 0, _X32_CALLS),
        (_IF_EQUAL, 4, 0, _IO_URING_SETUP),
        (_IF_EQUAL, 0, 4, socket_call),
        (_LOAD, 0, 0, 16),  # Its first argument.
        (_IF_EQUAL, 2, 0, socket.AF_UNIX),
        (_IF_EQUAL, 1, 0, socket.AF_NETLINK),
        (_RETURN, 0, 0, _REFUSE),
        (_RETURN, 0, 0, _ALLOW),
    )
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if libc.syscall(*map(ctypes.c_long, (seccomp, _SET_FILTER, _ALL_THREADS)), program):
        return False
    with log.suppress(OSError), socket.socket():
        return False  # A sandbox may accept a filter and ignore it.
    return True
