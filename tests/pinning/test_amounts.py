from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from IPython.core.error import UsageError

from accel_widget.pinning.amounts import FreeMemory, SpellingError, auto_request
from accel_widget.ipython.arguments import take_options

from rig import GIB

OPTIONS = ("--or-cpu", "-n 2", "--min-free 20GB", "--wait 10m")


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
    assert take_options("pin", line, OPTIONS) == ("auto", {"-n": "2", "--min-free": "20 GiB", "--or-cpu": ""})


@pytest.mark.parametrize(
    "line", ["auto -n", "auto --wait --or-cpu", "auto -n 1 -n 2", "auto --or-cpu=1", "auto -x"]
)
def test_a_misused_option_is_a_usage_error(line):
    with pytest.raises(UsageError):
        take_options("pin", line, OPTIONS)


@given(st.text() | st.text("0123456789.e+ gGiBmhs%-n{}='"))
def test_any_text_gives_a_request_or_a_clear_error(text):
    for name in ("count", "min_free", "wait"):
        try:
            assert str(auto_request(**{name: text}))
            assert len(take_options("pin", f"-n {text}", OPTIONS)[0]) <= len(text)
        except (SpellingError, UsageError) as error:
            assert str(error).endswith(".")  # noqa: PT017
