"""The lines under a `%%accel` cell."""

from accel_widget.usage.figures import DeviceUsage, Usage, Verdict
from accel_widget.views.usage_line import usage_as_html, usage_as_text
from accel_widget.wording import GIB, MIB

WAITED = Verdict("data-loader", "Waited for the data loader", "It waited. Try more `num_workers`.")
TRAINED = DeviceUsage(
    "nvidia:1",
    total=80 * GIB,
    peak=round(64.2 * GIB),
    peak_exact=True,
    peak_tensors=63 * GIB,
    spare=round(8.8 * GIB),
    final=40 * GIB,
    kept=round(24.9 * GIB),
    utilization=41.2,
    energy=38 * 3600,
)
HOST = DeviceUsage("cpu", total=64 * GIB, peak=2 * GIB, final=2 * GIB, kept=MIB, utilization=12)


def text(*devices, **fields):
    return usage_as_text(Usage(0, 334, devices, **fields))


def test_a_line_has_the_figures_and_then_the_verdicts():
    assert text(TRAINED._replace(verdicts=(WAITED,)), HOST).splitlines() == [
        "nvidia:1 ██████▒▒▒▒░░ Peak 64.2 GiB, 8.8 GiB to spare · kept +24.9 GiB · "
        "41% load · 38 Wh · 5 min 34 s",
        WAITED.advice,
    ]


def test_bounds_estimates_and_other_processes_are_labelled():
    line = text(
        TRAINED._replace(
            peak_exact=False,
            energy_is_estimate=True,
            whole_device=True,
        )
    )
    assert "Peak at least 64.2 GiB, at most 8.8 GiB to spare" in line
    assert "41% load and about 38 Wh (whole device)" in line


def test_other_processes_fill_the_gauge_from_the_right():
    crowded = TRAINED._replace(peak=16 * GIB, final=8 * GIB, spare=GIB, others=62 * GIB)
    assert text(crowded).startswith("nvidia:1 █▒░▓▓▓▓▓▓▓▓▓ Peak 16.0 GiB, 1.0 GiB to spare")
    assert "others hold 62.0 GiB" in text(crowded)
    assert "Other processes, in grey: 62.0 GiB." in usage_as_html(Usage(0, 1, (crowded,)))


def test_the_line_says_how_the_cell_ended():
    assert text(TRAINED, status="interrupted").endswith("interrupted after 5 min 34 s")
    assert text(TRAINED, status="out-of-memory").endswith("out of memory after 5 min 34 s")


def test_the_batch_is_that_of_the_tightest_device_and_needs_an_answer_from_each():
    def said(*fits):
        return text(*(TRAINED._replace(fits=times) for times in fits)).splitlines()[len(fits) :]

    assert said(4.0) == ["A batch about 4 times as large should fit."]
    assert said(1200.0, 2.9) == ["A batch about 2.9 times as large should fit."]
    assert said(1.0) == ["There is little room for a larger batch."]
    assert said(4.0, None) == said(None) == []


def test_unknown_is_never_zero():
    usage = Usage(0, 0.4, (DeviceUsage("tpu:0", total=GIB, whole_device=True),))
    assert usage_as_text(usage) == "tpu:0 Peak unknown · 0.4 s"
    assert 'role="img"' not in usage_as_html(usage)
    assert text() == "Took 5 min 34 s. Memory and load are unknown: no reading arrived."
    assert text() in usage_as_html(Usage(0, 334))


def test_the_host_has_a_line_when_it_is_alone_or_its_memory_moved():
    assert text(HOST).endswith("RAM peak at least 2.0 GiB · kept +1 MiB · 12% CPU · 5 min 34 s")
    assert text(TRAINED, HOST._replace(kept=-GIB)).endswith("kept -1.0 GiB · 12% CPU")


def test_a_verdict_stands_once_and_names_its_devices_unless_all_share_it():
    first, second = (TRAINED._replace(device=f"nvidia:{n}", verdicts=(WAITED,)) for n in (0, 2))
    assert text(first, second).splitlines()[2:] == [WAITED.advice]
    assert text(first, TRAINED, second).splitlines()[3:] == [f"nvidia:0, nvidia:2: {WAITED.advice}"]


def test_the_html_marks_code_keeps_text_as_text_and_admits_a_reset():
    verdict = WAITED._replace(advice="<b>\x1b Try `a<b`.")
    html = usage_as_html(Usage(0, 3, (TRAINED._replace(verdicts=(verdict,)),), reset=("torch",)))
    assert "&lt;b&gt;\ufffd Try <code>a&lt;b</code>." in html
    assert "The peak counters of torch were reset" in html
