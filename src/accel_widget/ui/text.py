"""A view as a table in text, and a snapshot as JSON. html.py uses the same words."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

from accel_widget.gauge import GaugePart
from accel_widget.model import Finding, Snapshot
from accel_widget.session.hosts import fit_findings, fit_to_host
from accel_widget.ui.advice import advice_lines
from accel_widget.ui.view import Card, Gauge, View

COLUMNS = ("Device", "Name", "State", "Memory used", "Activity", "In your code")
_BLOCKS = 20


def title(view: View) -> str:
    return "Simulated accelerators" if view["simulated"] else "Accelerators"


def facts(view: View) -> str:
    return " · ".join(filter(None, (view["summary"], view["ram"])))


def now() -> str:
    """A table outlasts its figures, in a saved notebook or a log."""
    return time.strftime("%Y-%m-%d %H:%M:%S %Z")


def availability(card: Card) -> str:
    """The snapshot's state, unless it would promise too much."""
    if card["late"] and card["starting"]:
        return "starting"
    return "claimed" if card["state"] == "free" and card["remarks"] else card["state"]


def state_of(card: Card) -> str:
    return f"{availability(card)}, pinned" if card["pinned"] else availability(card)


def blocks(gauge: Gauge) -> tuple[str, str]:
    """The gauge in characters, which outlast a page that strips all styles."""
    if gauge["used"] is None or not gauge["total"]:
        return "", ""
    filled = min(round(_BLOCKS * gauge["used"] / gauge["total"]), _BLOCKS)
    return "█" * filled, "░" * (_BLOCKS - filled)


def _share(share: GaugePart) -> str:
    detail = f" ({share['detail']})" if share["detail"] else ""
    return f"{share['title']}{detail}: {share['size']}"


def holder_rows(card: Card) -> list[str]:
    lines = [
        _share(share) for share in card["shares"] if share["kind"] != "driver" and card["state"] != "host"
    ]
    return [*lines, *card["remarks"]]


def as_text(view: View) -> str:
    lines = [f"{title(view)}: {facts(view)} · {now()}", *table_as_text(view["cards"], COLUMNS)]
    lines += [view["calm"]] if view["calm"] else []
    lines += [line for finding in view["findings"] for line in finding_as_text(finding)]
    lines += advice_lines(view["joined"]) if view["joined"] else []
    lines += [f"Current pin: {magic}" for magic in view["magics"]]
    lines += view["changes"]
    return "\n".join(lines)


def table_as_text(cards: Sequence[Card], columns: Sequence[str]) -> list[str]:
    rows = [columns]
    for card in cards:
        memory = f"{''.join(blocks(card['gauge']))} {card['gauge']['text']}".strip()
        code = " ".join(filter(None, (card["code"], card["note"])))
        rows.append((card["id"], card["name"], state_of(card), memory, ", ".join(card["metrics"]), code))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    header, *body = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    lines = [header]
    for line, card in zip(body, cards, strict=True):
        lines += [line, *(f"{'':{widths[0]}}  {holder}" for holder in holder_rows(card))]
    return lines


def finding_as_text(finding: Mapping[str, Any]) -> list[str]:
    prose, *commands = advice_lines(finding["fix"])
    return [f"{finding['severity'].capitalize()}: {finding['message']} {prose}", *commands]


def finding_lines(finding: Finding) -> list[str]:
    """As the doctor prints it: a title, and under it the message, the fix and each command."""
    body = [finding.message, *advice_lines(fit_to_host(finding.fix))]
    return [f"{finding.severity.capitalize()} {finding.code}", *(f"  {line}" for line in body)]


def snapshot_as_json(snapshot: Snapshot) -> str:
    return json.dumps(fit_findings(snapshot).to_dict(), indent=2)
