"""The public records. Units are bytes, seconds, percent, °C and watts; None means unknown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

from accel_widget.text.advice import Advice, Message, advice_from_json, as_advice
from accel_widget.text.commands import spell
from accel_widget.text.outside import printable
from accel_widget.text.reply import ReplyError

State = Literal["free", "busy", "unavailable", "unknown"]
Severity = Literal["error", "warning", "info"]
_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Memory:
    """`used` and `free` may not add up to `total`: drivers reserve some for themselves."""

    total: int | None = None
    used: int | None = None
    free: int | None = None
    shared: bool = False

    def __post_init__(self) -> None:
        # A driver has been seen to count more as used than there is, and its free then wraps around.
        if self.total and not self.shared and max(self.used or 0, self.free or 0) > self.total:
            object.__setattr__(self, "used", None)
            object.__setattr__(self, "free", None)


@dataclass(frozen=True)
class Holder:
    """A process on a device. `own` marks this kernel and its children.

    `child` marks one that is not the kernel of its `notebook`, but was started from it. `inferred` marks one
    of ours that the driver does not list so, and whose memory is worked out from other evidence.
    """

    pid: int
    name: str | None = None
    user: str | None = None
    started: float | None = None
    notebook: str | None = None
    own: bool = False
    memory: int | None = None
    script: str | None = None
    child: bool = False
    inferred: bool = False


@dataclass(frozen=True)
class Device:
    """One accelerator, or one slice of one. `id` is stable; `torch_device` changes with a pin."""

    id: str
    vendor: str
    index: int
    parent: str | None = None
    module_id: int | None = None
    name: str | None = None
    model: str | None = None
    uuid: str | None = None
    pci: str | None = None
    state: State = "unknown"
    exclusive: bool | None = None
    allocated: bool | None = None
    visible: bool | None = None
    pinned: bool = False
    torch_device: str | None = None
    memory: Memory = Memory()
    utilization: int | None = None
    temperature: int | None = None
    power: float | None = None
    power_limit: float | None = None
    holders: tuple[Holder, ...] | None = None


@dataclass(frozen=True, init=False)
class Finding:
    """Something worth knowing about the machine, and what to do about it.

    The first line of `fix` is prose, and each further line a command. `command` is those lines alone. Both
    are `advice`, spelled for this host. They are for users' programs: our own code reads `advice`.
    `marked_message` is `message` with the marks of text/outside.py. Another finding quotes that one.
    """

    code: str
    severity: Severity
    device: str | None = field(kw_only=True)
    message: str = field(init=False)
    fix: str = field(init=False)
    command: str | None = field(init=False)
    marked_message: str = field(repr=False, kw_only=True)
    advice: Advice = field(repr=False, kw_only=True)

    def __init__(
        self,
        code: str,
        severity: Severity,
        marked_message: str,
        advice: Message,
        *,
        device: str | None = None,
    ) -> None:
        advice = as_advice(advice)
        sentence, commands = spell(advice)
        vars(self).update(
            code=code,
            severity=severity,
            device=device,
            message=printable(marked_message),
            fix="\n".join([sentence, *commands]),
            command="\n".join(commands) or None,
            marked_message=marked_message,
            advice=advice,
        )

    @property
    def with_advice(self) -> Advice:
        """The message and its fix, as one paragraph of a reply."""
        return self.advice.after(self.marked_message)


def finding_from_json(data: Mapping[str, Any]) -> Finding:
    """One that another process has made. Its advice is spelled anew, for this one's host."""
    code, severity = printable(data["code"]), data["severity"]
    device = data["device"] and printable(data["device"])
    return Finding(code, severity, data["marked_message"], advice_from_json(data["advice"]), device=device)


@dataclass(frozen=True)
class Snapshot:
    """The machine at one moment, as this kernel sees it."""

    schema: int = field(default=1, kw_only=True)
    host: str
    time: float
    simulated: bool
    host_memory: Memory
    devices: tuple[Device, ...]
    findings: tuple[Finding, ...]

    def to_dict(self) -> dict[str, Any]:
        """The document that `%accel info --json` prints."""
        document = {item.name: plain(getattr(self, item.name)) for item in fields(self)}
        for finding in document["findings"]:
            del finding["marked_message"], finding["advice"]
        return document


@dataclass(frozen=True)
class Pin:
    """A pin in force. In `variables`, None marks a variable that the pin removed."""

    devices: tuple[str, ...]
    torch_devices: tuple[str, ...]
    variables: Mapping[str, str | None]


class PinError(ReplyError):
    """A pin or an unpin was refused, and the environment is as it was."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of a traceback.
        return [f"PinError: {self}"]


def changed(record: _Record, **changes: object) -> _Record:
    """dataclasses.replace for what runs in every sample. That one would add a fifth to its cost."""
    copy = object.__new__(type(record))
    vars(copy).update(vars(record), **changes)
    return copy


_SCALARS = frozenset((str, int, float, bool, type(None)))


def plain(value: Any) -> Any:
    """Records as the dicts and lists of JSON. Every frame passes here, so scalars cost no call."""
    if isinstance(value, (tuple, list)):
        return [item if type(item) in _SCALARS else plain(item) for item in value]
    if (names := getattr(value, "__dataclass_fields__", None)) is None:
        return value
    return {name: item if type(item := getattr(value, name)) in _SCALARS else plain(item) for name in names}
