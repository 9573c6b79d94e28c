"""`%accel history`."""

import base64
import csv
import json
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accel_widget.commands.history import history_bundle
from accel_widget.usage.figures import DeviceUsage, Usage
from accel_widget.usage.record import Point, UsageRecord

from rig import CHECKOUT, GIB
from rig.history import START, WAITED, add_cell, fine_tune


def text_of(record):
    return history_bundle(record)["text/plain"]


def rows_of(record):
    return [re.split(r"\s{2,}", line.strip()) for line in text_of(record).split("\n\n")[0].splitlines()]


def pictures_of(record):
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', history_bundle(record)["text/html"])
    return [ElementTree.fromstring(base64.b64decode(data)) for data in found]


def words_of(picture):
    return [element.text for element in picture.findall("{*}text")]


def curves_of(picture):
    """Of all processes, of this notebook, and of the load."""
    return [path.get("d") for path in picture.findall("{*}path") if path.get("fill") == "none"]


def test_the_table_has_the_cells_that_mattered_with_labelled_figures_and_next_steps():
    _, loaded, trained, shared, footnote, verdict = rows_of(fine_tune())
    assert loaded[:5] == ["[3] model = load_model()", "nvidia:1", "1 min 16 s", "16.0 GiB", "+16.0 GiB"]
    assert trained[3:] == ["64.2 GiB", "+24.9 GiB", "41%", "28 Wh", WAITED.label]
    assert shared[3:] == ["at least 40.9 GiB", "0 MiB", "60%*", "about 12 Wh*"]
    assert (footnote[0][:21], verdict) == ("* Of the whole device", [f"[5] {WAITED.advice}"])
    assert "<b>64.2 GiB</b>" in history_bundle(fine_tune())["text/html"]


def test_the_timeline_has_the_cells_the_peak_and_a_hole_for_a_gap():
    (picture,) = pictures_of(fine_tune())
    assert {"[5] trainer.train()", "your peak 64.2 GiB", "3 h gap", "80.0 GiB"} <= set(words_of(picture))
    assert [curve.count("M") for curve in curves_of(picture)] == [2, 2, 2]
    # The peak lasted one second of ten minutes.
    heights = re.findall(r"([\d.]+)H", curves_of(picture)[1])
    assert min(map(float, heights)) == float(picture.find("{*}circle").get("cy"))
    assert re.search(r"^yours [▁-▅]+▆+▇▆+▅? +▅+ 0-80.0 GiB$", text_of(fine_tune()), re.M)


def test_an_unknown_share_is_neither_drawn_nor_called_ours():
    record = UsageRecord()
    add_cell(record, 1, "jit()", 0, [70] * 5, ["tpu:0"], own=False, energy=None, peak_used=76 * GIB)
    assert rows_of(record)[1][3:] == ["at least 76.0 GiB*", "unknown", "41%", "?"]
    (picture,) = pictures_of(record)
    assert [bool(curve) for curve in curves_of(picture)] == [True, False, True]
    assert "peak of all processes at least 76.0 GiB" in words_of(picture)
    assert "your" not in text_of(record)


def test_the_host_is_shown_only_where_it_tells_something():
    record = UsageRecord()
    record.add_point("nvidia:0", 80 * GIB, Point(START, START + 1, 1, GIB, 0, 99.0, None, None))
    add_cell(record, 1, "read()", 0, [0.1, 1, 1.5], ["cpu"], energy=None)
    assert rows_of(record)[0] == ["Cell", "Device", "Time", "Peak", "Kept", "Load"]
    assert "nvidia:0" not in text_of(record)
    assert {"2.0 GiB", "CPU"} <= set(words_of(*pictures_of(record)))
    for number, kept in ((2, 0), (3, GIB)):
        rows = (DeviceUsage("nvidia:0", peak=GIB), DeviceUsage("cpu", peak=GIB, kept=kept))
        record.add_cell(Usage(START + 3 * number, 3, rows, number, "step()"))
    assert re.findall(r"cpu|nvidia:0", text_of(record)) == ["cpu", "nvidia:0", "nvidia:0", "cpu", "nvidia:0"]


def add_ram(record, total, levels):
    """A sample for each second, of what is in use and of this notebook's resident size. All in GiB."""
    for second, (used, own) in enumerate(levels):
        start, own = START + second, own * GIB
        record.add_point("cpu", total * GIB, Point(start, start + 1, 3, used * GIB, own, 50, None, None, own))


def test_ram_is_drawn_under_the_devices_against_all_that_there_is():
    record = fine_tune()
    add_ram(record, 128, [(3, 1), (4, 2)] * 100)
    device, ram = pictures_of(record)
    assert {"128.0 GiB", "CPU", "your peak at least 2.0 GiB"} <= set(words_of(ram))
    assert all(curves_of(ram))
    clocks = [[word for word in words_of(picture) if word.count(":") == 2] for picture in (device, ram)]
    assert clocks[0] == clocks[1]
    assert re.search(r"^RAM · 128.0 GiB .*\ncells .*\nyours ▁+ +0-128.0 GiB\nall ", text_of(record), re.M)


def test_ram_that_runs_short_is_drawn_against_its_limit_and_never_above_it():
    record = UsageRecord()
    add_ram(record, 12, [(10, 1), (12, 13)])
    (picture,) = pictures_of(record)
    assert "12.0 GiB" in words_of(picture)
    used, own, _ = ([float(y) for y in re.findall(r"([-\d.]+)H", curve)] for curve in curves_of(picture))
    assert min(own) == min(used) == float(picture.find("{*}circle").get("cy"))


def test_many_cells_and_devices_are_bounded_and_keep_the_highest_peak():
    record, devices = UsageRecord(), [f"nvidia:{number}" for number in range(64)]
    add_cell(record, 1, "largest()", 0, [70, 70], ["nvidia:63"])
    for number in range(2, 22):
        add_cell(record, number, "step()", 2 * number, [10, 10], devices)
    rows, text = rows_of(record), text_of(record)
    assert len(rows) <= 32
    assert [row[0][:4] for row in rows if row[0].startswith("[")] == [
        "[1] ",
        *(f"[{n}]" for n in range(17, 22)),
    ]
    assert all(words in text for words in ("60 more", "left out: 15", "Not drawn: 56", "nvidia:63 · "))
    assert len(pictures_of(record)) == 8


def test_a_source_stays_text():
    bundle = history_bundle(fine_tune())
    assert all(bad not in text for text in bundle.values() for bad in ("\x1b", "\u202e"))
    assert "&lt;/text&gt;&lt;script&gt;$x^2$" in bundle["text/html"]
    assert any(words.startswith("[6] </text><script>") for words in words_of(*pictures_of(fine_tune())))


SIZES = st.none() | st.integers(0, 100 * GIB)
MOMENTS = st.tuples(
    st.floats(0, 1e6), st.floats(-5, 500), SIZES, SIZES, st.none() | st.floats(0, 400), st.text()
)


@settings(max_examples=60)
@given(st.lists(MOMENTS, min_size=1, max_size=5), SIZES)
def test_any_record_is_drawn_even_after_the_clock_was_set_back(moments, total):
    record = UsageRecord()
    for start, seconds, used, own, load, source in moments:
        start += START
        record.add_point("amd:0", total, Point(start, start + seconds, None, used, own, load, None, None))
        record.add_cell(Usage(start, max(seconds, 0), (DeviceUsage("amd:0", total, own),), None, source))
    assert len(pictures_of(record)) == 1
    assert text_of(record).replace("\n", "").isprintable()


@pytest.mark.slow
def test_a_kernel_shows_and_prints_what_it_recorded(machine, start_kernel):
    machine.nvidia(2)
    kernel = start_kernel(load=False)
    assert "Nothing is recorded yet" in kernel.run("%load_ext accel_widget\n%accel history").text
    kernel.run("%config Accel.interval = 0.2\nheld = b'x' * 2**28; import time; time.sleep(1)")
    (output,) = kernel.run("%accel history").displays
    assert re.search(r"^\[2\] .* cpu .* \+2\d\d MiB", output["text/plain"], re.M)
    assert output["text/html"].count("<img") == 1
    document = json.loads(kernel.run("%accel history --json").text)
    samples = list(csv.DictReader(kernel.run("%accel history --csv").text.splitlines()))
    assert (document["schema"], 2 in {row["cell"] for row in document["cells"]}) == (1, True)
    assert samples[0] == {name: "" if v is None else str(v) for name, v in document["samples"][0].items()}
    assert "not both" in kernel.refusal("%accel history --json --csv")

    off = kernel.run("%config Accel.record = False\n%accel history")
    assert (len(off.displays), off.text.splitlines()[-1]) == (1, "%config Accel.record = True")

    kernel.run(
        f"sys.path.append({str(CHECKOUT / 'tests')!r})\nfrom rig.history import week\n"
        "accel_widget.session.kernel.session().record = week()"
    )
    kernel.run("import accel_widget.commands.history as shown; shown._MOST_PRINTED //= 2")  # For the CSV too.
    for kind in ("csv", "json"):
        refusal = kernel.refusal(f"%accel history --{kind}")
        assert len(refusal) < 500
        kernel.run(refusal.partition("run:\n")[2])
    with (machine.notebooks / "history.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 35_100
    assert len(json.loads((machine.notebooks / "history.json").read_text())["samples"]) == 35_100
    assert len(kernel.run("%accel history").displays[0]["text/html"]) < 300_000
