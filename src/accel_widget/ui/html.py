"""A view as a static table in HTML, and a note as HTML."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from accel_widget.model import printable
from accel_widget.notes import Note
from accel_widget.ui.advice import advice_as_html
from accel_widget.ui.text import COLUMNS, availability, blocks, facts, holder_rows, now, state_of, title
from accel_widget.ui.view import Card, View

# Mid tones, which read on light and on dark pages.
_COLOURS = {
    "free": "#2b9464",
    "busy": "#b57a14",
    "claimed": "#b57a14",
    "assigned, idle": "#b57a14",
    "not assigned": "#b57a14",
    "unavailable": "#d9534f",
    "pinned": "#3b7fe0",
    "": "#7d8896",
}
_CELL = 'style="text-align:left;vertical-align:top;padding:4px 10px"'


def as_html(view: View, *, css_class: str = "", notice: str = "") -> str:
    """`notice` is markup of our own, which dates the table. All that comes from the view is escaped."""
    notes = [escape(view["calm"])] if view["calm"] else []
    notes += map(finding_as_html, view["findings"])
    notes += [advice_as_html(view["joined"])] if view["joined"] else []
    pin = "Pin at that time" if notice else "Current pin"
    notes += [f"{pin}: <code>{escape(magic)}</code>" for magic in view["magics"]]
    notes += map(escape, view["changes"])
    about = facts(view) if notice else f"{facts(view)} · {now()}"
    # Without the first two classes, MathJax would typeset a process named $x$.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore {css_class}">{notice}'
        f"<p><b>{title(view)}</b> {escape(about)}</p>"
        f"{table_as_html(view['cards'], COLUMNS)}{''.join(f'<p>{note}</p>' for note in notes)}</div>"
    )


def table_as_html(cards: Sequence[Card], columns: Sequence[str]) -> str:
    header = "".join(f"<th {_CELL}>{column}</th>" for column in (*columns, "Holders"))
    rows = "".join(f"<tr>{''.join(f'<td {_CELL}>{cell}</td>' for cell in _cells(c))}</tr>" for c in cards)
    style = 'style="table-layout:auto;margin-left:0"'
    return f"<table {style}><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>"


def finding_as_html(finding: Mapping[str, Any]) -> str:
    return f"<b>{escape(finding['message'])}</b> {advice_as_html(finding['fix'])}"


def _cells(card: Card) -> tuple[str, ...]:
    colour = _COLOURS.get("pinned" if card["pinned"] else availability(card), _COLOURS[""])
    code = f"<code>{escape(card['code'])}</code> " if card["code"] else ""
    return (
        f"<b>{escape(card['id'])}</b>",
        _unbroken(card["name"]),
        f'<b style="color:{colour}">{state_of(card)}</b>',
        f"{_meter(card)}{_unbroken(card['gauge']['text'])}",
        ", ".join(map(_unbroken, card["metrics"])),
        f"{code}{escape(card['note'])}",
        "<br>".join(map(escape, holder_rows(card))),
    )


def _unbroken(text: str) -> str:
    return f'<span style="white-space:nowrap">{escape(text)}</span>'


def _meter(card: Card) -> str:
    gauge, (filled, empty) = card["gauge"], blocks(card["gauge"])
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
    lines = [f"<b>{escape(printable(note.headline))}</b>", *map(advice_as_html, note.facts)]
    lines += [advice_as_html(advice, backticks=True) for advice in note.advice]
    return (
        '<div class="tex2jax_ignore mathjax_ignore" role="note" '
        'style="border-left:3px solid #b57a14;padding:2px 10px;margin:4px 0;line-height:1.6">'
        f"<small>accel_widget</small><br>{'<br>'.join(lines)}</div>"
    )
