"""Runs one task of verify in a process of its own, and ends that process whatever happens."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from accel_widget import log
from accel_widget.doctor import trial
from accel_widget.probe.launch import import_paths
from accel_widget.probe.process import readable
from accel_widget.verify.check import Check

# Seconds for one step. It grows with Accel.timeout, since a step waits for the driver several times.
DEADLINE = 60.0
_TIMEOUTS_IN_A_STEP = 12
_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot.py")


def run(
    task: str,
    vendor: str,
    settings: Mapping[str, Any],
    environ: Mapping[str, str],
    tell: Callable[[Check], None],
) -> None:
    """`task` is the name of its first check. A crash or a hang fails the check in progress."""
    deadline = max(DEADLINE, _TIMEOUTS_IN_A_STEP * settings["timeout"])
    request = {
        "task": task,
        "vendor": vendor,
        "settings": settings,
        "deadline": deadline,
        "paths": import_paths(),
        "parent": os.getpid(),
    }
    step: dict[str, Any] = {"name": task, "device": None, "seconds": deadline, "later": []}
    with tempfile.TemporaryFile() as noise:
        process = subprocess.Popen(
            [sys.executable, _BOOT, json.dumps(request)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=noise,
            env=trial.environment(environ),
            start_new_session=True,
        )
        assert process.stdout is not None
        try:
            began, is_done = time.monotonic(), False
            for message in _messages(process, process.stdout.fileno()):
                if "step" in message:
                    step, began = message["step"], time.monotonic()
                elif "check" in message:
                    tell(Check(**message["check"]))
                is_done = "done" in message
                if is_done or time.monotonic() - began > step["seconds"]:
                    break
            status = process.poll()
        finally:  # Interrupt comes this way too.
            trial.end(process)
            process.stdout.close()
        said = trial.tail(noise)
    if said:
        log.debug("\n".join(["verify's throwaway process printed:", *said]))
    if not is_done:
        for check in _cut_short(step, status, said, is_stuck=process.poll() is None):
            tell(check)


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


def _cut_short(
    step: Mapping[str, Any], status: int | None, said: list[str], *, is_stuck: bool
) -> Iterator[Check]:
    if status is None:
        fate = "It is stuck in the driver, and cannot be killed." if is_stuck else "Its process was killed."
        detail, quote = f"It did not finish in {step['seconds']:g} s. {fate}", ""
    else:
        detail, quote = f"Its process crashed ({trial.ending(status)}).", said[-1] if said else ""
    yield Check(step["name"], step["device"], "fail", detail, quote)
    for name in step["later"]:
        yield Check(name, step["device"], "skip", f"The {step['name']} check did not finish.")
