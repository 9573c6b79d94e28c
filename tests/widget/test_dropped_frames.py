"""What the kernel sends again, and how a table is dated."""

import re

import pytest

pytestmark = pytest.mark.slow


def states(messages):
    return [m["content"]["data"]["state"] for m in messages if m["msg_type"] == "comm_msg"]


def test_a_poll_repeats_what_only_the_reader_thread_sent_and_a_resend_brings_everything(
    machine, start_kernel
):
    machine.nvidia(2)
    kernel = start_kernel()
    widget = kernel.run("%config Accel.pause_after = 1\n%accel").widget
    kernel.run("%accel pin 1")
    last = kernel.frame(lambda frame: frame["paused"])

    def ask(kind):
        kernel.send(widget, {"kind": kind})
        return {name for state in states(kernel.listen(1)) for name in state}

    assert ask("poll") == {"_view", "_frame"}
    polled = kernel.frames[-1][1]
    serials = [news["serial"] for news in (*polled["earlierNews"], polled["news"])]
    assert serials[-3:] == [last["news"]["serial"] + step for step in (-1, 0, 1)]
    sent, again = ask("poll"), kernel.frames[-1][1]
    assert ("_view" in sent) == (again["viewSerial"] != polled["viewSerial"])
    assert again["earlierNews"] == []
    assert ask("resend") == {"_view", "_timeline"}
    assert kernel.timelines[widget]["serial"] == kernel.frames[-1][1]["news"]["serial"]

    (table,) = kernel.run("%accel info").displays
    for text in (table["text/html"], table["text/plain"].splitlines()[0]):
        assert re.search(r"GiB · \d{4}-\d\d-\d\d \d\d:\d\d:\d\d \w+", text)
