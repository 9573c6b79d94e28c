"""A pin does what the screen says, in a real kernel."""

from itertools import permutations

import pytest

from rig import codes, column
from rig.kernel import START_CUDA, buttons
from rig.machine import stand_in, uuid_of

LOAD = "%load_ext accel_widget"


@pytest.fixture
def kernel(machine, start_kernel):
    machine.nvidia(5)
    kernel = start_kernel()
    kernel.widget = kernel.run("%accel").widget
    return kernel


def press(kernel, *names):
    return [kernel.press(kernel.widget, name) for name in names][-1]


def cards(frame, field):
    return [card[field] for card in frame["view"]["cards"]]


def later(frame):
    return [card["code"] or card["state"] for card in cards(frame, "after_restart")]


def names_after_a_restart(kernel):
    kernel.restart()
    kernel.run(LOAD)
    return [name or "hidden" for name in column(kernel.snapshot(), "torch_device")]


@pytest.mark.slow
def test_once_there_is_a_pin_a_card_offers_to_switch_and_to_add(kernel):
    frame = press(kernel, "Pin nvidia:1")
    labels = [[button["label"] for button in found] for found in cards(frame, "buttons")]
    assert labels[:3] == [["Add", "Switch"], ["Unpin"], ["Add", "Switch"]]
    assert "No longer pinned: nvidia:1." in press(kernel, "Switch to nvidia:4")["answer"]["text"]
    assert "No longer" not in press(kernel, "Add nvidia:0", "Add nvidia:2")["answer"]["text"]
    assert kernel.variable() == "4,0,2"
    assert "No longer pinned: nvidia:4, nvidia:2." in press(kernel, "Pin only nvidia:0")["answer"]["text"]
    assert "No longer pinned: nvidia:0." in kernel.run("%accel pin 3").text


@pytest.mark.slow
def test_a_late_switch_moves_the_work(kernel):
    press(kernel, "Pin nvidia:1")
    kernel.run(START_CUDA)
    frame = press(kernel, "Switch to nvidia:4 after restart")
    assert "No longer pinned after the restart: nvidia:1." in frame["answer"]["text"]
    assert (cards(frame, "pinned")[1], kernel.variable()) == (True, "1")
    assert frame["view"]["to_copy"] == ["%accel pin 4"]
    assert "After a restart, the pin is nvidia:4." in kernel.run("%accel info").displays[0]["text/plain"]
    assert later(frame) == names_after_a_restart(kernel) == ["hidden"] * 4 + ["cuda:0"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["%accel pin 1", "%accel pin 1 --on-restart"])
def test_the_cards_show_the_restart_whatever_the_order_of_the_clicks(kernel, how):
    kernel.run(f"{how}\n{START_CUDA}")
    for order in permutations([("unpin", 1), ("add", 3), ("add", 4)]):
        kernel.click(kernel.widget, "cancel")
        for kind, index in order:
            frame = kernel.click(kernel.widget, kind, f"nvidia:{index}")
        assert [name == "hidden" for name in later(frame)] == [True, True, True, False, False], order
        assert "Change that line too" in frame["view"]["changes"][0]
    assert later(frame) == names_after_a_restart(kernel)


@pytest.mark.slow
def test_a_late_unpin_shows_on_every_card_and_can_be_cancelled(kernel):
    press(kernel, "Pin nvidia:0")
    kernel.run(START_CUDA)
    frame = press(kernel, "Unpin nvidia:0 after restart")
    assert (later(frame), frame["view"]["changes"]) == (
        ["not pinned"] * 5,
        ["After a restart, nothing is pinned."],
    )
    frame = press(kernel, "Pin nvidia:1 after restart", "Cancel the change")
    assert (frame["view"]["changes"], "Cancel the change" in buttons(frame)) == ([], False)
    assert later(frame) == names_after_a_restart(kernel) == ["cuda:0"] + ["hidden"] * 4


def test_a_click_warns_of_the_line_that_will_override_it(kernel):
    kernel.run("%accel pin 1")
    for name in ("Switch to nvidia:2", "Add nvidia:3"):
        assert "The pin of nvidia:1 was made in code" in press(kernel, name)["answer"]["text"]
    kernel.run(f"%accel unpin\n%env CUDA_VISIBLE_DEVICES=1\n{START_CUDA}")
    frame = press(kernel, "Pin nvidia:4 after restart")
    for text in (frame["answer"]["text"], *frame["view"]["changes"]):
        assert "If a line of yours sets CUDA_VISIBLE_DEVICES, remove it" in text


@pytest.mark.slow
def test_a_switch_for_after_a_restart_warns_of_a_busy_device_now(machine, kernel):
    machine.set("nvidia:2", used=60 * 2**30, compute=f"1:{60 * 2**30}")
    kernel.run(f"%accel pin 1\n{START_CUDA}")
    assert "Warning: nvidia:2 is busy" in kernel.run("%accel pin 2 --on-restart").text
    machine.set("nvidia:2", compute="")
    reply = kernel.run("%accel pin 2 --on-restart").text
    assert "held by a process that cannot be seen from here. 19.2 GiB is free." in reply, "ours cannot see it"


def test_a_late_click_on_the_present_pin_saves_it(kernel):
    kernel.run(f"%accel pin 1\n{START_CUDA}")
    frame = press(kernel, "Unpin nvidia:1 after restart", "Pin nvidia:1 after restart")
    assert later(frame) == names_after_a_restart(kernel) == ["hidden", "cuda:0", "hidden", "hidden", "hidden"]


def test_unpin_all_acts_at_once_on_the_vendor_for_which_it_is_not_too_late(machine, kernel):
    machine.gaudi(2, "hl-smi")
    kernel.run(f"%accel pin nvidia:1 --on-restart\n{START_CUDA}\n%accel pin gaudi:0,1 --on-restart")
    frame = press(kernel, "Unpin all")
    assert (kernel.variable(), kernel.variable("HABANA_VISIBLE_MODULES")) == ("1", None)
    assert [line[:35] for line in frame["view"]["changes"]] == ["After a restart, nothing is pinned."]


def test_the_button_for_a_free_device_leaves_one_that_has_gone_bad(machine, kernel):
    press(kernel, "Pin a free device")
    machine.set("nvidia:0", ecc=3)
    assert "No longer pinned: nvidia:0." in press(kernel, "Pin a free device")["answer"]["text"]


def test_a_click_on_pin_that_waited_for_a_cell_does_not_add_to_that_cells_pin(kernel):
    kernel.run(f"%accel pin 1\n{START_CUDA}")
    kernel.click(kernel.widget, "pin", "nvidia:4")
    assert later(kernel.click(kernel.widget, "pin", "nvidia:3"))[1:] == [
        "hidden",
        "hidden",
        "cuda:1",
        "cuda:0",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "count", "sizes"), [("v6e", 8, (1, 2, 4, 8)), ("v5e", 8, (1, 2, 8)), ("v4", 4, (1, 2, 4))]
)
def test_on_a_tpu_the_buttons_reach_every_allowed_set_and_none_is_refused(
    machine, start_kernel, model, count, sizes
):
    stand_in("tpu").host(machine, model, count)
    kernel = start_kernel()
    kernel.widget = kernel.run("%accel").widget

    def pinned(frame):
        assert frame["answer"]["tone"] != "error", frame["answer"]
        return [index for index, is_pinned in enumerate(cards(frame, "pinned")) if is_pinned]

    for size in sizes:
        for first in range(0, count, size):
            kernel.click(kernel.widget, "switch", f"tpu:{first}")
            frame = kernel.click(kernel.widget, "add", f"tpu:{first + size - 1}")
            assert pinned(frame) == list(range(first, first + size))
    frame = press(kernel, "Unpin tpu:0")
    assert pinned(frame) == ([4, 5, 6, 7] if model == "v6e" else [2, 3])
    assert "No longer pinned: tpu:0, tpu:1" in frame["answer"]["text"]
    assert (
        cards(frame, "buttons")[0][0]["label"]
        == {"v6e": "Add 0-3", "v5e": "Add 6 more", "v4": "Add 0-1"}[model]
    )


def test_buttons_offer_no_set_that_mig_or_neuron_would_refuse(machine, start_kernel):
    machine.nvidia(2).split(0, [0, 1])
    stand_in("neuron").build(machine, 4)
    kernel = start_kernel()
    kernel.widget = kernel.run("%accel").widget
    frame = press(kernel, "Pin nvidia:0.0", "Pin neuron:0")
    assert not [name for name in buttons(frame) if name.startswith("Add nvidia")]
    neurons = [id_ for id_ in cards(frame, "id") if id_.startswith("neuron")]
    frame = press(kernel, f"Add {', '.join(neurons[1:])}")
    assert cards(frame, "pinned").count(True) == 1 + len(neurons) > 3


@pytest.mark.slow
def test_a_pin_stays_shown_and_is_not_dropped_when_another_gpu_hangs(machine, kernel):
    kernel.run("%config Accel.timeout = 1\n%accel pin 4")
    machine.fail("nvidia:0", "hang")
    frame = kernel.frame(lambda frame: cards(frame, "state")[0] == "unavailable", 60)
    assert (cards(frame, "pinned")[4], cards(frame, "code")[4], frame["view"]["magics"]) == (
        True,
        "cuda:0",
        ["%accel pin 4"],
    )
    # Whether CUDA still counts the hung one is unknown, and the user is told how to be sure.
    assert frame["view"]["findings"][-1]["fix"].endswith("%accel pin nvidia:4")
    press(kernel, "Add nvidia:2")
    assert kernel.variable() == f"{uuid_of('nvidia:4')},{uuid_of('nvidia:2')}"


@pytest.mark.slow
@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize(
    ("scope", "fault"), [("nvidia:4", "hang"), ("nvidia:4", 15), ("nvidia", "crash"), ("nvidia", 18)]
)
def test_a_pin_stays_shown_and_undoable_through_its_own_fault(machine, kernel, scope, fault, started):
    press(kernel, "Pin nvidia:4")
    kernel.run(f"%config Accel.timeout = 1\n{START_CUDA if started else ''}")
    machine.fail(scope, fault)
    frame = kernel.frame(lambda frame: any(f["severity"] == "error" for f in frame["view"]["findings"]), 60)
    assert [magic[-1] for magic in frame["view"]["magics"]] == ["4"]
    assert "mask.pin-broken" not in codes(kernel.snapshot())
    (undo,) = [name for name in buttons(frame) if name.startswith("Unpin")]
    assert "nvidia:4" in press(kernel, undo)["answer"]["text"]
    assert kernel.variable() == ("4" if started else None)
    machine.fail(scope, None)
    kernel.restart()
    assert kernel.run(LOAD).text == ""


@pytest.mark.slow
def test_pinned_gpus_that_have_failed_do_not_keep_each_other_pinned(machine, kernel):
    kernel.run("%accel pin 1,2,3")
    machine.fail("nvidia:1", 15)
    machine.fail("nvidia:2", 15)
    frame = kernel.frame(lambda frame: cards(frame, "state").count("unavailable") == 2)
    assert [button["label"] for button in cards(frame, "buttons")[0]] == ["Switch"]
    assert "No longer pinned: nvidia:1, nvidia:2." in press(kernel, "Unpin nvidia:1")["answer"]["text"]
    assert kernel.variable() == uuid_of("nvidia:3")


def test_a_pinned_slice_keeps_its_card_when_its_gpu_is_lost(machine, kernel):
    machine.split(0, [0, 1])
    kernel.run("%accel pin 0.1")
    machine.fail("nvidia:0", 15)
    assert [(d["id"], d["state"]) for d in kernel.snapshot()["devices"] if d["pinned"]] == [
        ("nvidia:0.1", "unavailable")
    ]
    press(kernel, "Unpin nvidia:0.1")
    assert kernel.variable() is None


def test_a_pin_whose_number_passes_to_another_gpu_is_said_not_to_hold(machine, kernel):
    kernel.run("%accel pin 2")
    machine.fail("nvidia:0", 4)
    document = kernel.snapshot()
    assert (any(column(document, "pinned")), codes(document)[-1]) == (False, "mask.pin-broken")


@pytest.mark.slow
def test_a_click_during_an_await_changes_nothing(machine, kernel):
    if kernel.value("sys.modules['ipykernel'].version_info[:2]") < (7, 4):
        pytest.skip("this ipykernel queues the click")
    request = kernel.begin("import asyncio\nwhile not os.path.exists('clicked'): await asyncio.sleep(0.05)")
    kernel.frame(lambda frame: frame["busy"])
    assert kernel.click(kernel.widget, "pin", "nvidia:1")["answer"]["text"].startswith("A cell is running")
    (machine.notebooks / "clicked").touch()
    kernel.finish(request)
    assert kernel.variable() is None


def test_a_click_on_another_thread_during_a_cell_changes_nothing(kernel):
    """That is how ipykernel 7.0 to 7.3 deliver one that was sent over a subshell."""
    click = {
        "content": {"data": {"method": "custom", "content": {"kind": "auto", "id": "early"}}},
        "buffers": [],
    }
    kernel.run(
        "import accel_widget, contextvars, threading; comm = accel_widget.AccelWidget().comm\n"
        f"arguments = comm._msg_callback, {click}\n"
        "subshell = threading.Thread(target=contextvars.copy_context().run, args=arguments)\n"
        "subshell.start(); subshell.join()"
    )
    assert kernel.frame(lambda frame: frame["answer"])["answer"]["text"].startswith("A cell is running")
    assert kernel.variable() is None
