"""What a throwaway process does: it announces each step, and reports each check, as a line of JSON."""

from __future__ import annotations

import faulthandler
import json
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

from accel_widget import log
from accel_widget.model import plain
from accel_widget.session.kernel import session
from accel_widget.system.tools import ToolError
from accel_widget.vendors import VENDORS
from accel_widget.vendors.verification import NotPassedError, SkippedError
from accel_widget.verify import figures, memory, pinning
from accel_widget.verify.check import Check
from accel_widget.verify.trial_device import TrialDevice

# The checks on a free device, in order. To add one, add a line: a function that returns the detail of a pass,
# or raises FailedError or SkippedError.
ON_A_DEVICE: Mapping[str, Callable[[TrialDevice], str]] = {
    "pin": pinning.pin,
    "framework": pinning.framework,
    "runtime": pinning.runtime,
    "late-pin": pinning.late_pin,
    "gauge": memory.gauge,
    "holder": memory.holder,
    "split": memory.split,
    "out-of-memory": memory.out_of_memory,
    "free": memory.free,
}
# In deadlines. A first import of torch from a network disk can take most of a minute.
_LONGER = {"framework": 2}


class _Channel:
    def __init__(self, answers: IO[str], deadline: float) -> None:
        self._answers, self.deadline = answers, deadline

    def send(self, **message: Any) -> None:
        print(json.dumps(message), file=self._answers)

    def begin(self, name: str, device: str | None = None, later: Sequence[str] = ()) -> None:
        seconds = self.deadline * _LONGER.get(name, 1)
        # It ends this process even if the parent is stopped or dead, and a call hangs with the GIL held.
        faulthandler.dump_traceback_later(seconds + 10, exit=True)
        self.send(step={"name": name, "device": device, "seconds": seconds, "later": later})


def serve(request: Mapping[str, Any], answers: IO[str]) -> None:
    for name, value in request["settings"].items():
        setattr(session().settings, name, value)
    channel, trial = _Channel(answers, request["deadline"]), TrialDevice(VENDORS[request["vendor"]])
    (_compare_figures if request["task"] == "figures" else _use_a_device)(trial, channel)
    channel.send(done=True)


def _compare_figures(trial: TrialDevice, channel: _Channel) -> None:
    try:
        checks = figures.compare(trial, lambda: channel.begin("figures"), channel.deadline / 3)
    except Exception as error:
        log.swallowed()
        checks = [_not_passed("figures", None, error)]
    for check in checks:
        channel.send(check=plain(check))


def _use_a_device(trial: TrialDevice, channel: _Channel) -> None:
    names = list(ON_A_DEVICE)
    for position, name in enumerate(names):
        channel.begin(name, trial.device, names[position + 1 :])
        try:
            detail = ON_A_DEVICE[name](trial)
            check = Check(name, trial.device, "pass", detail)
        except Exception as error:
            log.swallowed()
            check = _not_passed(name, trial.device, error)
        channel.send(check=plain(check))


def _not_passed(name: str, device: str | None, error: Exception) -> Check:
    if isinstance(error, NotPassedError):
        return Check(
            name, device, "skip" if isinstance(error, SkippedError) else "fail", error.detail, error.quote
        )
    if isinstance(error, ToolError):
        return Check(name, device, "fail", "The vendor's tool gave no figures:", str(error))
    return Check(name, device, "fail", f"It raised {type(error).__name__}:", str(error))
