"""Runs a vendor's command in the probe or in verify, within a deadline and a size."""

from __future__ import annotations

import os
import select
import subprocess
import sys
import time

from accel_widget import log
from accel_widget.text.outside import quoted

# The largest real answer, nvidia-smi's XML for eight GPUs, is about 200 kB.
MOST_OUTPUT = 4 * 2**20

# Commands that outlived SIGKILL, by name. They are stuck in the driver, and another would join them.
_stuck: dict[str, subprocess.Popen[bytes]] = {}


class ToolError(Exception):
    """A command gave no answer that can be trusted. The message is a clause that names the command."""


def run(*command: str, timeout: float) -> str:
    """What the command printed on stdout, if it succeeded."""
    name = os.path.basename(command[0])
    if name in _stuck and _stuck[name].poll() is None:
        raise ToolError(f"an earlier {name} is stuck in the driver, and cannot be killed")
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "LC_ALL": "C"},
        )
    except OSError as error:
        raise ToolError(f"{name} cannot be run ({error.strerror})") from None
    assert process.stdout is not None
    assert process.stderr is not None
    deadline = time.monotonic() + timeout
    try:
        if sys.platform == "win32":  # It cannot select on pipes.
            out, errors = process.communicate(timeout=timeout)
        else:
            out, errors = _gather(name, process.stdout.fileno(), process.stderr.fileno(), deadline)
        status = process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        raise ToolError(f"{name} did not answer in {timeout:g} s") from None
    finally:
        process.kill()
        process.stdout.close()
        process.stderr.close()
        try:
            process.wait(min(timeout / 8, 0.5))  # Callers leave a fifth of the probe's timeout.
        except subprocess.TimeoutExpired:
            log.swallowed()
            _stuck[name] = process
    if status:
        said = " ".join((out[:200] + b" " + errors[:200]).decode(errors="replace").split())
        raise ToolError(f"{name} ended with status {status} ({quoted(said)})")
    return out.decode("utf-8-sig", errors="replace")


def _gather(name: str, stdout: int, stderr: int, deadline: float) -> tuple[bytes, bytes]:
    out, errors = bytearray(), bytearray()
    pipes = {stdout: out, stderr: errors}
    while pipes:
        left = deadline - time.monotonic()
        if left <= 0:
            raise subprocess.TimeoutExpired(name, 0)
        for pipe in select.select(list(pipes), [], [], left)[0]:
            if data := os.read(pipe, 1 << 16):
                pipes[pipe] += data
            else:
                del pipes[pipe]
        if len(out) + len(errors) > MOST_OUTPUT:
            raise ToolError(f"{name} printed more than {MOST_OUTPUT >> 20} MiB")
    return bytes(out), bytes(errors)
