"""`%accel vars`: what holds memory, as one table in HTML and in text."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

from accel_widget.model import Device
from accel_widget.session.kernel import session
from accel_widget.session.memory.holdings import Holding, Holdings, amount, holdings
from accel_widget.session.memory.pools import Pool, device_ids, full_name, sample
from accel_widget.session.memory.search import LIMIT
from accel_widget.session.memory.tensors import HOST
from accel_widget.wording import MIB

_COLUMNS = ("Name", "Size", "Device", "What", "Also held by")
_ROWS = 20
_SHARERS = 4
# Rounding and libraries' workspaces explain a smaller gap between the variables and the framework's count.
_GAP = 128 * MIB
_CELL = 'style="text-align:left;padding:4px 10px"'


def show_variables(shell: Any, device: str | None, *, as_json: bool) -> None:
    devices = session().status().snapshot.devices
    found = holdings(shell, devices)
    places = None if device is None else _places(device, devices, found)
    rows = [row for row in found.rows if (row.device != HOST if places is None else row.device in places)]
    if as_json:
        listed = [{"name": row.name.text, "device": row.device, "size": row.size} for row in rows]
        print(json.dumps({"schema": 1, "complete": found.complete, "variables": listed}, indent=2))
        return
    where = "accelerators" if places is None else "the host" if places == [HOST] else ", ".join(places)
    total = sum(row.size for row in rows)
    title = (
        f"Tensors on {where}: {'at least ' * (not found.complete) + amount(total) if rows else 'none found'}"
    )
    pools = {id_: pool for id_, pool in sample(devices).items() if places is None or id_ in places}
    table = [_cells(row) for row in rows[:_ROWS]]
    notes = list(_notes(rows, found, pools, hint_host=places is None))
    display({"text/html": _html(title, table, notes), "text/plain": _text(title, table, notes)}, raw=True)


def _places(asked: str, devices: Sequence[Device], found: Holdings) -> list[str]:
    """What `--device` means, as the rows name it. A bare `cuda` is all of them."""
    name = asked.strip().strip("'\"").lower()
    if name == HOST:
        return [HOST]
    if ids := [device.id for device in devices if name in (device.id, device.parent)]:
        return ids
    numbered = [device for device in devices if name == device.id.partition(":")[2]]
    if len(numbered) == 1:
        return [numbered[0].id]
    by_name = device_ids(devices)
    known = {device.id for device in devices}
    by_name |= {row.device: row.device for row in found.rows if row.device not in {HOST, *known}}
    names = [full for full in by_name if name in (full, full.partition(":")[0])]
    ids = [by_name[full] for full in names]
    ids = ids or [d.id for d in devices if d.torch_device and full_name(d.torch_device) == full_name(name)]
    if not ids:
        choices = [f"{d.id} ({d.torch_device})" if d.torch_device else d.id for d in devices]
        raise UsageError(f"There is no device {asked!r}. --device takes: {', '.join([*choices, HOST])}.")
    return list(dict.fromkeys(ids))


def _cells(row: Holding) -> tuple[str, ...]:
    sharers = [name.text for name in row.sharers[:_SHARERS]]
    sharers += [f"{len(row.sharers) - _SHARERS} more"] if len(row.sharers) > _SHARERS else []
    return row.name.text, amount(row.size), row.device, row.what, ", ".join(sharers)


def _notes(
    rows: Sequence[Holding], found: Holdings, pools: Mapping[str, Pool], *, hint_host: bool
) -> Iterator[str]:
    if rest := rows[_ROWS:]:
        yield f"{len(rest)} more hold {amount(sum(row.size for row in rest))}."
    if not found.complete:
        yield f"The search stopped at its limit of {LIMIT:,} objects, so there may be more."
    for id_, pool in pools.items():
        gap = pool.tensors - sum(row.size for row in rows if row.device == id_)
        if gap >= _GAP:
            yield f"{pool.framework} has another {amount(gap)} in use on {id_}, found in no variable."
        if pool.cache >= MIB:
            kept = "reserved" if pool.up_front else "cached"
            yield f"{pool.framework} has {amount(pool.cache)} {kept} on {id_}, for its next tensors."
    origins = {row.name.origin for row in rows}
    if "traceback" in origins:
        yield "%accel free drops the last traceback."
    if "output" in origins:
        yield "%accel free --outputs drops the cached results."
    if hint_host and (host := sum(row.size for row in found.rows if row.device == HOST)):
        yield f"Host tensors hold {amount(host)}. %accel vars --device cpu lists them."


def _text(title: str, table: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    rows = [_COLUMNS, *table] if table else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([title, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), *notes])


def _html(title: str, table: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag} {_CELL}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    grid = (
        f'<table style="table-layout:auto;margin-left:0"><thead>{line("th", _COLUMNS)}</thead>'
        f"<tbody>{''.join(line('td', row) for row in table)}</tbody></table>"
    )
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(title)}</b></p>{grid if table else ""}'
        f"{''.join(f'<p>{escape(note)}</p>' for note in notes)}</div>"
    )
