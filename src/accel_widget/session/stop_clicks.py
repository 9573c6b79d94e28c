"""The two clicks that stop a process: one asks, and the other confirms."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from accel_widget.holders.advice import described
from accel_widget.holders.question import Question, StopError, consequences
from accel_widget.session.demo import DemoSession
from accel_widget.session.kernel import Session
from accel_widget.text.reply import Reply


class Asked(NamedTuple):
    reply: Reply
    # What the confirming click must name.
    ticket: str | None


class StopClicks:
    """Of one widget. Only its last question can be confirmed, and only once."""

    def __init__(self, session: Session | DemoSession) -> None:
        self._session = session
        self._open: dict[str, Question] = {}

    def ask(self, process: str) -> Asked:
        """`process` is the PID and the birth of the one that the panel showed."""
        self._open.clear()
        if isinstance(self._session, DemoSession):
            simulated = "Here, this would say what the process would lose, and ask before stopping it."
            return Asked(Reply((simulated,)), None)
        if not (named := re.fullmatch(r"([0-9]{1,9}):([0-9]{1,20})", process)):
            raise StopError("The click names no process.")
        question = self._session.others.ask_to_stop(int(named[1]), kill=False, birth=int(named[2]))
        ticket = f"{process}/{os.urandom(8).hex()}"
        self._open[ticket] = question
        return Asked(Reply((f"Stop {described(question.details)}?", *consequences(question))), ticket)

    def confirm(self, ticket: str) -> Reply:
        question = self._open.pop(ticket, None)
        if question is None or isinstance(self._session, DemoSession):
            raise StopError("That question is no longer open, so nothing was stopped. Click Stop… again.")
        return self._session.others.stop(question)
