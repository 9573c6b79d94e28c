import pytest

from accel_widget.model import PinError
from accel_widget.vendors.gaudi import MODULE, MODULES, VENDOR

from rig.records import Desk, gaudi

visibility = VENDOR.pinning.visibility


def indices(ids):
    return None if ids is None else "".join(id_.removeprefix("gaudi:") for id_ in ids)


@pytest.mark.parametrize(
    ("table", "module", "allowed", "visible", "faulty"),
    [
        (None, None, "01234567", "01234567", False),
        ("4, 0", None, "10", "10", False),
        ("0,1", "1", "02", "2", False),
        (None, "5", "3", "3", False),
        (None, "9", "", "01234567", True),
        ("0,9", None, "0", "0", True),
        ("0,1", "9", "02", "", True),
        ("", None, None, None, True),
        ("all", None, None, None, True),
        ("0", "", None, None, True),
    ],
)
def test_the_variables_hold_module_ids(table, module, allowed, visible, faulty):
    reading = visibility({MODULES: table, MODULE: module}, gaudi())
    assert (indices(reading.allowed), indices(reading.visible), bool(reading.findings)) == (
        allowed,
        visible,
        faulty,
    )


def test_one_card_sets_both_variables_and_mentions_ranks():
    desk = Desk(gaudi())
    outcome = desk.pin(1)
    assert desk.environ == {MODULES: "4", MODULE: "4"}
    assert outcome.pin.torch_devices == ("hpu",)
    assert "Ranks launched from this notebook inherit HLS_MODULE_ID" in str(outcome.reply)


def test_several_cards_set_the_list_and_ask_for_set_device():
    desk = Desk(gaudi())
    desk.pin(1)
    outcome = desk.pin("0,2")
    assert desk.environ == {MODULES: "0,1"}
    assert outcome.pin.variables == {MODULES: "0,1", MODULE: None}
    (warning,) = outcome.reply.warnings
    assert "torch.hpu.set_device(0) first" in warning


def test_an_unadvised_set_is_pinned_with_a_warning():
    assert "2 or 4 cards" in str(Desk(gaudi()).pin("0-2").reply)
    assert "2 or 4 cards" not in str(Desk(gaudi()).pin("all").reply)


@pytest.mark.parametrize(
    ("modules", "devices", "message"),
    [((0, 1), "none", "no setting that hides"), ((None, 1), "0", "module id"), ((0, 0), "0", "exactly")],
)
def test_a_pin_that_cannot_be_true_is_refused(modules, devices, message):
    desk = Desk(gaudi(modules))
    with pytest.raises(PinError, match=message):
        desk.pin(devices)
    assert desk.environ == {}
