"""A reply as data: paragraphs and tables. This draws it as text, and html.py for a page."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypedDict

from accel_widget.text.advice import Message, as_advice
from accel_widget.text.commands import spell
from accel_widget.text.outside import printable, width

# In a "step", a "callout" and an "alert", backticks mark code. A "fact" belongs to the line above.
Style = Literal["plain", "heading", "fact", "step", "callout", "alert", "small", "info", "warning", "error"]
_SEVERITIES = ("info", "warning", "error")


class Paragraph(TypedDict):
    """A message, spelled for this host. js/link/frame.ts mirrors it."""

    style: Style
    # The words in bold that it starts with, if any.
    lead: str
    text: str
    commands: list[str]


def paragraph(message: Message, style: Style = "plain", *, lead: str = "") -> Paragraph:
    text, commands = spell(as_advice(message))
    return Paragraph(style=style, lead=printable(lead), text=text, commands=commands)


def heading(title: str, detail: str = "") -> Paragraph:
    return paragraph(detail, "heading", lead=title)


class Markup(NamedTuple):
    """A table's cell that a page draws with more than its text. Whoever makes `html` must escape it."""

    text: str
    html: str


class Column(NamedTuple):
    title: str
    # Figures line up on the right.
    is_figure: bool = False
    may_wrap: bool = False
    # In text, the rows have its content in `below`.
    is_page_only: bool = False


class Row(NamedTuple):
    cells: Sequence[str | Markup]
    # Further lines for text, which has no room for them in a cell.
    below: Sequence[str] = ()


class Table(NamedTuple):
    """One without rows is not drawn."""

    columns: Sequence[Column]
    rows: Sequence[Row]


Block = Message | Paragraph | Table


class Reply(NamedTuple):
    """What a command or a click says of what it did."""

    lines: tuple[Message, ...]
    warnings: tuple[Message, ...] = ()

    def paragraphs(self) -> list[Paragraph]:
        return [*map(paragraph, self.lines), *(paragraph(warning, "warning") for warning in self.warnings)]

    def __str__(self) -> str:
        return as_text(self.paragraphs())


class ReplyError(Exception):
    """An error whose message is a reply, so that the widget can draw its commands apart."""

    def __init__(self, *messages: Message) -> None:
        super().__init__(as_text(messages))
        self.messages = messages

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self.messages, vars(self)


class MistakeError(ReplyError):
    """What was typed makes no sense. A cell shows it as a UsageError, and a shell gets the status 2."""


def as_text(blocks: Iterable[Block], *, indent_commands: bool = False) -> str:
    """An indent sets commands off from a table. Both a shell and a cell take a command with its indent."""
    lines: list[str] = []
    for block in blocks:
        if isinstance(block, Table):
            lines += _table_lines(block)
            continue
        spelled = block if isinstance(block, dict) else paragraph(block)
        indent = "    " if indent_commands else ""
        lines += [_first_line(spelled), *(indent + command for command in spelled["commands"])]
    return "\n".join(lines)


def _first_line(spelled: Paragraph) -> str:
    style = spelled["style"]
    separator = ": " if style == "heading" else " "
    words = separator.join(filter(None, (spelled["lead"], spelled["text"])))
    if style in _SEVERITIES:
        return f"{style.capitalize()}: {words}"
    if style == "fact":
        return f"  {words}"
    return words


def _table_lines(table: Table) -> Iterator[str]:
    if not table.rows:
        return
    shown = [(place, column) for place, column in enumerate(table.columns) if not column.is_page_only]
    rows = [Row([column.title for column in table.columns]), *table.rows]
    widths = {place: max(width(_text_of(row.cells[place])) for row in rows) for place, _ in shown}
    for row in rows:
        cells = [_padded(_text_of(row.cells[place]), widths[place], column) for place, column in shown]
        yield "  ".join(cells).rstrip()
        yield from (f"{'':{widths[0]}}  {line}" for line in row.below)


def _text_of(cell: str | Markup) -> str:
    return cell.text if isinstance(cell, Markup) else cell


def _padded(text: str, columns: int, column: Column) -> str:
    space = " " * (columns - width(text))
    if column.is_figure:
        return space + text
    return text + space
