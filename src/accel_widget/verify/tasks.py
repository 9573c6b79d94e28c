"""The two tasks that run in a throwaway process: comparing the figures, and using a free device."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from accel_widget import log
from accel_widget.doctor import throwaway
from accel_widget.model import plain
from accel_widget.session.kernel import session
from accel_widget.system.tools import ToolError
from accel_widget.vendors import VENDORS
from accel_widget.vendors.verification import NotPassedError, SkippedError
from accel_widget.verify import figures, memory, pinning
from accel_widget.verify.trial import Check, TrialDevice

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
# Seconds for one step. It grows with Accel.timeout, since a step waits for the driver several times.
DEADLINE = 60.0
_TIMEOUTS_IN_A_STEP = 12
# In deadlines. A first import of torch from a network disk can take most of a minute.
_LONGER = {"framework": 2}


def run(task: str, vendor: str, environ: Mapping[str, str], tell: Callable[[Check], None]) -> None:
    """`task` is the name of its first check. A crash or a hang fails the check in progress."""
    settings = {name: getattr(session().settings, name) for name in ("timeout", *VENDORS[vendor].settings)}
    deadline = max(DEADLINE, _TIMEOUTS_IN_A_STEP * settings["timeout"])
    step: dict[str, Any] = {"name": task, "device": None, "later": [], "seconds": deadline}

    def hear(message: dict[str, Any]) -> None:
        if "check" in message:
            tell(Check(**message["check"]))
        else:
            step.update(message)

    end = throwaway.run(_serve, (task, vendor, settings, deadline), environ, deadline, hear)
    if end is None:
        return
    if end.crash:
        detail = f"Its process crashed ({end.crash})."
    else:
        fate = (
            "It is stuck in the driver, and cannot be killed." if end.is_stuck else "Its process was killed."
        )
        detail = f"It did not finish in {step['seconds']:g} s. {fate}"
    tell(Check(step["name"], step["device"], "fail", detail, end.last_words))
    for name in step["later"]:
        tell(Check(name, step["device"], "skip", f"The {step['name']} check did not finish."))


def _serve(
    send: Callable[..., None], task: str, vendor: str, settings: dict[str, Any], deadline: float
) -> None:
    """In the throwaway process. It announces each step, and reports each check."""
    for name, value in settings.items():
        setattr(session().settings, name, value)
    trial = TrialDevice(VENDORS[vendor])
    if task == "figures":
        try:
            checks = figures.compare(trial, lambda: send(seconds=deadline), deadline / 3)
        except Exception as error:
            log.swallowed()
            checks = [_not_passed("figures", None, error)]
        for check in checks:
            send(check=plain(check))
        return
    later = list(ON_A_DEVICE)
    while later:
        name = later.pop(0)
        send(name=name, device=trial.device, later=later, seconds=deadline * _LONGER.get(name, 1))
        try:
            detail = ON_A_DEVICE[name](trial)
            check = Check(name, trial.device, "pass", detail)
        except Exception as error:
            log.swallowed()
            check = _not_passed(name, trial.device, error)
        send(check=plain(check))


def _not_passed(name: str, device: str | None, error: Exception) -> Check:
    if isinstance(error, NotPassedError):
        is_skipped = isinstance(error, SkippedError)
        return Check(name, device, "skip" if is_skipped else "fail", error.detail, error.quote)
    if isinstance(error, ToolError):
        return Check(name, device, "fail", "The vendor's tool gave no figures:", str(error))
    return Check(name, device, "fail", f"It raised {type(error).__name__}:", str(error))
