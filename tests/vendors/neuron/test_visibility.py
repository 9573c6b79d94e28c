import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.model import Device, PinError
from accel_widget.vendors.neuron import COUNT, GROUPING, RANGE, VENDOR
from accel_widget.vendors.readings import DeviceReading, DriverReport

from rig.records import Desk

plan = VENDOR.pinning.plan
torch_names = VENDOR.pinning.torch_names
visibility = VENDOR.pinning.visibility

LNC, OTHER_SPELLING = GROUPING


def host(indices=(0, 1, 2, 3), name="Inferentia2", cores=2):
    devices = (Device(f"neuron:{n}", "neuron", n, name=name, state="free") for n in indices)
    return DriverReport("neuron", tuple(DeviceReading(device, extra={"cores": cores}) for device in devices))


TRN2 = host(name="Trainium2", cores=8)


def written(report, devices, force=False, **launch):
    desk = Desk(report, **launch)
    desk.pin(devices, force)
    return desk.environ.get(RANGE)


@pytest.mark.parametrize(
    ("mask", "seen", "code", "named"),
    [
        ({}, [0, 1, 2, 3], None, None),
        ({RANGE: "", COUNT: "0"}, [0, 1, 2, 3], None, None),
        ({RANGE: "3"}, [1], None, None),
        ({RANGE: "3-5,6"}, [1, 2, 3], None, None),
        ({RANGE: "2,3", COUNT: "2"}, [1], None, None),
        ({RANGE: "2-3", COUNT: "8"}, [1], "contradiction", COUNT),
        ({RANGE: "3,5,6"}, [], "hides-all", "5 does not"),
        ({RANGE: "3,2"}, [], "hides-all", "2 does not"),
        ({RANGE: "6-8"}, [], "hides-all", "core 8"),
        ({RANGE: "0-999999999"}, [], "hides-all", "core 999999999"),
        ({RANGE: "0,5-3"}, None, "invalid", "'5-3' in"),
        ({RANGE: "-1"}, None, "invalid", "'-1' in"),
        ({COUNT: "2"}, None, None, None),
        ({COUNT: "7"}, [0, 1, 2, 3], None, None),
        ({COUNT: "9"}, [], "hides-all", "the 8"),
        ({COUNT: "two"}, None, "invalid", "'two'"),
    ],
)
def test_a_device_is_visible_if_any_of_its_cores_is(mask, seen, code, named):
    found = visibility(mask, host())
    assert found.visible == (None if seen is None else tuple(f"neuron:{n}" for n in seen))
    assert [(f.code, named in f.message) for f in found.findings] == [(f"mask.{code}", True)] * bool(code)


@pytest.mark.parametrize(
    ("report", "launch", "expected"),
    [
        (host(), {}, "2-5"),
        (host(name="Inferentia", cores=4), {LNC: "2"}, "4-11"),
        (TRN2, {}, "4-11"),
        (TRN2, {LNC: "1"}, "8-23"),
        (TRN2, {OTHER_SPELLING: "1"}, "8-23"),
        (host(name="Trainium9", cores=16), {LNC: "2"}, "8-23"),
    ],
)
def test_a_pin_is_one_ascending_range_of_logical_cores(report, launch, expected):
    assert written(report, "2,1", **launch) == expected


@pytest.mark.parametrize(
    ("report", "devices", "launch", "reason"),
    [
        (host(), "0,2", {}, "work: neuron:0-1, neuron:1-2, neuron:2-3"),
        (host(), "1,3", {RANGE: "2-7"}, "work: neuron:1-2, neuron:2-3"),
        (host(), "none", {}, "no setting"),
        (host(cores=None), "0", {}, "how many cores"),
        (host(name="Trainium9", cores=16), "0", {}, f"Set {LNC}"),
        (TRN2, "0", {LNC: "4"}, "1 or 2"),
        (TRN2, "0", {LNC: "2", OTHER_SPELLING: "1"}, "disagree"),
    ],
)
def test_a_pin_that_cannot_be_true_is_refused(report, devices, launch, reason):
    with pytest.raises(PinError, match=reason):
        written(report, devices, **launch)


@pytest.mark.parametrize(("count", "warned"), [(1, False), (2, True), (4, False), (12, True), (16, False)])
def test_a_core_count_that_collectives_reject_is_pinned_with_a_warning(count, warned):
    # huggingface/optimum-neuron#424
    devices = ",".join(map(str, range(count)))
    reply = Desk(host(range(16), "Trainium1")).pin(devices).reply
    assert ["collectives" in warning for warning in reply.warnings] == [True] * warned
    assert not Desk(host(range(16))).pin(devices).reply.warnings


def test_a_pin_replaces_a_core_count_and_unpin_restores_it():
    desk = Desk(host(), **{COUNT: "2"})
    assert (desk.pin("3").reply.warnings, desk.environ) == ((), {RANGE: "6-7"})
    assert f"{COUNT}=2" in str(desk.pin("0,1").reply)
    desk.unpin()
    assert desk.environ == {COUNT: "2"}


def test_a_device_that_the_launch_range_covers_in_part_stays_partial():
    launch = {RANGE: "1-4"}
    assert [written(host(), devices, **launch) for devices in ("0", "1", "2", "all")] == [
        "1",
        "2-3",
        "4",
        "1-4",
    ]
    assert "Only 1 of the 2 cores of neuron:0" in str(Desk(host(), **launch).pin("0").reply)
    assert written(host(), "3", force=True, **launch) == "6-7"
    with pytest.raises(PinError, match="gap"):
        written(host(), "2,3", force=True, **launch)
    ids = ["neuron:0", "neuron:1", "neuron:2"]
    assert list(torch_names(ids, launch, host()).values()) == ["xla:0", "xla:1", "xla:3"]


@given(st.lists(st.integers(0, 31), min_size=2, max_size=2), st.sampled_from([1, 2]), st.sampled_from([1, 2]))
def test_no_pin_reaches_a_physical_core_outside_the_launch_range(ends, then, now):
    first, last = sorted(end // then for end in ends)
    launch = {RANGE: f"{first}-{last}", LNC: str(then)}
    allowed = [device for device in TRN2.devices if device.id in visibility(launch, TRN2).allowed]
    for chosen in (allowed, allowed[:1], allowed[-1:]):
        try:
            value = plan(chosen, (launch, {**launch, LNC: str(now)}), TRN2).variables[RANGE]
        except PinError:
            assert (then, now) == (1, 2)
            continue
        low, high = int(value.split("-")[0]), int(value.split("-")[-1])
        assert first * then <= low * now < (high + 1) * now <= (last + 1) * then


def test_in_a_container_only_what_both_numberings_agree_on_is_pinned():
    assert written(host((0, 1)), "1") == "2-3"
    later = host((12, 13))
    assert written(later, "all") is None
    with pytest.raises(PinError, match="container"):
        written(later, "13")
    # The launcher's own range shows which numbering is in use.
    assert written(later, "13", **{RANGE: "24-27"}) == "26-27"
    assert written(later, "13", **{RANGE: "0-3"}) == "2-3"
    assert visibility({RANGE: "2-3"}, host((1, 2))).visible is None


@given(
    st.sampled_from([host(), TRN2, host((1, 3)), host(cores=None), host(())]),
    st.fixed_dictionaries(
        dict.fromkeys((RANGE, COUNT, *GROUPING), st.none() | st.text("012,-9", max_size=12) | st.text())
    ),
)
def test_any_variables_give_a_reading_and_a_plan_or_a_refusal(report, mask):
    found = visibility(mask, report)
    assert set(found.visible or ()) <= set(found.allowed or ()) <= {device.id for device in report.devices}
    assert list(torch_names(found.visible or (), mask, report)) <= list(found.visible or ())
    try:
        variables = plan(report.devices[:1], (mask, mask), report).variables
    except PinError:
        return
    assert visibility({**mask, **variables}, report).visible in (None, (report.devices[0].id,))
