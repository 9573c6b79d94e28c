"""The process that records a job of `accel-widget run`. It is no child of the job's, and ends with it.

The job is one cell of a run. Its name and command come on stdin. Closing the answers' pipe tells
`accel-widget run` to start it.
"""

from __future__ import annotations

import gc
import json
import os
import signal
import time
from typing import NoReturn

from accel_widget import log
from accel_widget.probe import launch
from accel_widget.runs.own import header_of
from accel_widget.runs.witness import Ending
from accel_widget.runs.writer import HEARTBEAT, RunFile
from accel_widget.session.kernel import session
from accel_widget.system.waiting import readable
from accel_widget.usage.counters import Checkpoint
from accel_widget.usage.figures import Status


def serve(_name: str, job: int, answers: int) -> NoReturn:
    try:
        if not os.fork():
            gc.enable()
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _record(job, answers)
    finally:
        os._exit(0)


def _record(job: int, answers: int) -> None:
    name, command = json.loads(input())
    os.chdir("/")  # So that it keeps no folder in use.
    launch.watch_instead(job)
    own = session()
    recorder, outbox = own.recorder, own.run.outbox
    header = header_of(outbox.id, name, job, time.time()) | {"command": command}
    file = RunFile(outbox.path, header, job)
    has_ended = file.witness.watch(settling=0)
    # In a container, the job's memory is known as that which appears after this reading.
    own.settings.record = False
    own.supervisor.read(for_samples=True, within=own.settings.timeout)
    own.settings.record = recorder.has_cells = True
    window = recorder.begin_cell(Checkpoint(time.monotonic(), {}), None, command, 0, exact=False)
    window.is_job = True
    recorder.announce(window)
    own.supervisor.touch(busy=True)
    os.close(answers)

    def write() -> None:
        with log.suppress(OSError):  # The lines wait in the outbox, within its bound.
            outbox.write_with(file.append)
            file.keep_up()

    write()
    while not readable([has_ended], min(own.settings.interval, HEARTBEAT)):
        write()
    write()
    ending = file.witness.ending
    assert ending is not None
    with log.suppress(OSError):  # At once, since a container may end with its job.
        file.end(ending)
    own.supervisor.stop()
    window.status = _status(ending)
    recorder.end(window, Checkpoint(time.monotonic() - (time.time() - (ending["time"] or 0)), {}))
    recorder.close(time.monotonic())
    write()


def _status(ending: Ending) -> Status | None:
    status = ending["status"]
    if status is None:
        return "died" if ending["was_counted"] else None
    if os.WIFSIGNALED(status):
        return "interrupted" if os.WTERMSIG(status) == signal.SIGINT else "died"
    return "error" if status else "ok"
