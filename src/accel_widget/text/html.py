"""Draws a reply as HTML. Styles are inline, since a notebook that is not trusted keeps no others."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from html import escape

from accel_widget.text.reply import Block, Column, Markup, Paragraph, Table, as_text, paragraph

# Mid tones, which read on light and on dark pages.
BLUE, AMBER, GREY, GREEN, RED = "#3b7fe0", "#b57a14", "#7d8896", "#2b9464", "#d9534f"
# Without these classes, MathJax would typeset a process named $x$.
NO_MATH = "tex2jax_ignore mathjax_ignore"
# One click selects the whole command.
_COMMAND = (
    "display:inline-block;margin:2px 0;padding:3px 8px;border-radius:4px;white-space:pre-wrap;"
    "background-color:rgba(125,136,150,0.18);-webkit-user-select:all;user-select:all"
)
_CALLOUT = f"border-left:3px solid {AMBER};padding:2px 10px;margin:4px 0"
_ALERT = f"{_CALLOUT.replace(AMBER, RED)};line-height:1.6"


def bundle(blocks: Sequence[Block]) -> dict[str, str]:
    """Both forms of a reply, for IPython's display()."""
    html = f'<div class="{NO_MATH}">{as_html(blocks)}</div>'
    return {"text/html": html, "text/plain": as_text(blocks, indent_commands=True)}


def as_html(blocks: Iterable[Block]) -> str:
    return "".join(map(_block, blocks))


def note_as_html(paragraphs: Iterable[Paragraph]) -> str:
    """In one box that says who is speaking, since a note stands under the user's own error."""
    lines = "<br>".join(map(_content, paragraphs))
    return (
        f'<div class="{NO_MATH}" role="note" style="{_CALLOUT};line-height:1.6">'
        f"<small>accel_widget</small><br>{lines}</div>"
    )


def _block(block: Block) -> str:
    if isinstance(block, Table):
        return _table(block)
    if not block:  # An empty line, which a page has no need of.
        return ""
    spelled = block if isinstance(block, dict) else paragraph(block)
    if spelled["style"] == "callout":
        return f'<div role="note" style="{_CALLOUT}">{_content(spelled)}</div>'
    if spelled["style"] == "alert":
        return f'<div role="note" style="{_ALERT}">{_content(spelled)}</div>'
    if spelled["style"] == "small":
        return f'<div style="color:{GREY}"><small>{_content(spelled)}</small></div>'
    return f"<p>{_content(spelled)}</p>"


def _content(spelled: Paragraph) -> str:
    """A page that strips all styles still has each command on its own line."""
    words = escape(spelled["text"])
    if spelled["style"] in ("step", "callout", "alert"):
        words = re.sub(r"`([^`]+)`", r"<code>\1</code>", words)
    if spelled["lead"]:
        words = f"<b>{escape(spelled['lead'])}</b> {words}".rstrip()
    commands = [f'<code style="{_COMMAND}">{escape(command)}</code>' for command in spelled["commands"]]
    return "<br>".join([words, *commands])


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    header = _row("th", [column.title for column in table.columns], table.columns)
    body = "".join(_row("td", row.cells, table.columns) for row in table.rows)
    style = "table-layout:auto;margin:0 0 4px 0"
    return f'<table style="{style}"><thead>{header}</thead><tbody>{body}</tbody></table>'


def _row(tag: str, cells: Sequence[str | Markup], columns: Sequence[Column]) -> str:
    drawn = []
    for cell, column in zip(cells, columns, strict=True):
        side = "right" if column.is_figure else "left"
        wrapping = "overflow-wrap:anywhere" if column.may_wrap and tag == "td" else "white-space:nowrap"
        content = cell.html if isinstance(cell, Markup) else escape(cell)
        style = f"text-align:{side};vertical-align:top;padding:4px 8px;{wrapping}"
        drawn.append(f'<{tag} style="{style}">{content}</{tag}>')
    return f"<tr>{''.join(drawn)}</tr>"
