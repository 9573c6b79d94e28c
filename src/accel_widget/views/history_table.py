"""The cells that mattered, as a table."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from accel_widget.text.advice import as_advice
from accel_widget.text.html import AMBER
from accel_widget.text.outside import clipped, printable
from accel_widget.text.reply import Block, Column, Markup, Paragraph, Row, Table, paragraph
from accel_widget.usage.figures import HOST, NOTICEABLE, SHORTEST_FOR_LOAD, DeviceUsage, Usage
from accel_widget.views.usage_line import ENDINGS, change, telling_rows
from accel_widget.wording import duration, energy, size

_MOST_ROWS, _MOST_ROWS_OF_A_CELL, _SOURCE_WIDTH = 30, 9, 30
_UNKNOWN, _WHOLE = "?", "*"


class _Line(NamedTuple):
    """The first three are empty but in a cell's first row."""

    number: str
    source: str
    time: str
    device: str
    peak: str = ""
    kept: str = ""
    load: str = ""
    energy: str = ""
    verdicts: str = ""
    is_highest: bool = False


_COLUMNS = {
    "device": Column("Device"),
    "time": Column("Time", is_figure=True),
    "peak": Column("Peak", is_figure=True),
    "kept": Column("Kept", is_figure=True),
    "load": Column("Load", is_figure=True),
    "energy": Column("Energy", is_figure=True),
    "verdicts": Column("", may_wrap=True),
}


def cell_table(cells: Sequence[Usage], *, with_advice: bool = True) -> list[Block]:
    """With its small print, and the verdicts with their next steps."""
    mattered = [cell for cell in cells if cell.matters]
    if not mattered:
        return [f"No cell has taken {SHORTEST_FOR_LOAD:.0f} s or moved {size(NOTICEABLE)} yet."]
    top_cell, top_row = _highest(cells)
    chosen = []
    room = _MOST_ROWS - (len(_rows(top_cell, None)) if top_cell else 0)
    for cell in reversed(mattered):
        if cell is not top_cell and (room := room - len(_rows(cell, None))) < 0:
            break
        chosen.append(cell)
    kept = {id(cell) for cell in (*chosen, top_cell)}
    shown = [cell for cell in cells if id(cell) in kept]
    rows = [row for cell in shown for row in _rows(cell, top_row if cell is top_cell else None)]
    left_out = sum(id(cell) not in kept for cell in mattered)
    notes = [f"Earlier cells left out: {left_out}. --json has them."] if left_out else []
    if any(_WHOLE in row.peak + row.load + row.energy for row in rows):
        notes.append(f"{_WHOLE} Of the whole device, with any other processes.")
    if any(_UNKNOWN in (row.load, row.energy) for row in rows):
        notes.append(f"{_UNKNOWN} Unknown: not reported, or the cell was too short.")
    return [
        _table(rows),
        *(paragraph(note, "small") for note in notes),
        *_verdicts(shown if with_advice else ()),
    ]


def _highest(cells: Sequence[Usage]) -> tuple[Usage | None, DeviceUsage | None]:
    """On an accelerator, or else on the host. A cell that only held what was there does not take it over."""
    known = [(cell, row) for cell in cells for row in cell.devices if row.peak or row.peak_used]
    mattered = {id(cell) for cell in cells if cell.matters}

    def rank(pair: tuple[Usage, DeviceUsage]) -> tuple[bool, bool, int, bool]:
        cell, row = pair
        peak = (row.peak or row.peak_used or 0) - (0 if id(cell) in mattered else NOTICEABLE)
        return row.device != HOST, bool(row.peak), peak, row.peak_exact

    return max(known, key=rank) if known else (None, None)


def _rows(cell: Usage, highest: DeviceUsage | None) -> list[_Line]:
    used = telling_rows(cell)
    if highest and highest not in used:
        used.append(highest)
    hidden = 0
    if len(used) > _MOST_ROWS_OF_A_CELL:
        ranked = sorted(
            used, key=lambda row: (row is highest, bool(row.verdicts), row.peak or 0), reverse=True
        )
        first = ranked[: _MOST_ROWS_OF_A_CELL // 2]
        used, hidden = [row for row in used if row in first], len(used) - len(first)
    rows = [_row(row, is_highest=row is highest) for row in used] or [_row(DeviceUsage(""), is_highest=False)]
    if hidden:
        rows.append(_Line("", "", "", f"{hidden} more"))
    source = shortened(cell.source, _SOURCE_WIDTH)
    remarks = ", ".join(filter(None, (ENDINGS[cell.status].capitalize(), rows[0].verdicts)))
    first_row = rows[0]._replace(
        number=cell_number(cell), source=source, time=duration(cell.seconds), verdicts=remarks
    )
    return [first_row, *rows[1:]]


def _row(used: DeviceUsage, *, is_highest: bool) -> _Line:
    whole = _WHOLE if used.whole_device else ""
    about = "about " if used.energy_is_estimate else ""
    # No host reports its energy, so that is no gap to point out.
    no_energy = "" if used.device == HOST else _UNKNOWN
    return _Line(
        "",
        "",
        "",
        used.device,
        _peak(used),
        "unknown" if used.kept is None else change(used.kept),
        _UNKNOWN if used.utilization is None else f"{used.utilization:.0f}%{whole}",
        no_energy if used.energy is None else f"{about}{energy(used.energy)}{whole}",
        ", ".join(printable(verdict.label) for verdict in used.verdicts),
        is_highest,
    )


def _peak(used: DeviceUsage) -> str:
    if used.peak is None:
        return f"at least {size(used.peak_used)}{_WHOLE}" if used.peak_used else "unknown"
    return f"{'' if used.peak_exact else 'at least '}{size(used.peak)}"


def _verdicts(cells: Sequence[Usage]) -> list[Paragraph]:
    """The latest of each kind, since the next step is the same."""
    latest = {
        verdict.code: as_advice(verdict.advice).after(cell_number(cell))
        for cell in cells
        for row in cell.devices
        for verdict in row.verdicts
    }
    return [paragraph(advice, "callout") for advice in latest.values()]


def cell_number(cell: Usage) -> str:
    return f"[{' ' if cell.cell is None else cell.cell}]"


def shortened(source: str, most: int) -> str:
    """A user's text, disarmed, in no more than `most` columns."""
    return clipped(printable(source.strip()[: 4 * most].replace("\t", " ")), most)


def _table(lines: Sequence[_Line]) -> Table:
    """Without the columns that no line has."""
    names = [name for name in _COLUMNS if any(getattr(line, name) for line in lines)]
    rows = [Row([_source(line), *(_cell(line, name) for name in names)]) for line in lines]
    return Table([Column("Cell"), *(_COLUMNS[name] for name in names)], rows)


def _source(line: _Line) -> str | Markup:
    if not line.source:
        return line.number
    return Markup(f"{line.number} {line.source}", f"{line.number} <code>{escape(line.source)}</code>")


def _cell(line: _Line, name: str) -> str | Markup:
    text: str = getattr(line, name)
    if name == "peak" and line.is_highest:
        return Markup(text, f"<b>{escape(text)}</b>")
    if name == "verdicts":
        return Markup(text, f'<span style="color:{AMBER}">{escape(text)}</span>')
    return text
