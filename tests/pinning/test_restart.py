import json
import shutil
from pathlib import Path

import pytest

from rig import GIB, codes, column, until
from rig.kernel import START_CUDA
from rig.machine import stand_in, uuid_of

LOAD = "%load_ext accel_widget"


@pytest.fixture
def kernel(machine, start_kernel):
    machine.nvidia(3)
    return start_kernel()


def reloaded(kernel, first=""):
    kernel.restart()
    return kernel.run(f"{first}\n{LOAD}").text


@pytest.mark.slow
def test_a_click_outlasts_restarts_until_unpin_and_a_new_kernel_starts_clean(kernel, start_kernel):
    kernel.click(kernel.run("%accel").widget, "pin", "nvidia:2")
    for _ in range(2):
        assert reloaded(kernel) == "Restored the pin from before the restart. Pinned nvidia:2 as cuda:0.\n"
        assert kernel.variable() == "2"
    assert kernel.run("%reload_ext accel_widget").text == ""
    assert start_kernel().variable() is None
    assert "forgotten" in kernel.run("%accel unpin").text
    assert (kernel.variable(), reloaded(kernel), kernel.variable()) == (None, "", None)


@pytest.mark.slow
def test_a_pin_in_code_replaces_a_restored_one_and_is_not_restored(kernel):
    assert "ipython_config.py" in kernel.run("%accel pin 1 --on-restart").text
    reloaded(kernel)
    assert "replaces the restored pin of nvidia:1" in kernel.run("%accel pin 0").text
    assert (reloaded(kernel), kernel.variable()) == ("", None)


@pytest.mark.slow
def test_once_it_is_too_late_a_pin_is_saved_for_the_restart(kernel):
    kernel.run(f"%accel pin 0\n{START_CUDA}")
    reply = kernel.run("%accel pin 2,1 --on-restart").text
    assert "Saved nvidia:2, nvidia:1 for after a restart" in reply
    assert "made in code" in reply
    assert (kernel.variable(), column(kernel.snapshot(), "pinned")) == ("0", [True, False, False])
    reloaded(kernel)
    kernel.run(START_CUDA)
    assert "--on-restart" in kernel.refusal("%accel unpin")
    assert "No pin will be restored" in kernel.run("%accel unpin --on-restart").text
    assert (kernel.variable(), reloaded(kernel)) == ("2,1", "")


@pytest.mark.slow
@pytest.mark.parametrize("first_cell", ["%accel pin auto", "import accel_widget; accel_widget.pin('auto');"])
def test_auto_in_the_first_cell_keeps_the_pin_that_was_saved_for_the_restart(kernel, first_cell):
    widget = kernel.run(f"{first_cell}\n{START_CUDA}\n%accel").widget
    assert "keeps this choice" in kernel.press(widget, "Switch to nvidia:2 after restart")["answer"]["text"]
    kernel.run(first_cell)  # Once more before the restart, as with Run All.
    for _ in range(2):
        assert "Restored" in reloaded(kernel)
        assert ("replaces" in kernel.run(first_cell).text, kernel.variable()) == (False, "2")


@pytest.mark.slow
@pytest.mark.parametrize(("line", "used", "mask"), [("auto", 70, "0"), ("auto -n 2", 0, "0,1")])
def test_auto_replaces_a_restored_pin_that_does_not_meet_the_request(machine, kernel, line, used, mask):
    kernel.run("%accel pin 2 --on-restart")
    machine.set("nvidia:2", used=used * GIB)
    reloaded(kernel)
    assert "replaces the restored pin of nvidia:2" in kernel.run(f"%accel pin {line}").text
    assert kernel.variable() == mask


@pytest.mark.slow
def test_auto_keeps_a_saved_pin_in_a_notebook_that_never_loads_the_extension(kernel):
    first_cell = "import accel_widget; accel_widget.pin('auto');"
    kernel.run(f"{first_cell}\n{START_CUDA}\n%accel pin 2 --on-restart")
    for _ in range(2):
        kernel.restart()
        assert (kernel.run(first_cell).text, kernel.variable()) == ("", "2")


@pytest.mark.slow
def test_a_lost_gpu_does_not_stop_the_restore_under_a_numbered_allocation(machine, start_kernel):
    machine.nvidia(4)
    kernel = start_kernel(CUDA_VISIBLE_DEVICES="1,2")
    kernel.run(f"%accel pin 1\n{START_CUDA}")
    machine.fail("nvidia:1", 15)
    kernel.run("%accel pin 2 --on-restart")
    assert ("Restored" in reloaded(kernel), kernel.variable()) == (True, uuid_of("nvidia:2"))


@pytest.mark.slow
def test_a_record_that_a_cleaner_deletes_is_written_again(machine, kernel):
    kernel.run("%accel pin 2 --on-restart")
    shutil.rmtree(*machine.root.glob("tmp/accel-widget-*"))
    kernel.run("pass")
    assert "Restored" in reloaded(kernel)


@pytest.mark.slow
def test_a_record_of_the_first_release_is_restored_even_after_another_kernel_has_put_it_away(
    machine, kernel, start_kernel
):
    kernel.run("%accel pin 0")
    (record,) = machine.root.glob("tmp/accel-widget-*/kernel-*.json")
    kernel.restart()
    device = {"id": "nvidia:2", "uuid": uuid_of("nvidia:2"), "pci": "0000:3a:00.0"}
    saved = {"vendor": "nvidia", "devices": [device], "force": False, "layout": {}}
    fields = {"pid": 4121, "birth": 99, "notebook": None, "claims": [device], "last_choice": []}
    record.write_text(json.dumps({"version": 1, **fields, "saved": [saved]}))
    start_kernel().run("%accel info")
    assert not record.exists()
    assert ("Restored" in kernel.run(LOAD).text, kernel.variable()) == (True, "2")
    kernel.run("%accel unpin")
    assert reloaded(kernel) == ""


@pytest.mark.slow
def test_the_button_pins_a_free_device_that_lasts(machine, kernel):
    machine.set("nvidia:0", used=70 * GIB)
    assert "Pinned nvidia:1" in kernel.click(kernel.run("%accel").widget, "auto")["answer"]["text"]
    assert "Pinned nvidia:1" in reloaded(kernel)


@pytest.mark.slow
def test_a_device_is_found_by_identity_and_one_that_is_gone_is_a_warning(machine, kernel):
    kernel.run("%accel pin 2 --on-restart")
    machine.set("nvidia:0", uuid=uuid_of("nvidia:2"))
    machine.set("nvidia", count=2)
    assert "Pinned nvidia:0 as" in reloaded(kernel)
    machine.set("nvidia:0", uuid=uuid_of("nvidia:0"))
    said = reloaded(kernel)
    assert (
        "was not restored. The device that was nvidia:2 is gone. This kernel sees nvidia:0, nvidia:1." in said
    )
    assert kernel.variable() is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "why", "value"),
    [
        (
            "%env CUDA_VISIBLE_DEVICES=0",
            "has been set since this kernel's launch. This kernel sees nvidia:0.",
            "0",
        ),
        (START_CUDA, "This kernel sees nvidia:0, nvidia:1, nvidia:2.", None),
    ],
)
def test_a_restore_never_goes_over_a_mask_or_a_started_runtime(kernel, first, why, value):
    kernel.run("%accel pin 2 --on-restart")
    said = reloaded(kernel, first)
    assert (said.count("Warning: The saved pin of nvidia:2 was not restored."), why in said) == (1, True)
    assert kernel.variable() == value


@pytest.mark.slow
def test_an_extension_that_loads_with_the_kernel_speaks_in_the_first_cell(machine, start_kernel):
    machine.nvidia(2)
    kernel = start_kernel("--ext=accel_widget", load=False)
    kernel.run("%accel pin none --on-restart")
    kernel.restart()
    assert "Restored the pin from before the restart. Hid every NVIDIA" in kernel.run("pass").text
    assert kernel.variable() == ""


@pytest.mark.slow
def test_vs_code_is_known_by_notebook_and_parent(machine, start_kernel):
    machine.nvidia(2)

    def load(number, notebook):
        kernel = start_kernel(file=f"kernel-v3{number}.json", load=False)
        return kernel, kernel.run(f"__vsc_ipynb_file__ = {notebook!r}\n{LOAD}").text

    first, _ = load(1, "/home/a.ipynb")
    first.run("%accel pin 1 --on-restart")
    first.manager.shutdown_kernel(now=True)
    assert load(2, "/home/b.ipynb")[1] == ""
    assert "Pinned nvidia:1" in load(3, "/home/a.ipynb")[1]


def test_without_an_identity_the_line_to_paste_is_shown(machine):
    code = "import accel_widget, os\ntry: accel_widget.pin(1, on_restart=True)\n"
    code += "except accel_widget.PinError as error: print(error, os.environ.get('CUDA_VISIBLE_DEVICES'))"
    said = machine.nvidia(2).python("-c", code)
    assert said.split()[-3:] == ["instead:", 'accel_widget.pin("nvidia:1")', "None"]


@pytest.mark.slow
def test_a_damaged_record_warns_and_pinning_works(machine, kernel):
    kernel.run("%accel pin 1 --on-restart")
    (record,) = machine.root.glob("tmp/accel-widget-*/kernel-*.json")
    assert (record.stat().st_mode & 0o777, record.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    record.write_text(record.read_text()[:40])
    assert "it is damaged" in reloaded(kernel)
    assert "Warning" not in kernel.run("%accel pin auto --on-restart").text
    assert "Restored" in reloaded(kernel)


def test_a_folder_that_cannot_be_written_warns_and_pinning_works(machine, start_kernel):
    machine.nvidia(2)
    (machine.root / "tmp").rmdir()
    kernel = start_kernel(HOME="/proc/sys", IPYTHONDIR=str(machine.root))
    reply = kernel.run("%accel pin auto --on-restart").text
    assert (reply.count("Claims cannot be kept"), "After a restart" in reply, kernel.variable()) == (
        1,
        False,
        "0",
    )
    kernel.run(START_CUDA)
    assert "could not be saved" in kernel.refusal("%accel pin 1 --on-restart")
    assert "the pin is nvidia:1" not in kernel.run("%accel info").displays[0]["text/plain"]


@pytest.mark.slow
def test_vs_codes_hidden_cells_neither_lose_the_pin_nor_swallow_the_line(machine, start_kernel):
    machine.nvidia(2)
    kernel = start_kernel("--ext=accel_widget", file="kernel-v3abc.json", load=False)

    def start_up():
        for code in ("pass", "__vsc_ipynb_file__ = '/home/a.ipynb'", "pass"):
            assert kernel.finish(kernel.begin(code, store_history=False)).text == ""

    start_up()
    kernel.run("%accel pin 1 --on-restart")
    kernel.restart()
    start_up()
    assert ("Pinned nvidia:1" in kernel.run("pass").text, kernel.variable()) == (True, "1")


@pytest.mark.slow
def test_a_saved_choice_is_a_claim_and_python_tells_what_it_replaces(kernel, start_kernel):
    kernel.run(f"{START_CUDA}\n%accel pin auto --on-restart")
    assert "Pinned nvidia:1" in start_kernel().run("%accel pin auto").text
    reloaded(kernel)
    assert (
        "replaces the restored pin of nvidia:0" in kernel.run("import accel_widget; accel_widget.pin(2)").text
    )


@pytest.mark.slow
def test_a_pin_is_restored_only_where_the_devices_are_divided_as_they_were(machine, start_kernel):
    stand_in("intel").idle(machine)
    kernel, layout = start_kernel(), "%env ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"
    kernel.run(f"{layout}\n%accel pin 1 --on-restart")
    assert "It was made with ZE_FLAT_DEVICE_HIERARCHY='COMPOSITE'" in reloaded(kernel)
    assert codes(kernel.snapshot()) == ["mask.not-restored"]
    assert "Restored" in reloaded(kernel, layout)


@pytest.mark.slow
def test_an_interrupted_restore_is_tried_again(machine, kernel):
    kernel.run("%accel pin 2 --on-restart")
    machine.fail("nvidia", "hang")
    kernel.restart()
    loading = kernel.begin(LOAD)
    until(lambda: kernel.probes)
    kernel.manager.interrupt_kernel()
    assert kernel.finish(loading).status == "error"
    machine.fail("nvidia", None)
    for probe in kernel.probes:
        probe.kill()
    said = kernel.run(LOAD).text
    assert ("Restored" in said and kernel.variable() == "2") or "was not restored" in said


@pytest.mark.slow
def test_a_record_that_794775e_wrote_under_tmpdir_is_restored_and_moved(machine, kernel):
    kernel.run("%accel pin 0")
    (record,) = machine.root.glob("tmp/accel-widget-*/kernel-*.json")
    kernel.restart()
    earlier = Path(machine.env["TMPDIR"], record.parent.name)
    record.parent.rename(earlier)
    shutil.copy(Path(__file__).with_name("record_of_794775e.json"), earlier / record.name)
    assert ("Restored" in kernel.run(LOAD).text, kernel.variable()) == (True, "2,1")
    assert (record.exists(), list(earlier.glob("*.json"))) == (True, [])
    kernel.run("%accel unpin")
    assert reloaded(kernel) == ""


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["crash", 15])
def test_a_saved_pin_whose_device_is_briefly_away_is_tried_again(machine, kernel, fault):
    kernel.run("%accel pin 2 --on-restart")
    machine.fail("nvidia:2", fault)
    assert "It is tried again before each cell" in reloaded(kernel)
    for _ in range(3):
        assert kernel.run("pass").text == ""
    assert "claimed" not in machine.text()
    machine.fail("nvidia:2", None)
    assert "claimed" in machine.text()
    assert (
        kernel.run(START_CUDA).text
        == "Restored the pin from before the restart. Pinned nvidia:2 as cuda:0.\n"
    )
    snapshot = kernel.snapshot()
    assert (column(snapshot, "visible"), codes(snapshot)) == (
        [False, False, True],
        ["nvidia.runtime-started"],
    )


@pytest.mark.slow
def test_a_saved_pin_is_given_up_once_the_runtime_has_started_without_it(machine, kernel):
    kernel.run("%accel pin 2 --on-restart")
    machine.set("nvidia", count=2)
    reloaded(kernel)
    kernel.run(START_CUDA)
    machine.set("nvidia", count=3)
    assert "was not restored. Too late" in kernel.run("pass").text
    assert (kernel.run("pass").text, kernel.variable(), "claimed" in machine.text()) == ("", None, False)
