"""How a reader words its findings, and the checks and findings that several vendors share."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

from accel_widget.model import Finding, Severity
from accel_widget.system import container
from accel_widget.text.advice import Advice, Message, as_advice, terminal

UNREACHABLE = "The driver cannot reach {device}: {reason}."


class NoBindingsError(ImportError):
    """A reader's module raises it on import, where it knows why the vendor's bindings cannot be used."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Template:
    """A finding with {blanks} in its message and its fix. Calling it fills them in."""

    def __init__(self, severity: Severity, code: str, message: str, fix: Message) -> None:
        self._severity = severity
        self.code = code
        self._message = message
        self._fix = as_advice(fix)

    def __call__(self, device: str | None = None, **blanks: object) -> Finding:
        blanks = {"device": device, "index": index_of(device or ""), **blanks}
        actions = [
            action._replace(words=tuple(word.format(**blanks) for word in action.words))
            for action in self._fix.actions
        ]
        fix = Advice(self._fix.sentence.format(**blanks), *actions)
        return Finding(self.code, self._severity, self._message.format(**blanks), fix, device=device)


as_error = partial(Template, "error")
as_warning = partial(Template, "warning")
as_info = partial(Template, "info")


def index_of(device: str) -> str:
    """What the vendor's tool calls the card of a device, as in 1 for nvidia:1.0."""
    return device.partition(":")[2].partition(".")[0]


def may_open(node: Path | str) -> bool:
    return os.access(node, os.R_OK | os.W_OK)


def without_driver(cards: Iterable[Path], listed: Collection[str | None]) -> list[str]:
    """The addresses of unlisted cards that no driver has, not even one for virtual machines."""
    return [card.name for card in cards if card.name not in listed and not os.path.lexists(card / "driver")]


def no_permission(code: str, device: str, node: str) -> Finding:
    fix = f"Ask an administrator for read and write access to {node}."
    return Finding(code, "warning", f"This user may not open {device}.", fix, device=device)


def metric_failed(code: str, device: str, figures: Iterable[str], tool: str) -> Finding:
    message = f"The driver failed to read {device}: {', '.join(figures)}."
    fix = Advice("Those figures are shown as unknown. Compare in a terminal:", terminal(tool))
    return Finding(code, "warning", message, fix, device=device)


def no_card(code: str, maker: str) -> Finding:
    """For an image that has a vendor's software, where nothing shows a card."""
    if container.in_sandbox():
        message = f"Software for {maker} is installed, but this sandbox was given no {maker} card."
        fix = "If you expected one, ask for it where the sandbox is started."
    else:
        message = f"Software for {maker} is installed, but this machine has no {maker} card."
        fix = "If you expected one, choose a machine that has one."
    return Finding(code, "info", message, fix)
