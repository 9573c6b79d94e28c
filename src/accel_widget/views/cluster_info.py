"""A cluster as static tables: for each node, the table of `%accel info`."""

from __future__ import annotations

from collections.abc import Iterator

from accel_widget.text.reply import Block, heading
from accel_widget.views.cluster import ClusterView, NodeView, RemoteCard
from accel_widget.views.info import device_table, now
from accel_widget.views.machine import Card

# The snapshot is saved in the notebook. Once it has this many rows, each further node gets one line.
_MOST_ROWS = 64


def cluster_info(view: ClusterView, *, is_dated_above: bool = False) -> list[Block]:
    facts = _facts(view) if is_dated_above else f"{_facts(view)} · {now()}"
    blocks: list[Block] = [heading(_title(view), facts)]
    for node, has_table in _with_room(view):
        about = heading(_name(node), _about(node, has_table))
        if has_table:
            blocks += ["", about, device_table(_cards(node), "Assigned to")]
            blocks += [finding["paragraph"] for finding in node["findings"]]
        else:
            blocks.append(about)
    blocks += view["problem"]
    if view["more"]:
        blocks.append(view["more"])
    return blocks


def _with_room(view: ClusterView) -> Iterator[tuple[NodeView, bool]]:
    rows = 0
    for node in view["nodes"]:
        yield node, rows < _MOST_ROWS
        rows += len(node["cards"])


def _title(view: ClusterView) -> str:
    return "Simulated cluster" if view["simulated"] else "Cluster"


def _counts(of: ClusterView | NodeView) -> str:
    return ", ".join(
        f"{count} {'device' if (name, count) == ('devices', 1) else name}"
        for name, count in of["tallies"].items()
    )


def _facts(view: ClusterView) -> str:
    return f"{view['summary']} · {_counts(view)}"


def _name(node: NodeView) -> str:
    return node["name"] if node["name"] == node["address"] else f"{node['name']} ({node['address']})"


def _about(node: NodeView, has_table: bool) -> str:
    if node["reason"] or has_table:
        return node["reason"] or node["summary"]
    fault = next((f["message"] for f in node["findings"] if f["severity"] == "error"), None)
    return " · ".join(filter(None, (node["summary"], _counts(node), fault)))


def _cards(node: NodeView) -> list[Card]:
    return [_as_local(card) for card in node["cards"]]


def _as_local(card: RemoteCard) -> Card:
    return Card(
        **card,
        tooltip="",
        pinned=False,
        own=False,
        shared=False,
        late=False,
        starting=False,
        buttons=(),
        after_restart=None,
        remarks=(),
        code=None,
    )
