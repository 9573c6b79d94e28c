"""`%accel vars`, as a table or as JSON, and `%accel free`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from json import dumps

from accel_widget.commands.output import show
from accel_widget.frameworks.contract import Pool
from accel_widget.frameworks.objects import HOST, Use
from accel_widget.memory.advice import cut_short, some
from accel_widget.memory.holdings import Holding, Holdings, Name, amount, holdings, row_amount, summary
from accel_widget.memory.pools import places_named, sample
from accel_widget.memory.release import resident
from accel_widget.memory.roots import EARLIER_FAILURES
from accel_widget.session.kernel import session
from accel_widget.text.advice import Advice, Message, accel
from accel_widget.text.host import running_shell
from accel_widget.text.reply import Column, MistakeError, Row, Table, heading
from accel_widget.wording import GIB, MIB, size

_COLUMNS = (
    Column("Name", may_wrap=True),
    Column("Size"),
    Column("Device"),
    Column("What", may_wrap=True),
    Column("Also held by", may_wrap=True),
)
_ROWS = 20
# Rounding and libraries' workspaces explain a smaller gap between the variables and the framework's count.
_GAP = 128 * MIB
# Python and a framework's libraries explain a smaller gap on the host.
_HOST_GAP = GIB


def variables(*, device: str | None = None, json: bool = False) -> None:
    devices = session().refresh().snapshot.devices
    found = holdings(running_shell(), devices)
    try:
        places = None if device is None else places_named(device, devices, (row.device for row in found.rows))
    except LookupError as error:
        raise MistakeError(str(error)) from None
    if json:
        rows = [row for row in found.rows if places is None or row.device in places]
        print(dumps(_document(rows, found), indent=2))
        return
    if places is None and all(row.device == HOST for row in found.rows) and not devices:
        places = [HOST]
    rows = [row for row in found.rows if (row.device != HOST if places is None else row.device in places)]
    if places is None:
        where = "accelerators"
    elif places == [HOST]:
        where = "the host"
    else:
        where = ", ".join(places)
    total = sum(row.size for row in rows)
    held = amount(total) if found.complete else f"at least {size(total)}"
    title = f"Tensors on {where}: {held if rows else 'none found'}"
    in_pools = {id_: pool for id_, pool in sample(devices).items() if places is None or id_ in places}
    table = Table(_COLUMNS, [Row(_cells(row)) for row in rows[:_ROWS]])
    notes = list(_notes(rows, found, in_pools, hint_host=places is None))
    if places == [HOST]:
        notes += _rest_of_host(total)
    show([heading(title), table, *notes])


def free(*, outputs: bool = False) -> None:
    print(session().release_memory(running_shell(), session().refresh(), outputs=outputs))


def _document(rows: Sequence[Holding], found: Holdings) -> dict[str, object]:
    with_rows = {row.name for row in rows}
    # Nothing was found in these, but not all of them was seen.
    unknown = [_fields(name, None, found) for name in found.cut if name not in with_rows]
    known = [_fields(row.name, row, found) for row in rows]
    return {"schema": 1, "complete": found.complete, "variables": known + unknown}


def _fields(name: Name, row: Holding | None, found: Holdings) -> dict[str, object]:
    return {
        "name": name.text,
        "origin": name.origin,
        "what": name.what,
        "device": row.device if row else None,
        "size": row.size if row else None,
        **{use.name.lower(): row.bytes_of(use) if row else None for use in Use if use is not Use.OTHER},
        "mapped": row.mapped if row else None,
        # A name that was cut may share any of it.
        "gain": row.unshared if row and found.complete else None,
        "also_held_by": ", ".join(sharer.text for sharer in row.sharers) if row else None,
        "complete": name.complete,
    }


def _cells(row: Holding) -> tuple[str, ...]:
    return row.name.text, row_amount(row), row.device, summary(row.name, row.shares), some(row.sharers)


def _notes(
    rows: Sequence[Holding], found: Holdings, pools: Mapping[str, Pool], *, hint_host: bool
) -> Iterator[Message]:
    if rest := rows[_ROWS:]:
        yield f"{len(rest)} more hold {amount(sum(row.size for row in rest))}."
    if not found.complete:
        yield cut_short(found)
    for id_, pool in pools.items():
        gap = pool.tensors - sum(row.size for row in rows if row.device == id_)
        if gap >= _GAP:
            yield f"{pool.framework} has another {amount(gap)} in use on {id_}, found in no variable."
            yield Advice(
                "It may be cuBLAS's or other workspaces, or garbage that Python has yet to collect. "
                "To release those:",
                accel("free"),
            )
        if pool.cache >= MIB:
            kept = "reserved" if pool.up_front else "cached"
            yield f"{pool.framework} has {amount(pool.cache)} {kept} on {id_}, for its next tensors."
    origins = {row.name.origin for row in rows}
    if any(row.name.text == EARLIER_FAILURES for row in rows):
        yield Advice("To release what the failed calls hold:", accel("free"))
    elif "traceback" in origins:
        yield Advice("To drop the last traceback:", accel("free"))
    if "output" in origins:
        yield Advice("To drop the cached results:", accel("free", outputs=True))
    if hint_host and (host := sum(row.size for row in found.rows if row.device == HOST)):
        yield Advice(f"Host tensors hold {amount(host)}. To list them:", accel("vars", device="cpu"))


def _rest_of_host(counted: int) -> Iterator[str]:
    if (gap := resident() - counted) >= _HOST_GAP:
        yield (
            f"Another {amount(gap)} of this kernel's memory is not counted: libraries, Python's numbers and "
            "containers, and objects that cannot be searched, such as Polars tables."
        )
