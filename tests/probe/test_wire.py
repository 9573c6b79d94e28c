import json
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from accel_widget.model import Holder
from accel_widget.probe.wire import decode_report, encode_report
from accel_widget.vendors.readings import DriverReport

from rig.records import gpu, unreachable, used


def readings_of(index):
    holder = st.builds(Holder, st.integers(1, 2), memory=st.sampled_from([None, 0, 5]))
    load = st.sampled_from([None, 0, 50])
    return st.one_of(
        st.just(gpu(index, split=True, driver=550)),
        st.just(unreachable(index, "lost")),
        st.builds(
            lambda gib, holders, load: used(index, gib, *holders, utilization=load),
            st.integers(0, 2),
            st.lists(holder, max_size=2),
            load,
        ),
    )


@given(st.lists(st.tuples(*(st.none() | readings_of(index) for index in range(3))), max_size=5))
def test_each_report_arrives_whole_whatever_came_before(passes):
    sent = received = None
    for readings in passes:
        report = DriverReport("nvidia", tuple(filter(None, readings)))
        line = json.dumps(encode_report(report, sent), default=vars)
        sent, received = report, decode_report(json.loads(line), received, escapes=False)
        assert received == report


def test_only_what_has_changed_is_sent():
    old = used(0, 3, Holder(7), utilization=1)
    new = replace(old, device=replace(old.device, utilization=2))
    sent = encode_report(DriverReport("nvidia", (new,)), DriverReport("nvidia", (old,)))
    assert sent["readings"] == [{"device": {"id": "nvidia:0", "utilization": 2}}]
