"""A cluster as static tables, in HTML and in text: for each node, the table of `%accel info`."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape

from accel_widget.ui.advice import advice_as_html, advice_lines
from accel_widget.ui.cluster_view import ClusterView, NodeView, RemoteCard
from accel_widget.ui.html import finding_as_html, table_as_html
from accel_widget.ui.text import COLUMNS, finding_as_text, now, table_as_text
from accel_widget.ui.view import Card

_COLUMNS = (*COLUMNS[:-1], "Assigned to")
# The snapshot is saved in the notebook. Once it has this many rows, each further node gets one line.
_MOST_ROWS = 64


def cluster_as_html(view: ClusterView, *, css_class: str, notice: str) -> str:
    """`notice` is markup of our own. All that comes from the view is escaped."""
    parts = [f"<p><b>{_title(view)}</b> {escape(_facts(view))}</p>"]
    for node, has_table in _with_room(view):
        parts.append(f"<p><b>{escape(_name(node))}</b> {escape(_about(node, has_table))}</p>")
        if has_table:
            parts += [table_as_html(_cards(node), _COLUMNS)] if node["cards"] else []
            parts += [f"<p>{finding_as_html(finding)}</p>" for finding in node["findings"]]
    parts += [f"<p>{advice_as_html(text)}</p>" for text in (view["problem"], view["more"]) if text]
    # Without the first two classes, MathJax would typeset an actor named $x$.
    return f'<div class="tex2jax_ignore mathjax_ignore {css_class}">{notice}{"".join(parts)}</div>'


def cluster_as_text(view: ClusterView) -> str:
    lines = [f"{_title(view)}: {_facts(view)} · {now()}"]
    for node, has_table in _with_room(view):
        lines += [*([""] if has_table else []), f"{_name(node)}: {_about(node, has_table)}"]
        if has_table:
            lines += table_as_text(_cards(node), _COLUMNS) if node["cards"] else []
            lines += [line for finding in node["findings"] for line in finding_as_text(finding)]
    lines += [line for text in (view["problem"], view["more"]) if text for line in advice_lines(text)]
    return "\n".join(lines)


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
