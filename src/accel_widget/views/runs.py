"""The list of recorded runs, and the lines above another run's history."""

from __future__ import annotations

import time
from collections.abc import Sequence

from accel_widget.failures.last_kernel import how_it_ended, obituary
from accel_widget.runs.catalogue import Listed
from accel_widget.text.advice import Advice, accel
from accel_widget.text.host import current_host
from accel_widget.text.reply import Block, Column, Row, Table, heading, paragraph
from accel_widget.views.history_table import shortened
from accel_widget.wording import duration, size

# A terminal gets them all.
_MOST_IN_A_CELL = 30
_COLUMNS = (
    Column("Run"),
    Column("Name", may_wrap=True),
    Column("Started"),
    *(Column(title, is_figure=True) for title in ("Time", "Peak", "Load", "RAM")),
    Column("Status"),
)
_NAME_WIDTH = 60


def run_table(runs: Sequence[Listed]) -> list[Block]:
    if not runs:
        return ["No run is recorded yet. Notebooks that load accel_widget are, and jobs of accel-widget run."]
    shown = runs[:_MOST_IN_A_CELL] if current_host() == "ipython" else runs
    blocks: list[Block] = [Table(_COLUMNS, list(map(_row, shown)))]
    if left_out := len(runs) - len(shown):
        blocks.append(paragraph(f"Earlier runs left out: {left_out}. --json has them.", "small"))
    blocks.append(Advice("Peaks are lower bounds. To see one run:", accel("history", runs[0].run.id)))
    return blocks


def _row(listed: Listed) -> Row:
    run, row = listed.run, listed.row()
    cells = (
        run.id,
        shortened(row["command"] or run.name, _NAME_WIDTH),
        _clock(run.started),
        duration(max(run.last_time - run.started, 0)),
        size(row["peak"]) if row["peak"] else "",
        "" if row["utilization"] is None else f"{row['utilization']:.0f}%",
        size(row["peak_ram"]) if row["peak_ram"] else "",
        _status(listed),
    )
    return Row(cells)


def _clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _status(listed: Listed) -> str:
    if listed.fate.cause == "unknown":
        if listed.fate.status == "died":
            return "died, cause unknown"
        return "paused or ended" if listed.run.is_paused else "ended, status unknown"
    return how_it_ended(listed.fate).removeprefix("was ")


def about_run(listed: Listed) -> list[Block]:
    run = listed.run
    lasted = duration(max(run.last_time - run.started, 0))
    facts = [f"run {run.id}", f"started {_clock(run.started)}", lasted, _status(listed)]
    blocks: list[Block] = [heading(run.name, " · ".join(facts))]
    if listed.fate.status == "died":
        blocks.append(obituary(listed, "The job" if run.is_job else "The kernel").paragraph(None))
    return blocks
