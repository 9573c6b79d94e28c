"""Recognises errors by their text. The table's rows come from the vendors and the frameworks."""

from __future__ import annotations

import functools
import re
import shlex
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from accel_widget.frameworks import all_frameworks
from accel_widget.frameworks.contract import KnownError, Problem
from accel_widget.frameworks.objects import HOST
from accel_widget.vendors import VENDORS

_LONGEST = 8000
_CHAIN = 5

# Sound cards, phones and databases fail in these words too.
_VAGUE = r"(?i).*(?:invalid device (?:id|ordinal)|shared memory)"
_OF_A_DEVICE = (
    r"(?i)cuda|nccl|\bhip|[gxnht]pu\b|torch|onnx|dataloader|\bshm\b|AssertionError: Invalid device id"
)

SIZE = r"(\d{1,20}(?:,\d{3}){0,6}(?:\.\d{1,9})?) ?([KMGTP]?)"
_REQUEST = (
    r"(?:(?:[Tt]ried|trying|Attempting|Unable) to allocate|Out of memory allocating|allocate request for"
    rf"|requested buffer of size|Invalid buffer size:) {SIZE}"
)


def chain_of(error: BaseException) -> list[BaseException]:
    """The error, and those behind it or grouped in it that its traceback shows."""
    chain: list[BaseException] = []
    waiting = [error]
    while waiting and len(chain) < _CHAIN:
        link = waiting.pop(0)
        chain.append(link)
        if type(link).__name__.endswith("ExceptionGroup"):  # Python 3.10 has only a backport of the class.
            waiting += getattr(link, "exceptions", ())
        behind = None if link.__suppress_context__ else link.__context__
        behind = behind if link.__cause__ is None else link.__cause__
        waiting += [] if behind is None else [behind]
    return chain


def text_of(error: BaseException) -> str:
    parts = []
    for link in chain_of(error):
        message = _message_of(link)
        if len(message) > _LONGEST:  # A worker's traceback has the real error at its end.
            message = f"{message[: _LONGEST // 2]}\n{message[-_LONGEST // 2 :]}"
        parts.append(f"{type(link).__name__}: {message}")
    return "\n".join(parts)


def _message_of(error: BaseException) -> str:
    if not isinstance(error, subprocess.CalledProcessError):
        return str(error)
    # Its own text is the command line, which may only quote an error.
    printed = error.stderr or ""
    if isinstance(printed, bytes):
        return printed.decode(errors="replace")
    return str(printed)


@functools.cache
def table() -> list[tuple[KnownError, str | None]]:
    """Each error with its vendor. One that names a device comes first, and one of the host last."""
    from accel_widget.frameworks import torch, vllm  # Not until a cell has failed.

    rows = [(e, name) for name, v in VENDORS.items() for e in (*v.software.errors, *v.software.start_errors)]
    shared = [error for framework in all_frameworks().values() for error in framework.errors]
    shared += torch.backend_errors(name for vendor in VENDORS.values() for name in vendor.torch_types)
    others = [(error, None) for error in (*shared, *vllm.START_ERRORS)]
    return sorted([*rows, *others], key=lambda row: _rank(row[0]))


def _rank(error: KnownError) -> tuple[bool, ...]:
    return error.problem == "unknown", error.torch_type == HOST, error.torch_type is None


def recognised(text: str) -> Iterator[tuple[KnownError, str | None]]:
    half = _CHAIN * _LONGEST // 2  # An error can quote a whole data set.
    text = text if len(text) <= 2 * half else text[:half] + text[-half:]
    for error, vendor in table():
        words = re.search(error.pattern, text)
        if words and (not re.fullmatch(_VAGUE, words[0]) or re.search(_OF_A_DEVICE, text)):
            yield error, vendor


def device_error(text: str) -> KnownError | None:
    return next((error for error, _ in recognised(text)), None)


def with_problem(text: str, *problems: Problem) -> KnownError | None:
    return next((error for error, _ in recognised(text) if error.problem in problems), None)


def spoiling(text: str) -> KnownError | None:
    return with_problem(text, "spoils the context")


class FailedAllocation(NamedTuple):
    """An allocation that failed, as far as the error describes it."""

    # The device type in torch's names, if the error says.
    kind: str | None
    ordinal: int | None
    request: int | None
    is_certain: bool = True


def failed_allocation(text: str) -> FailedAllocation | None:
    for error, _ in recognised(text):
        if error.problem == "maybe out of memory":
            return FailedAllocation(error.torch_type, None, None, is_certain=False)
        if error.problem == "out of memory":
            ordinal = re.search(r"\b[GN]PU (\d{1,4})(?:;| has)", text)
            request = stated_size(_REQUEST, text)
            return FailedAllocation(error.torch_type, int(ordinal[1]) if ordinal else None, request)
    return None


def stated_size(pattern: str, text: str) -> int | None:
    """In bytes. The pattern has `SIZE` in it, and no other group."""
    match = re.search(pattern, text)
    if match is None:
        return None
    return int(float(match[1].replace(",", "")) * 1024 ** " KMGTP".index(match[2] or " "))


def busy_vendor(text: str) -> str | None:
    return next((vendor for error, vendor in recognised(text) if error.problem == "device taken"), None)


def is_bad_ordinal(text: str) -> bool:
    return with_problem(text, "no such ordinal") is not None


def failed_command(error: BaseException) -> tuple[str, int] | None:
    """The command and exit code of a failed `%%bash` or subprocess.run(check=True)."""
    if not isinstance(error, subprocess.CalledProcessError):
        return None
    command = error.cmd.decode(errors="replace") if isinstance(error.cmd, bytes) else error.cmd
    if isinstance(command, (list, tuple)):
        command = shlex.join(map(str, command))
    return str(command), error.returncode
