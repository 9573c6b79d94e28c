"""`accel-widget` and `python -m accel_widget`. The probes start first, and dispatch.py does the rest."""

from __future__ import annotations

import errno
import gc
import os
import sys
from collections.abc import Sequence

from accel_widget import log
from accel_widget.probe.launch import early_probes
from accel_widget.text.host import declare_host, running_shell

# A shell's statuses for Ctrl-C and for a closed pipe.
_INTERRUPTED, _READER_GONE = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    try:
        status = _run(argv)
        if sys.stdout is not None:
            sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        log.swallowed()
        return _INTERRUPTED
    except BrokenPipeError:
        log.swallowed()
        _drop_output()
        return _READER_GONE
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        log.swallowed()
        _drop_output()
        print(f"accel-widget: {error.strerror}.", file=sys.stderr)
        return 1


def _drop_output() -> None:
    """Python would flush once more as it ends, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _run(argv: Sequence[str] | None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if running_shell() is None:  # `%run -m accel_widget` leaves a kernel its own words.
        declare_host("run" if list(argv[:1]) == ["run"] else "shell")
    # Imports make no garbage. Searching them for some, now and at the exit, would add a seventh to the time.
    gc.disable()
    with early_probes() as probes:
        from accel_widget.cli.dispatch import dispatch

        gc.freeze()
        gc.enable()
        return dispatch(argv, probes)
