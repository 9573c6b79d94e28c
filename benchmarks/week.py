"""Gives the recorder a week of 8 devices and the host, at a sample a second, with a cell every minute."""

import psutil
from accel_widget.probe.samples import HOST, Sample
from accel_widget.session.settings import Settings
from accel_widget.usage.counters import Checkpoint
from accel_widget.usage.recorder import Recorder

GIB = 2**30
WEEK, HIGH_AT = 7 * 86400, 1000
DEVICES = [*(f"nvidia:{index}" for index in range(8)), HOST]

recorder, cell = Recorder(Settings()), None
before = most = psutil.Process().memory_info().rss
for second in range(WEEK):
    if second % 60 == 0:
        if cell:
            recorder.end(cell, Checkpoint(second - 0.5, {}))
        source = f"trainer.train(epoch={second})"
        cell = recorder.begin_cell(Checkpoint(second - 0.4, {}), second // 60, source, second, exact=False)
        most = max(most, psutil.Process().memory_info().rss)
    own = 70 * GIB if second == HIGH_AT else 20 * GIB + second % 977 * 2**20
    figures = 80 * GIB, own, 80 * GIB - own, own, 0, True, False, second % 101, 300.0 + second % 7, 60
    recorder.take([Sample(device, second, second + 0.01, *figures) for device in DEVICES], second)
highest = [max(point.own for point in recorder.record.timelines[device].points()) for device in DEVICES]
print((most - before) / 1e6, highest == [70 * GIB] * len(DEVICES))
