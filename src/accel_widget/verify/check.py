"""One line of verify's report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Result = Literal["pass", "fail", "skip"]


@dataclass(frozen=True)
class Check:
    name: str
    device: str | None
    result: Result
    # Our own words, which name no user, host, path or UUID.
    detail: str
    # Words from outside, such as an error's. They join the detail once they have been redacted.
    quote: str = ""
