"""Usage records to show, filled without a probe."""

import math

from accel_widget.runs.run import Run, Seen
from accel_widget.usage.figures import DeviceUsage, Usage, Verdict
from accel_widget.usage.record import Point, UsageRecord
from accel_widget.wording import GIB

START, TOTAL = 1_798_171_200, 80 * GIB
HOSTILE = "</text><script>$x^2$\x1b[31m\u202e"
WAITED = Verdict(
    "data-loader", "Waited for the data loader", "The GPU waited for data. Try more `num_workers`."
)


def add_cell(record, number, source, start, levels, devices=("nvidia:1",), *, own=True, load=41, **figures):
    """A cell with a sample for each second, at these levels in GiB. Others hold 6 GiB."""
    start, sizes = START + start, [round(level * GIB) for level in levels]
    for second, held in enumerate(sizes):
        busy = load * (1 + 0.6 * math.sin(second / 6))
        point = Point(
            start + second, start + second + 1, number, held + 6 * GIB, held, busy, 300.0, 55.0, held
        )
        for device in devices:
            record.add_point(device, TOTAL, point if own else point._replace(own=None, needed=None))
    known = {"peak": max(sizes), "spare": TOTAL - 6 * GIB - max(sizes), "final": sizes[-1]}
    known |= {"kept": sizes[-1] - sizes[0]}
    figures = {"utilization": load, "energy": 300.0 * len(sizes), **(known if own else {}), **figures}
    rows = tuple(DeviceUsage(device, TOTAL, **figures) for device in devices)
    record.add_cell(Usage(start, len(sizes), rows, number, source))


def fine_tune():
    record = UsageRecord()
    add_cell(record, 3, "model = load_model()", 0, [16 * n / 75 for n in range(76)], load=0, peak_exact=True)
    add_cell(record, 4, "len(data)", 76, [16])
    steps = [16 + 2 * n for n in range(22)] + [60] * 200 + [64.2] + [60] * 100 + [40.9] * 11
    add_cell(record, 5, "trainer.train()", 77, steps, peak_exact=True, verdicts=(WAITED,))
    add_cell(record, 6, HOSTILE, 12_000, [40.9] * 150, load=60, whole_device=True, energy_is_estimate=True)
    return record


def save(machine, record, id_="0123abcd", name="train.ipynb", started=START, **header):
    """As the file of a run that has ended."""
    run = Run("", {"id": id_, "name": name, "started": started, "state": "over", **header})
    run.record, run.seen = record, Seen(started + 60, 64 * GIB, 2 * GIB, 41.0)
    machine.runs_folder.mkdir(parents=True, exist_ok=True)
    file = machine.runs_folder / f"{id_}.jsonl"
    file.write_bytes(b"".join(run.lines()))
    return file


def week():
    """As many samples as a record of eight devices and the host can have."""
    record = UsageRecord()
    devices = [*(f"nvidia:{number}" for number in range(8)), "cpu"]
    for number in range(39):
        add_cell(record, number, "train()", 10_000 * number, [20 + number / 7] * 100, devices)
    return record
