"""Whatever a user types or a page sends gives a result or a clear error, in bounded time."""

import time

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from accel_widget.commands.table import IN_NOTEBOOK
from accel_widget.ipython.magics import split_command, take_options
from accel_widget.model import PinError
from accel_widget.text.reply import MistakeError
from accel_widget.vendors import VENDORS

from rig.records import Desk, nvidia

numbers = (st.integers(0, 9) | st.integers(0, 10**30)).map(str) | st.integers(1, 5000).map("9".__mul__)
ranges = st.tuples(numbers, st.sampled_from("-.:"), numbers).map("".join)
entries = st.tuples(st.sampled_from(["", "nvidia:", "gpu", "cuda:", "GPU-", "MIG-", "-"]), numbers | ranges)
lists = st.lists(entries.map("".join), min_size=1, max_size=6).map(",".join)
# Where a parser takes quadratic time, these show it.
repeats = st.tuples(st.text("019,-.: {}#'n[", min_size=1, max_size=3), st.just(5000)).map(
    lambda p: p[0] * p[1]
)


def is_quick(start):
    return time.process_time() - start < 2


@given(lists | repeats)
@example("0-999999999999")
@example("0-9999999," * 2000 + "0")
def test_huge_device_arguments_give_a_pin_or_a_refusal(text):
    desk, start = Desk(nvidia()), time.process_time()
    try:
        argument, _ = take_options(IN_NOTEBOOK["pin"], split_command(f"pin {text}")[1])
        pinned = desk.pin(argument).pin.devices
    except (PinError, MistakeError):
        assert desk.environ == {}
    else:
        assert desk.ids("visible") == sorted(pinned)
    assert is_quick(start)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, vendor in VENDORS.items() if vendor.variables])
@given(data=st.data())
def test_huge_masks_have_a_reading(name, data):
    vendor = VENDORS[name]
    report, start = next(iter(vendor.simulations.values()))(0.0), time.process_time()
    mask = dict.fromkeys(vendor.variables)
    mask[data.draw(st.sampled_from(vendor.variables))] = data.draw(lists | repeats)
    assert set(vendor.pinning.visibility(mask, report).visible or ()) <= {
        device.id for device in report.devices
    }
    assert is_quick(start)


def test_malformed_messages_from_the_browser_change_nothing(kernel):
    odd = (None, True, -1, 1e308, "", "\0\u202e", "9" * 100_000, [], [[]], {}, {"kind": "pin"})
    for value in odd:
        kernel.send(kernel.widget, value)
        kernel.send(kernel.widget, {"kind": value})
        for kind in ("pin", "switch", "add", "unpin"):
            kernel.send(kernel.widget, {"kind": kind, "device": value, "id": value})
        kernel.send(kernel.widget, {"kind": "views", "page": value, "open": "yes"})
        kernel.send(kernel.widget, {"kind": "auto", "id": [value]})
    kernel.send(kernel.widget, {"kind": "pin", "device": "0-999999999999", "id": "last"})
    messages = []
    while not any((frame["answer"] or {}).get("id") == "last" for _, frame in kernel.frames):
        messages += kernel.listen(0.2)
    assert [message for message in messages if message["msg_type"] in ("stream", "error")] == []
    assert (kernel.frames[-1][1]["answer"]["tone"], kernel.variable()) == ("error", None)
    assert kernel.click(kernel.widget, "pin", "nvidia:1")["view"]["magics"] == ["%accel pin 1"]


def test_a_page_cannot_stop_the_frames_by_writing_the_state(kernel):
    for state in (
        {"_frame": None},
        {"_frame": {"view": 1}},
        {"_frame": "null"},
        {"_busy": "x"},
        {"unknown": 1},
    ):
        content = {"comm_id": kernel.widget, "data": {"method": "update", "state": state}}
        kernel.client.shell_channel.send(kernel.client.session.msg("comm_msg", content))
    kernel.run("pass")
    assert kernel.frame(lambda frame: frame and len(frame["view"]["cards"]) == 3)
