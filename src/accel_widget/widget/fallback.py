"""The snapshot that stands in for the live cards: in a saved notebook, and until a page can draw them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from html import escape
from pathlib import Path

from accel_widget.text.html import NO_MATH, as_html
from accel_widget.text.reply import Block
from accel_widget.views.info import now

_AGE_SCRIPT = (Path(__file__).parent / "static/age.js").read_text(encoding="utf-8").strip()
_ADVICE = (
    "For live cards, run this cell. If you reloaded the page while a cell was running, "
    "they return when it ends"
)
_MEANWHILE = "; <code>accel-widget watch</code> in a terminal works meanwhile"
_IF_NEVER_LIVE = (
    "<details><summary>If running the cell shows no cards</summary>If you have just installed accel_widget, "
    "reload the page first. If the cards still do not show, run this in the Jupyter server's environment, "
    "and reload again:<br><code>pip install anywidget</code></details>"
)
# An output in JupyterLab and in nbclassic, and what marks one as a widget's.
_OUTPUTS = {".jp-OutputArea-child": ".jp-OutputArea-output.lm-Panel", ".output_area": ".jupyter-widgets-view"}


def fallback_html(blocks: Sequence[Block], css_class: str, *, is_local: bool = True) -> str:
    """A notebook that is not trusted loses the style and the script, but draws no widget either."""
    # The next output is the widget. Until it has cards, it says "Loading widget..." or "model not found".
    hiding = "".join(
        f"{output}:has(.{css_class})+{output}:has({widget}):not(:has(.accel)){{display:none}}"
        for output, widget in _OUTPUTS.items()
    )
    age = f'<accel-age time="{time.time():.0f}"></accel-age>'
    advice = f"{_ADVICE}{_MEANWHILE if is_local else ''}."
    notice = f"<p><b>Not live: a snapshot from {escape(now())}{age}.</b> {advice}</p>{_IF_NEVER_LIVE}"
    table = f'<div class="{NO_MATH} {css_class}">{notice}{as_html(blocks)}</div>'
    return f"{table}<style>{hiding}</style><script>{_AGE_SCRIPT}</script>"
