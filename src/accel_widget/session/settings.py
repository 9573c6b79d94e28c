"""The settings: their defaults, and the environment's values. config.py lets `%config Accel` set them."""

from __future__ import annotations

import math
import os
import warnings

from accel_widget import log
from accel_widget.text.commands import variable_for

LEAST = {"interval": 0.05, "pause_after": 0, "timeout": 0.1, "tpu_metrics_port": 1}
HIGHEST_PORT = 65535
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


class Settings:
    interval: float = 1.0
    pause_after: float = 120.0
    timeout: float = 5.0
    explain_errors: bool = True
    record: bool = True
    tpu_metrics_port: int = 8431

    def __init__(self) -> None:
        self.read_environment()

    def read_environment(self) -> None:
        """A variable that is unset or empty gives the default. So does a bad one, with a warning."""
        for name in Settings.__annotations__:
            value = getattr(Settings, name)
            if text := os.environ.get(variable_for(name), "").strip():
                parsed, wanted = _parse(name, text)
                if parsed is None:
                    message = f"accel_widget ignores {variable_for(name)}={text!r}: it must be {wanted}."
                    warnings.warn(f"{message} {name} is {value}.", stacklevel=1)
                else:
                    value = parsed
            setattr(self, name, value)


def _parse(name: str, text: str) -> tuple[float | None, str]:
    """The value, or None for a bad one; and what a good one is."""
    kind = type(getattr(Settings, name))
    if kind is bool:
        return _TRUTH.get(text.lower()), "true or false"
    number = math.nan
    with log.suppress(ValueError):
        number = kind(text)
    if kind is int:
        return number if LEAST[name] <= number <= HIGHEST_PORT else None, f"a port from 1 to {HIGHEST_PORT}"
    is_good = LEAST[name] <= number < math.inf
    return number if is_good else None, f"a number of seconds, at least {LEAST[name]}"
