"""Which process of a distributed job this is."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping


def local_rank(environ: Mapping[str, str]) -> int | None:
    """Launchers write -1 for a job that is not distributed."""
    value = environ.get("LOCAL_RANK", "").strip()
    if not value:
        return None
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", value):
        raise ValueError(
            f"LOCAL_RANK={value!r:.80} is not a number. Set it to this process's rank, or unset it."
        )
    return int(value) if int(value) >= 0 else None


def group_rank() -> int | None:
    """The rank in a process group that the user's code has initialised."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return int(distributed.get_rank())
