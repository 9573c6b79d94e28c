from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.commands.table import IN_NOTEBOOK
from accel_widget.ipython.magics import take_options
from accel_widget.pinning.request import FreeMemory, SpellingError, auto_request
from accel_widget.text.advice import as_advice
from accel_widget.text.reply import MistakeError

from rig import GIB

PIN = IN_NOTEBOOK["pin"]


def flags(line):
    rest, options = take_options(PIN, line)
    return rest, {option.flag: value for option, value in options.items()}


@pytest.mark.parametrize(
    ("value", "room"),
    [
        ("20GB", FreeMemory(20e9)),
        ("20 gb", FreeMemory(20e9)),
        ("20 GiB", FreeMemory(20 * GIB)),
        ("20g", FreeMemory(20 * GIB)),
        ("0.5Gi", FreeMemory(GIB / 2)),
        ("512MiB", FreeMemory(GIB / 2)),
        ("50%", FreeMemory(share=0.5)),
        ("100 %", FreeMemory(share=1)),
        (1000, FreeMemory(1000)),
        (20e9, FreeMemory(20e9)),
        ("2e10", FreeMemory(20e9)),
    ],
)
def test_sizes(value, room):
    assert auto_request(min_free=value).room == room


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("10m", 600),
        ("10 min", 600),
        ("1h30m", 5400),
        ("90s", 90),
        ("100", 100),
        (0, 0),
        (timedelta(hours=1), 3600),
    ],
)
def test_times(value, seconds):
    assert auto_request(wait=value).wait == seconds


@pytest.mark.parametrize(
    "arguments",
    [
        *({"count": value} for value in (0, -1, 1.5, "two", "", True, None, 10**5000)),
        *(
            {"min_free": value}
            for value in ("", "-1g", "101%", "0%", "20 bananas", "1,5g", 0.5, float("nan"))
        ),
        *({"wait": value} for value in ("soon", "-1", "10ms", float("inf"), True)),
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_nonsense_is_refused_with_an_example(arguments):
    with pytest.raises(SpellingError, match=r"as in|Write"):
        auto_request(**arguments)


@pytest.mark.parametrize(
    "line",
    [
        "auto -n 2 --min-free 20 GiB --or-cpu",
        "-n2 --or-cpu --min-free='20 GiB' auto",
        '--min-free "20 GiB" -n=2 auto --or-cpu',
    ],
)
def test_options_stand_anywhere(line):
    assert flags(line) == ("auto", {"-n": "2", "--min-free": "20 GiB", "--or-cpu": ""})


def test_a_time_can_have_several_words():
    assert flags("auto --wait 1h 30m -n 2") == ("auto", {"--wait": "1h 30m", "-n": "2"})
    assert flags("--wait 1 hour 30 min auto") == ("auto", {"--wait": "1 hour 30 min"})


@pytest.mark.parametrize(
    "line", ["auto -n", "auto --wait --or-cpu", "auto -n 1 -n 2", "auto --or-cpu=1", "auto -x"]
)
def test_a_misused_option_is_a_usage_error(line):
    with pytest.raises(MistakeError):
        take_options(PIN, line)


@given(st.text() | st.text("0123456789.e+ gGiBmhs%-n{}='"))
def test_any_text_gives_a_request_or_a_clear_error(text):
    for name in ("count", "min_free", "wait"):
        try:
            assert str(auto_request(**{name: text}))
            assert len(take_options(PIN, f"-n {text}")[0]) <= len(text)
        except MistakeError as error:
            assert as_advice(error.messages[0]).sentence.endswith((".", ":"))  # noqa: PT017
