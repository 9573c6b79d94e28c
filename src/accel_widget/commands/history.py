"""`%accel history` and `accel-widget history`: one run, drawn or as a document, or the list of all."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Mapping, Sequence
from csv import DictWriter
from json import dumps

from accel_widget import log
from accel_widget.commands.output import show
from accel_widget.runs import catalogue, folder
from accel_widget.runs.catalogue import Listed
from accel_widget.session.kernel import session
from accel_widget.text.advice import Advice, Message, accel, setting
from accel_widget.text.host import current_host
from accel_widget.text.html import NO_MATH, as_html
from accel_widget.text.reply import Block, MistakeError, ReplyError, as_text
from accel_widget.usage.record import History, UsageRecord, history_of
from accel_widget.views.history_charts import chart_as_html, chart_as_text, charts_of
from accel_widget.views.history_table import cell_table
from accel_widget.views.runs import about_run, run_table

_SAMPLE_FIELDS = ("time", "device", "cell", "used", "own", "utilization", "power", "temperature")
# By default Jupyter's server drops what is printed beyond 3 MB in 3 s. The cell's other output counts too.
_MOST_PRINTED = 2_000_000
_OFF = Advice("Recording is off. To turn it on, run:", setting("record", True))
_EMPTY = "Nothing is recorded yet. Cells are recorded from %load_ext accel_widget on: run one, and ask again."


def history(
    run: str = "",
    *,
    json: bool = False,
    csv: bool = False,
    output: str | None = None,
    list: bool = False,
    clear: bool = False,
) -> None:
    run = run.strip("'\"")
    if clear:
        if run or json or csv or list or output is not None:
            raise MistakeError("--clear deletes every run that has ended, and takes nothing else.")
        _clear()
        return
    kind = _kind_of_document(json=json, csv=csv, output=output)
    if list and run:
        raise MistakeError(
            Advice("--list shows all runs. For one of them, leave it out:", accel("history", run))
        )
    if list or (current_host() != "ipython" and not run):
        _list(kind, output)
    else:
        _show_run(run, kind, output)


def _kind_of_document(*, json: bool, csv: bool, output: str | None) -> str | None:
    if json and csv:
        raise MistakeError("history takes --json or --csv, not both.")
    kind = "json" if json else "csv" if csv else None
    if output is None:
        return kind
    suffix = os.path.splitext(output)[1].lower().removeprefix(".")
    if suffix in ("json", "csv"):
        if kind and kind != suffix:
            raise MistakeError(f"{output!r} is no name for {kind.upper()}. Leave out --{kind}, or rename it.")
        return suffix
    if os.path.isfile(os.path.expanduser(output)):  # It may be the notebook that was meant as RUN.
        raise MistakeError(f"{output!r} exists, and -o replaces only a .json or a .csv file.")
    return kind or "json"


def _show_run(name: str, kind: str | None, output: str | None) -> None:
    record, other = session().record_of(name or None)
    remark = "" if other else _about_this_run(record)
    if kind:
        history = history_of(record)
        text = _as_json(history.to_dict()) if kind == "json" else _as_csv(history)
        _deliver(text, kind, output, name)
        if remark:
            print(as_text([remark]), file=sys.stderr)
        return
    if other or record.cells or record.timelines:
        _display(record, other)
    if remark:
        print(as_text([remark]))


def _about_this_run(record: UsageRecord) -> Message:
    own = session()
    if not own.settings.record:
        return _OFF
    if not record.cells and not record.timelines:
        return _EMPTY
    if failure := own.run.outbox.failure:
        return (
            f"This run cannot be written to {own.run.folder}: {failure}. It lasts only until a restart. "
            "XDG_STATE_HOME can name another folder."
        )
    return ""


def _display(record: UsageRecord, other: Listed | None) -> None:
    bundle = history_bundle(record, about_run(other) if other else ())
    if current_host() == "ipython":
        from IPython.display import display  # A shell does without it.

        display(bundle, raw=True)
    else:
        print(bundle["text/plain"])


def _list(kind: str | None, output: str | None) -> None:
    if kind == "csv":
        raise MistakeError(
            Advice(
                "The CSV has the samples of one run. Name it, as in:", accel("history", "previous", csv=True)
            )
        )
    found = catalogue.catalogue(session().run.folder)
    remarks = []
    if found.damaged:
        remarks.append(f"Files that are damaged or cannot be read: {found.damaged}.")
    if found.newer:
        remarks.append(f"Runs that only a later accel_widget can read: {found.newer}.")
    if kind:
        _deliver(
            _as_json({"schema": 1, "runs": [listed.row() for listed in found.runs]}), kind, output, "--list"
        )
        if remarks:
            print(as_text(remarks), file=sys.stderr)
    else:
        show([*run_table(found.runs), *remarks])


def _clear() -> None:
    runs_folder = session().run.folder
    deleted = catalogue.delete_ended(path for path, _ in folder.files_in(runs_folder))
    said = f"Deleted {deleted.runs} run{'' if deleted.runs == 1 else 's'}."
    if deleted.failure:
        raise ReplyError(f"{said} Others in {runs_folder} cannot be deleted: {deleted.failure.strerror}.")
    left = len(folder.files_in(runs_folder))
    print(f"{said} Kept {left} that may still be running." if left else said)


def history_bundle(record: UsageRecord, above: Sequence[Block] = ()) -> dict[str, str]:
    # A shell cannot take a verdict's next step.
    table = [*above, *cell_table(record.cells, with_advice=current_host() == "ipython")]
    charts, left_out = charts_of(record)
    rest = [f"Not drawn: {left_out} more with a lower peak. --csv has every device."] if left_out else []
    html = [as_html(table), *map(chart_as_html, charts), as_html(rest)]
    return {
        "text/html": f'<div class="{NO_MATH}">{"".join(html)}</div>',
        "text/plain": "\n\n".join([as_text(table), *map(chart_as_text, charts), *rest]),
    }


def _as_json(document: Mapping[str, object]) -> str:
    """A row to a line. Indented, it would take nine times as many."""

    def written(value: object) -> str:
        if not isinstance(value, list) or not value:
            return dumps(value)
        return "[\n    " + ",\n    ".join(map(dumps, value)) + "\n  ]"

    fields = [f'  "{name}": {written(value)}' for name, value in document.items()]
    return "{\n" + ",\n".join(fields) + "\n}\n"


def _as_csv(history: History) -> str:
    """Numbers and device ids only. A cell's source stays out, since a spreadsheet may run it as a formula."""
    text = io.StringIO()
    writer = DictWriter(text, _SAMPLE_FIELDS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(history.samples)
    return text.getvalue()


def _deliver(text: str, kind: str, output: str | None, asked: str) -> None:
    """`asked` is the word that chose the document, if any."""
    if output is not None:
        try:
            _write(os.path.expanduser(output), text)
        except (OSError, ValueError) as error:
            raise MistakeError(
                f"{output!r} cannot be written: {getattr(error, 'strerror', error)}."
            ) from None
        print(as_text([f"Wrote {output}."]), file=sys.stdout if current_host() == "ipython" else sys.stderr)
        return
    goes_to_jupyter = hasattr(sys.stdout, "pub_thread")
    # It travels as a JSON string, in which quotes and line ends count twice.
    if goes_to_jupyter and len(dumps(text)) > _MOST_PRINTED:
        size = f"This history is {len(text) / 1e6:.1f} MB of {kind.upper()}, too much for Jupyter to show."
        to_a_file = accel("history", *filter(None, [asked]), output=f"history.{kind}")
        raise MistakeError(Advice(f"{size} To save it as a file, run:", to_a_file))
    print(text, end="")


def _write(file: str, text: str) -> None:
    """A file that exists stays whole if the disk fills up."""
    target = os.path.realpath(file)
    draft = f"{target}.{os.getpid()}.draft" if os.path.isfile(target) else file
    try:
        with open(draft, "w", encoding="utf-8", newline="") as opened:
            if draft != file:
                os.chmod(draft, os.stat(target).st_mode)
            opened.write(text)
        if draft != file:
            os.replace(draft, target)
    except OSError:
        if draft != file:
            with log.suppress(OSError):
                os.unlink(draft)
        raise
