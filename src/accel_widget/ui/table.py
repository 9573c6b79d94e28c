"""Static output: a view as a table in HTML or in text, a snapshot as JSON, and a note."""

from __future__ import annotations

import json
import re
from html import escape

from accel_widget.memory.gauge import GaugePart
from accel_widget.model import Snapshot, printable
from accel_widget.notes import Note
from accel_widget.ui.view import Card, Gauge, View

_COLUMNS = ("Device", "Name", "State", "Memory used", "Activity", "In your code")
_BLOCKS = 20
# Mid tones, which read on light and on dark pages.
_COLOURS = {
    "free": "#2b9464",
    "busy": "#b57a14",
    "unavailable": "#d9534f",
    "pinned": "#3b7fe0",
    "": "#7d8896",
}
_CELL = 'style="text-align:left;vertical-align:top;padding:4px 10px"'


def _title(view: View) -> str:
    return "Simulated accelerators" if view["simulated"] else "Accelerators"


def _facts(view: View) -> str:
    return " · ".join(filter(None, (view["summary"], view["ram"])))


def _state(card: Card) -> str:
    state = "starting" if card["late"] and card["starting"] else card["state"]
    return f"{state}, pinned" if card["pinned"] else state


def _blocks(gauge: Gauge) -> tuple[str, str]:
    """The gauge in characters, which outlast a page that strips all styles."""
    if gauge["used"] is None or not gauge["total"]:
        return "", ""
    filled = min(round(_BLOCKS * gauge["used"] / gauge["total"]), _BLOCKS)
    return "█" * filled, "░" * (_BLOCKS - filled)


def _share(share: GaugePart) -> str:
    detail = f" ({share['detail']})" if share["detail"] else ""
    return f"{share['title']}{detail}: {share['size']}"


def _holders(card: Card) -> list[str]:
    lines = [
        _share(share) for share in card["shares"] if share["kind"] != "driver" and card["state"] != "host"
    ]
    return [*lines, *card["remarks"]]


def as_text(view: View) -> str:
    rows = [_COLUMNS]
    for card in view["cards"]:
        memory = f"{''.join(_blocks(card['gauge']))} {card['gauge']['text']}".strip()
        code = " ".join(filter(None, (card["code"], card["note"])))
        rows.append((card["id"], card["name"], _state(card), memory, ", ".join(card["metrics"]), code))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    header, *body = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    lines = [f"{_title(view)}: {_facts(view)}", header]
    for line, card in zip(body, view["cards"], strict=True):
        lines += [line, *(f"{'':{widths[0]}}  {holder}" for holder in _holders(card))]
    lines += [view["calm"]] if view["calm"] else []
    lines += [
        f"{finding['severity'].capitalize()}: {finding['message']} {finding['fix']}"
        for finding in view["findings"]
    ]
    lines += [f"Current pin: {magic}" for magic in view["magics"]]
    lines += view["changes"]
    return "\n".join(lines)


def as_html(view: View, *, css_class: str = "", hint: str = "") -> str:
    """`hint` is markup of our own; all that comes from the view is escaped."""
    header = "".join(f"<th {_CELL}>{column}</th>" for column in (*_COLUMNS, "Holders"))
    rows = "".join(
        f"<tr>{''.join(f'<td {_CELL}>{cell}</td>' for cell in _cells(c))}</tr>" for c in view["cards"]
    )
    notes = [escape(view["calm"])] if view["calm"] else []
    notes += [f"<b>{escape(finding['message'])}</b> {escape(finding['fix'])}" for finding in view["findings"]]
    notes += [f"Current pin: <code>{escape(magic)}</code>" for magic in view["magics"]]
    notes += map(escape, view["changes"])
    notes += [f"<small>{hint}</small>"] if hint else []
    # Without the first two classes, MathJax would typeset a process named $x$.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore {css_class}">'
        f"<p><b>{_title(view)}</b> {escape(_facts(view))}</p>"
        '<table style="table-layout:auto;margin-left:0">'
        f"<thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>"
        f"{''.join(f'<p>{note}</p>' for note in notes)}</div>"
    )


def _cells(card: Card) -> tuple[str, ...]:
    colour = _COLOURS.get("pinned" if card["pinned"] else card["state"], _COLOURS[""])
    code = f"<code>{escape(card['code'])}</code> " if card["code"] else ""
    return (
        f"<b>{escape(card['id'])}</b>",
        _unbroken(card["name"]),
        f'<b style="color:{colour}">{_state(card)}</b>',
        f"{_meter(card)}{_unbroken(card['gauge']['text'])}",
        ", ".join(map(_unbroken, card["metrics"])),
        f"{code}{escape(card['note'])}",
        "<br>".join(map(escape, _holders(card))),
    )


def _unbroken(text: str) -> str:
    return f'<span style="white-space:nowrap">{escape(text)}</span>'


def _meter(card: Card) -> str:
    gauge, (filled, empty) = card["gauge"], _blocks(card["gauge"])
    if not filled + empty:
        return ""
    colour = _COLOURS["pinned" if card["pinned"] else ""]
    name, used, total, text = escape(card["id"]), gauge["used"], gauge["total"], escape(gauge["text"])
    return (
        f'<span role="meter" aria-label="{name} memory" aria-valuemin="0" '
        f'aria-valuemax="{total}" aria-valuenow="{used}" aria-valuetext="{text}" '
        'style="white-space:nowrap;font-family:monospace;font-size:9px">'
        f'<span style="color:{colour};background-color:{colour}">{filled}</span>'
        f'<span style="color:transparent;background-color:rgba(125,136,150,0.25)">{empty}</span></span><br>'
    )


def note_as_html(note: Note) -> str:
    lines = [f"<b>{_escaped(note.headline)}</b>", *map(_escaped, note.facts)]
    lines += [re.sub(r"`([^`]+)`", r"<code>\1</code>", _escaped(line)) for line in note.advice]
    return (
        '<div class="tex2jax_ignore mathjax_ignore" role="note" '
        'style="border-left:3px solid #b57a14;padding:2px 10px;margin:4px 0;line-height:1.6">'
        f"<small>accel_widget</small><br>{'<br>'.join(lines)}</div>"
    )


def _escaped(text: str) -> str:
    return escape(printable(text))


def snapshot_as_json(snapshot: Snapshot) -> str:
    return json.dumps(snapshot.to_dict(), indent=2)
