"""Gives the recorder a week of 8 devices and the host, at a sample a second, with a cell every minute.

Another recorder then writes a day of it to a file, which is thinned many times in that day.
"""

import os

import psutil
from accel_widget.probe.samples import HOST, Sample
from accel_widget.runs import writer
from accel_widget.runs.own import OwnRun, header_of
from accel_widget.runs.run import read
from accel_widget.session.settings import Settings
from accel_widget.usage.counters import Checkpoint
from accel_widget.usage.recorder import Recorder

GIB = 2**30
DAY, HIGH_AT = 86400, 1000
DEVICES = [*(f"nvidia:{index}" for index in range(8)), HOST]


def minutes(recorder, days):
    """Yields after each."""
    for minute in range(0, days * DAY, 60):
        source = f"trainer.train(epoch={minute})"
        cell = recorder.begin_cell(Checkpoint(minute - 0.4, {}), minute // 60, source, minute, exact=False)
        for second in range(minute, minute + 60):
            own = 70 * GIB if second == HIGH_AT else 20 * GIB + second % 977 * 2**20
            figures = 80 * GIB, own, 80 * GIB - own, own, 0, True, False, second % 101, 300.0 + second % 7, 60
            recorder.take([Sample(device, second, second + 0.01, *figures) for device in DEVICES], second)
        recorder.end(cell, Checkpoint(minute + 59.5, {}))
        yield


def has_the_peak(record):
    return all(
        max(point.own for point in record.timelines[device].points()) == 70 * GIB for device in DEVICES
    )


def sizes_of_the_file(recorder, run):
    file = writer.RunFile(run.outbox.path, header_of("week", "week", os.getpid(), 0), os.getpid())
    writer.LEAST_BETWEEN_LOOKS = 0  # A minute passes in an instant here.
    for _ in minutes(recorder, 1):
        run.outbox.write_with(file.append)
        yield os.path.getsize(run.outbox.path)
        file.keep_up()


in_memory = Recorder(Settings())
before = psutil.Process().memory_info().rss
most = max(psutil.Process().memory_info().rss for _ in minutes(in_memory, 7))

on_disk = Recorder(Settings())
run = OwnRun(on_disk.record)
on_disk.journal = run.journal
largest = max(sizes_of_the_file(on_disk, run))
is_kept = has_the_peak(in_memory.record) and has_the_peak(read(run.outbox.path).record)
print((most - before) / 1e6, largest / 1e6, is_kept)
