import ctypes
import os
import shutil

import pytest

from rig import MIB, codes, column
from rig.machine import MODULE_IDS

either_tool = pytest.mark.parametrize("tool", ["hlml", "hl-smi"])


@either_tool
def test_cards_have_an_index_a_module_id_and_figures(machine, tool):
    machine.gaudi(8, tool).set("gaudi:1", load=13, temperature=40)
    document = machine.snapshot()
    assert column(document, "module_id") == list(MODULE_IDS)
    assert (set(column(document, "state")), document["findings"]) == ({"free"}, [])
    card = document["devices"][1]
    assert [card[key] for key in ("id", "name", "model", "pci", "utilization", "temperature", "power")] == [
        "gaudi:1", "HL-225", "gaudi2", "0000:34:00.0", 13, 40, 91.0,
    ]  # fmt: skip
    assert card["memory"] == {"total": 98304 * MIB, "used": 768 * MIB, "free": 97536 * MIB, "shared": False}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device_type", "name", "idle", "model", "state"),
    [
        ("GAUDI SEC", "HL-205", 512, "gaudi", "free"),
        ("GAUDI2B", "HL-225B", 768, "gaudi2", "free"),
        ("GAUDI3 HL-338", "HL-338", 672, "gaudi3", "free"),
        ("GAUDI3", "HL-325L", 768, "gaudi3", "busy"),
        ("GAUDI4", "HL-425", 600, "gaudi4", "unknown"),
    ],
)
def test_each_model_has_its_own_idle_level(machine, device_type, name, idle, model, state):
    (card,) = machine.gaudi(1, device_type=device_type, name=name, idle=idle).snapshot()["devices"]
    assert (card["model"], card["state"]) == (model, state)


@either_tool
def test_holders_come_from_compute_nodes_and_not_control_nodes(machine, tool):
    machine.gaudi(3, tool)
    fork = "if not os.fork(): sys.stdin.read(); os._exit(0)"
    pid = machine.start("/dev/accel/accel0", notebook="/home/a/train.ipynb", code=fork)
    machine.start("/dev/accel/accel_controlD1")
    machine.set("gaudi:0", used=17538 * MIB)
    machine.set("gaudi:2", used=96565 * MIB)
    held, watched, hidden = machine.snapshot()["devices"]
    assert (held["state"], held["exclusive"]) == ("busy", True)
    assert [(h["pid"], h["notebook"], h["memory"]) for h in held["holders"]] == [
        (pid, "train.ipynb", 16770 * MIB)
    ]
    assert (watched["state"], watched["holders"]) == ("free", [])
    assert (hidden["state"], hidden["holders"]) == ("busy", None)


@either_tool
def test_no_compute_node_is_ever_opened(machine, tool):
    machine.gaudi(2, tool)
    libc, in_open = ctypes.CDLL(None), 0x20
    events = libc.inotify_init1(os.O_NONBLOCK)
    try:
        libc.inotify_add_watch(events, bytes(machine.root / "dev/accel/accel0"), in_open)
        machine.python("-c", "import accel_widget; accel_widget.snapshot(); accel_widget.pin(0)")
        with pytest.raises(BlockingIOError):
            os.read(events, 256)
        machine.start("/dev/accel/accel0")
        assert os.read(events, 256)
    finally:
        os.close(events)


def test_with_sysfs_alone_cards_are_listed_and_never_free(machine):
    pid = machine.gaudi(2, tool=None).start("/dev/accel/accel1")
    document = machine.snapshot()
    assert (column(document, "state"), column(document, "module_id")) == (["unknown", "busy"], [0, 4])
    assert document["devices"][1]["holders"][0]["pid"] == pid
    assert codes(document) == ["gaudi.no-metrics"]


def test_a_broken_hlml_falls_back_to_hl_smi(machine):
    machine.gaudi(1, "hl-smi").gaudi(1, "hlml").fail("gaudi", 49)
    assert column(machine.snapshot(), "state") == ["free"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", ["import time; time.sleep(60)", "raise SystemExit('no driver')", "print('something new')"]
)
def test_a_failing_hl_smi_is_a_finding_and_no_figure(machine, source):
    machine.gaudi(1, tool=None).tool("hl-smi", source)
    document = machine.snapshot(timeout=3)
    assert (codes(document), document["devices"][0]["memory"]["used"]) == (["gaudi.no-metrics"], None)


@pytest.mark.parametrize(
    ("status", "code"),
    [("In reset after device release", "gaudi.in-reset"), ("Needs reset", "gaudi.not-operational")],
)
def test_a_card_that_is_not_operational_is_unavailable(machine, status, code):
    machine.gaudi(2).write("/sys/class/accel/accel1/device/status", status)
    document = machine.snapshot()
    assert (column(document, "state"), codes(document)) == (["free", "unavailable"], [code])


def test_hlml_faults_become_findings(machine):
    machine.gaudi(3).fail("gaudi:0", 15)
    machine.set("gaudi:1", ecc=2)
    machine.fail("gaudi:2", 10, "hlml_device_get_memory_info")
    document = machine.snapshot()
    assert column(document, "state") == ["unavailable", "free", "unknown"]
    assert codes(document) == ["gaudi.device-lost", "gaudi.ecc-errors", "gaudi.metric-failed"]


@either_tool
def test_a_container_lists_only_its_own_cards_by_the_tools_index(machine, tool):
    machine.gaudi(3, tool).set("gaudi", count=1)
    machine.set("gaudi:0", pci="0000:35:00.0", module=1)
    for index in (0, 1):
        (machine.root / f"dev/accel/accel{index}").unlink()
    pid = machine.start("/dev/accel/accel2")
    (card,) = machine.snapshot()["devices"]
    assert (card["id"], card["module_id"], card["holders"][0]["pid"]) == ("gaudi:0", 1, pid)


def test_cards_without_nodes_or_without_a_driver_are_findings(machine):
    machine.gaudi(1, tool=None)
    shutil.rmtree(machine.root / "dev/accel")
    assert codes(machine.snapshot()) == ["gaudi.no-device-node"]
    shutil.rmtree(machine.root / "sys/class/accel")
    assert codes(machine.snapshot()) == ["gaudi.driver-not-loaded"]


def test_an_older_drivers_names_work(machine):
    machine.gaudi(1)
    (machine.root / "sys/class/habanalabs").mkdir()
    (machine.root / "sys/class/accel/accel0/device").rename(machine.root / "sys/class/habanalabs/hl0")
    machine.write("/dev/hl0")
    pid = machine.start("/dev/hl0")
    assert machine.snapshot()["devices"][0]["holders"][0]["pid"] == pid


def test_other_vendors_npus_and_goya_are_not_gaudi(machine):
    machine.write("/sys/class/accel/accel0/device/vendor", "0x8086")
    machine.write("/dev/accel/accel0")
    machine.pci("0000:05:00.0", "0x1da3", "0x0001")
    assert "No accelerator" in machine.text()


def test_a_crash_of_hlml_falls_back_to_hl_smi(machine):
    machine.gaudi(1, "hl-smi").gaudi(1, "hlml").fail("gaudi", "crash")
    assert column(machine.snapshot(), "state") == ["free"]


def test_a_containers_cards_keep_their_ids_through_faults(machine, start_kernel):
    machine.gaudi(4).set("gaudi", count=2)
    for index in (0, 1):
        machine.set(f"gaudi:{index}", pci=f"0000:{0x35 + index:x}:00.0", module=MODULE_IDS[2 + index])
        (machine.root / f"dev/accel/accel{index}").unlink()
    kernel = start_kernel()
    for scope, states in (("gaudi:1", ["free", "unavailable"]), ("gaudi", ["unknown", "unknown"])):
        machine.fail(scope, 15)
        document = kernel.snapshot()
        assert (column(document, "id"), column(document, "module_id")) == (["gaudi:0", "gaudi:1"], [1, 5])
        assert column(document, "state") == states


def test_with_several_cards_pinned_the_cards_say_what_else_is_needed(machine):
    text = machine.gaudi(3).text(HABANA_VISIBLE_MODULES="0,4")
    assert "hpu after torch.hpu.set_device(1)" in text
    code = "import accel_widget.cli.main as cli, accel_widget; accel_widget.pin([0, 1]); cli.main([])"
    assert "Hidden only once set_device is called" in machine.python("-W", "ignore", "-c", code)


def test_heat_is_a_finding_and_the_power_cap_is_not(machine):
    machine.gaudi(2).set("gaudi:0", throttle=1)
    machine.set("gaudi:1", throttle=3)
    assert [(f["code"], f["device"]) for f in machine.snapshot()["findings"]] == [
        ("gaudi.throttled", "gaudi:1")
    ]


def test_a_card_without_a_driver_is_named_beside_working_ones(machine):
    machine.gaudi(1).pci("0000:99:00.0", "0x1da3", "0x1020", "0x120000")
    assert codes(machine.snapshot()) == ["gaudi.card-without-driver"]
    (machine.root / "sys/bus/pci/devices/0000:99:00.0/driver").symlink_to("../vfio-pci")
    assert codes(machine.snapshot()) == []
