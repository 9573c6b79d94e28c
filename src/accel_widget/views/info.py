"""A machine as the static table of `%accel info`, and a snapshot as JSON."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from html import escape

from accel_widget.gauge import GaugePart
from accel_widget.model import Snapshot
from accel_widget.state import MachineState
from accel_widget.text.html import AMBER, BLUE, GREEN, GREY, RED
from accel_widget.text.reply import Block, Column, Markup, Row, Table, heading
from accel_widget.views.machine import Card, CardFace, activity, build_view

_GAUGE_BLOCKS = 20
_COLOURS = {
    "free": GREEN,
    "busy": AMBER,
    "claimed": AMBER,
    "assigned, idle": AMBER,
    "not assigned": AMBER,
    "unavailable": RED,
}


def now() -> str:
    """A table outlasts its figures, in a saved notebook or a log."""
    return time.strftime("%Y-%m-%d %H:%M:%S %Z")


def snapshot_as_json(snapshot: Snapshot) -> str:
    return json.dumps(snapshot.to_dict(), indent=2)


def machine_info(machine: MachineState, *, is_dated_above: bool = False) -> list[Block]:
    """`is_dated_above` is for the table that stands in for live cards, under a notice with its age."""
    view = build_view(machine)
    figures = activity(machine.probes)
    title = "Simulated accelerators" if view["simulated"] else "Accelerators"
    facts = [*view["summary"], figures["ram"], "" if is_dated_above else now()]
    blocks: list[Block] = [heading(title, " · ".join(filter(None, facts)))]
    rows = [_local_row(card, figures["metrics"][card["id"]]) for card in view["cards"]]
    blocks.append(device_table(rows, "In your code"))
    if view["empty_message"]:
        blocks.append(view["empty_message"])
    blocks += [finding["paragraph"] for finding in view["findings"]]
    if view["joined"]:
        blocks.append(view["joined"])
    pin = "Pin at that time" if is_dated_above else "Current pin"
    blocks += [f"{pin}: {line}" for line in view["magics"]]
    return [*blocks, *view["changes"]]


def device_table(rows: Sequence[Row], last_title: str) -> Table:
    columns = (
        *map(Column, ("Device", "Name", "State", "Memory used")),
        Column("Activity", may_wrap=True),
        Column(last_title, may_wrap=True),
        Column("Holders", may_wrap=True, is_page_only=True),
    )
    return Table(columns, rows)


def availability(card: Card) -> str:
    """The snapshot's state, unless it would promise too much."""
    if card["late"] and card["starting"]:
        return "starting"
    if card["state"] == "free" and card["remarks"]:
        return "claimed"
    return card["state"]


def holder_shares(card: CardFace) -> list[GaugePart]:
    return [share for share in card["shares"] if share["kind"] != "driver"]


def holder_name(share: GaugePart) -> str:
    if share["detail"]:
        return f"{share['title']} ({share['detail']})"
    return share["title"]


def _local_row(card: Card, metrics: Sequence[str]) -> Row:
    state, colour = state_cell(availability(card)), GREY
    if card["pinned"]:
        state = state_cell(f"{availability(card)}, pinned", BLUE)
        colour = BLUE
    return device_row(card, metrics, state, _in_code(card), remarks=card["remarks"], gauge_colour=colour)


def device_row(
    card: CardFace,
    metrics: Sequence[str],
    state: Markup,
    last: str | Markup,
    *,
    remarks: Sequence[str] = (),
    gauge_colour: str = GREY,
) -> Row:
    holders = [f"{holder_name(share)}: {share['size']}" for share in holder_shares(card)]
    holders += remarks
    unbroken = (f'<span style="white-space:nowrap">{escape(metric)}</span>' for metric in metrics)
    cells = (
        Markup(card["id"], f"<b>{escape(card['id'])}</b>"),
        card["name"],
        state,
        _memory(card, gauge_colour),
        Markup(", ".join(metrics), ", ".join(unbroken)),
        last,
        Markup("", "<br>".join(map(escape, holders))),
    )
    return Row(cells, below=holders)


def state_cell(state: str, colour: str | None = None) -> Markup:
    return Markup(state, f'<b style="color:{colour or _COLOURS.get(state, GREY)}">{escape(state)}</b>')


def _in_code(card: Card) -> Markup:
    if not card["code"]:
        return Markup(card["note"], escape(card["note"]))
    html = f"<code>{escape(card['code'])}</code> {escape(card['note'])}"
    return Markup(f"{card['code']} {card['note']}".strip(), html)


def _memory(card: CardFace, colour: str) -> str | Markup:
    """The gauge is made of characters, which outlast a page that strips all styles."""
    used, total, text = card["gauge"]["used"], card["gauge"]["total"], card["gauge"]["text"]
    if used is None or not total:
        return text
    count = min(round(_GAUGE_BLOCKS * used / total), _GAUGE_BLOCKS)
    filled, empty = "█" * count, "░" * (_GAUGE_BLOCKS - count)
    meter = (
        f'<span role="meter" aria-label="{escape(card["id"])} memory" aria-valuemin="0" '
        f'aria-valuemax="{total}" aria-valuenow="{used}" aria-valuetext="{escape(text)}" '
        'style="white-space:nowrap;font-family:monospace;font-size:9px">'
        f'<span style="color:{colour};background-color:{colour}">{filled}</span>'
        f'<span style="color:transparent;background-color:rgba(125,136,150,0.25)">{empty}</span></span>'
    )
    return Markup(f"{filled}{empty} {text}", f"{meter}<br>{escape(text)}")
