"""Points to the user's own forgotten processes, where memory or a device is wanted."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Sequence

from accel_widget.holders.process_info import ProcessInfo
from accel_widget.text.advice import Advice, Message, accel
from accel_widget.wording import holder_facts, holder_title, listed, size

_MOST = 3


def forgotten_holders(found: Sequence[ProcessInfo], devices: Collection[str]) -> Iterator[Message]:
    """Advice about those on these devices, largest first."""
    mine = [d for d in found if d.refusal is None and set(d.devices) & set(devices)]
    mine.sort(key=lambda details: -(details.memory or 0))
    shown = [details for details in mine if details.seems_forgotten][:_MOST]
    for details in shown:
        title = f"{described(details)} {what_it_holds(details)}"
        yield Advice(f"Your own {title}. If you no longer need it:", accel("stop", details.holder.pid))
    # This notebook's own workers are no news to it.
    if rest := [details for details in mine if details not in shown and not details.holder.own]:
        count = f"{len(rest)} {'more' if shown else 'other'} process{'es' if rest[1:] else ''}"
        where = listed(id_ for id_ in devices if any(id_ in details.devices for details in rest))
        verb = "are" if len(rest) > 1 else "is"
        if not any(details.held for details in rest):
            verb = "may be"
        yield Advice(f"{count} of yours {verb} on {where}. To see what runs there:", accel("ps"))


def described(details: ProcessInfo) -> str:
    holder = details.holder
    facts = [fact for fact in holder_facts(holder) if fact != holder.user]
    return f"{holder_title(holder)} ({', '.join([*facts, *details.status(time.time())])})"


def what_it_holds(details: ProcessInfo) -> str:
    if not details.held:
        return f"has {listed(details.suspected)} open, and may hold memory that no listed process explains"
    amount = "" if details.memory is None else f"{size(details.memory)} on "
    return f"{'probably ' if details.holder.inferred else ''}holds {amount}{listed(details.held)}"
