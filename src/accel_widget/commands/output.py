"""Shows a command's reply in whichever front end has called it."""

from __future__ import annotations

from collections.abc import Sequence

from accel_widget.text.host import current_host
from accel_widget.text.reply import Block, as_text


def show(blocks: Sequence[Block]) -> None:
    if current_host() == "ipython":
        from IPython.display import display  # A shell does without both.

        from accel_widget.text.html import bundle

        display(bundle(blocks), raw=True)
    else:
        print(as_text(blocks, indent_commands=True))
