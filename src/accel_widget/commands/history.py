"""`%accel history`: a table and timelines, or the record as JSON or CSV."""

from __future__ import annotations

import io
import sys
from csv import DictWriter
from json import dumps

from IPython.display import display

from accel_widget.session.kernel import session
from accel_widget.text.advice import Advice, Message, python, setting
from accel_widget.text.html import NO_MATH, as_html
from accel_widget.text.reply import MistakeError, as_text
from accel_widget.usage.record import History, UsageRecord, history_of
from accel_widget.views.history_charts import chart_as_html, chart_as_text, charts_of
from accel_widget.views.history_table import cell_table

_SAMPLE_FIELDS = ("time", "device", "cell", "used", "own", "utilization", "power", "temperature")
# By default Jupyter's server drops what is printed beyond 3 MB in 3 s. The cell's other output counts too.
_MOST_PRINTED = 2_000_000
_OFF = Advice("Recording is off. To turn it on, run:", setting("record", True))
_EMPTY = "Nothing is recorded yet. Cells are recorded from %load_ext accel_widget on: run one, and ask again."


def history(*, json: bool = False, csv: bool = False) -> None:
    record = session().settled_record()
    with record.lock:
        is_empty = not record.cells and not record.timelines
    remark: Message = _EMPTY if is_empty else ""
    if not session().settings.record:
        remark = _OFF
    if json or csv:
        if json:
            _print_whole(_as_json(history_of(record)), "json")
        else:
            _print_whole(_as_csv(history_of(record)), "csv")
        if remark:
            print(as_text([remark]), file=sys.stderr)
        return
    if not is_empty:
        display(history_bundle(record), raw=True)
    if remark:
        print(as_text([remark]))


def history_bundle(record: UsageRecord) -> dict[str, str]:
    with record.lock:
        cells = list(record.cells)
    table = cell_table(cells)
    charts, left_out = charts_of(record)
    rest = [f"Not drawn: {left_out} more with a lower peak. --csv has every device."] if left_out else []
    html = [as_html(table), *map(chart_as_html, charts), as_html(rest)]
    return {
        "text/html": f'<div class="{NO_MATH}">{"".join(html)}</div>',
        "text/plain": "\n\n".join([as_text(table), *map(chart_as_text, charts), *rest]),
    }


def _as_json(history: History) -> str:
    """A row to a line. Indented, it would take nine times as many."""

    def written(value: object) -> str:
        if not isinstance(value, list) or not value:
            return dumps(value)
        return "[\n    " + ",\n    ".join(map(dumps, value)) + "\n  ]"

    fields = [f'  "{name}": {written(value)}' for name, value in history.to_dict().items()]
    return "{\n" + ",\n".join(fields) + "\n}\n"


def _as_csv(history: History) -> str:
    """Numbers and device ids only. A cell's source stays out, since a spreadsheet may run it as a formula."""
    text = io.StringIO()
    writer = DictWriter(text, _SAMPLE_FIELDS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(history.samples)
    return text.getvalue()


def _print_whole(text: str, kind: str) -> None:
    goes_to_jupyter = hasattr(sys.stdout, "pub_thread")
    # It travels as a JSON string, in which quotes and line ends count twice.
    if goes_to_jupyter and len(dumps(text)) > _MOST_PRINTED:
        size = f"This history is {len(text) / 1e6:.1f} MB of {kind.upper()}, too much for Jupyter to show."
        raise MistakeError(
            Advice(
                f"{size} accel_widget.history() has it as data. To save it as a file, run:",
                python("import contextlib"),
                python(f'with open("history.{kind}", "w") as file, contextlib.redirect_stdout(file):'),
                python(f"    %accel history --{kind}"),
            )
        )
    print(text, end="")
