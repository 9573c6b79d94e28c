import json
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.system.descriptors import DrmClient
from accel_widget.vendors.intel import VENDOR, read
from accel_widget.vendors.intel.source import Gpu

from rig import CAPTURES, GIB, MIB, codes, column
from rig.vendors.intel import ARC, IDLE, IGPU, MAX, add_libraries, address, client, install, on_bus

LOST, NO_PERMISSION, NO_DRIVER, UNKNOWN_ERROR = 0x70000001, 0x70010000, 0x78000001, 0x7FFFFFFE
DRIVER = "7f00-7f10 r-xp 00000000 08:01 5 /usr/lib/x86_64-linux-gnu/libze_intel_gpu.so.1.6.33276\n"
DPCTL = """
import os, types
class SyclSubDeviceCreationError(Exception): pass
class Device(types.SimpleNamespace):
    driver_version, sycl_platform = "1.3.26241", 0
    def create_sub_devices(self, partition):
        if self.tiles == 1:
            raise SyclSubDeviceCreationError
        return [Device(global_mem_size=self.global_mem_size // self.tiles)] * self.tiles
def get_devices(backend="all", device_type="all"):
    assert (os.environ["ZE_FLAT_DEVICE_HIERARCHY"], os.environ.get("ZE_AFFINITY_MASK")) == ("COMPOSITE", None)
    return [Device(**fields) for fields in DEVICES] * (1 if backend == "level_zero" else 2)
"""
UTILS = "intel_device_info = lambda device: {'device_id': device.id, 'free_memory': device.global_mem_size}"


def add_dpctl(machine, *models):
    found = [
        {"name": m.name, "id": m.device_id, "tiles": m.tiles, "global_mem_size": m.size * m.tiles}
        for m in models
    ]
    machine.package(
        "dpctl", "0.22.1", files={"dpctl/__init__.py": f"{DPCTL}DEVICES = {found}", "dpctl/utils.py": UTILS}
    )


def holders(document):
    return [h and [(holder["pid"], holder["memory"]) for holder in h] for h in column(document, "holders")]


def severities(document):
    return [(finding["code"], finding["severity"]) for finding in document["findings"]]


@pytest.fixture
def present(machine, monkeypatch):
    def ask():
        monkeypatch.setenv("ACCEL_WIDGET_TEST_ROOT", str(machine.root))
        monkeypatch.setenv("LD_LIBRARY_PATH", machine.env.get("LD_LIBRARY_PATH", ""))
        return VENDOR.present()

    return ask


def test_a_card_has_the_drivers_figures(machine):
    install(machine, ARC)
    # The memory's sensor, the media engines and the inner power domains are not the GPU's figures.
    machine.set("intel:0", free=4 * GIB, heat0=80, heat1=61, heat2=80, load4=75, load0=9, load2=100)
    machine.set("intel:0", watts1=170, watts2=120, watts4=20)
    document = machine.snapshot(ZES_ENABLE_SYSMAN="1")
    expected = {
        "name": ARC.name,
        "uuid": "01010101-0101-0101-0101-010101010101",
        "pci": "0000:18:00.0",
        "state": "busy",
        "torch_device": "xpu:0",
        "memory": {"total": ARC.size, "used": ARC.size - 4 * GIB, "free": 4 * GIB, "shared": False},
        "utilization": 75,
        "temperature": 61,
        "power": 170.0,
        "power_limit": 190.0,
        "holders": None,
    }
    assert ({key: document["devices"][0][key] for key in expected}, codes(document)) == (expected, [])


def test_tiles_are_devices_as_the_hierarchy_says(machine):
    install(machine, MAX, MAX).set("intel:1.1", free=GIB, load4=90, heat1=70)
    tiles, cards = machine.snapshot(), machine.snapshot(ZE_FLAT_DEVICE_HIERARCHY="COMPOSITE")
    assert column(tiles, "id") == ["intel:0.0", "intel:0.1", "intel:1.0", "intel:1.1"]
    assert column(tiles, "parent") == ["intel:0", "intel:0", "intel:1", "intel:1"]
    assert column(tiles, "state") == ["free", "free", "free", "busy"]
    assert column(tiles, "torch_device") == ["xpu:0", "xpu:1", "xpu:2", "xpu:3"]
    assert set(column(tiles, "model")) == {"Intel-GPU-Max-1550"}
    assert {memory["total"] for memory in column(tiles, "memory")} == {65520 * MIB}
    assert set(column(tiles, "power")) == {None}
    assert column(cards, "id") == ["intel:0", "intel:1"]
    card = cards["devices"][1]
    assert (card["memory"]["total"], card["memory"]["used"]) == (131040 * MIB, IDLE + MAX.size - GIB)
    assert (card["utilization"], card["temperature"], card["power"]) == (45, 70, 40.0)


@pytest.mark.parametrize("only_extension", [None, 1])
def test_integrated_graphics_comes_last_and_has_shared_memory_of_unknown_usage(machine, only_extension):
    install(machine, ARC, IGPU).set("intel:1", only_extension=only_extension)
    machine.contain()
    document = machine.snapshot(ONEAPI_DEVICE_SELECTOR="level_zero:gpu")
    assert (column(document, "name"), codes(document)) == ([ARC.name, IGPU.name], [])
    assert (column(document, "state"), column(document, "torch_device")) == (
        ["free", "unknown"],
        ["xpu:0", None],
    )
    assert column(document, "memory")[1] == {"total": 128 * GIB, "used": None, "free": None, "shared": True}


def test_loaded_integrated_graphics_is_never_free(machine):
    install(machine, IGPU).set("intel:0", load4=97)
    assert column(machine.snapshot(), "state") == ["unknown"]


def test_a_card_is_listed_once_and_an_npu_never(machine):
    install(machine, ARC).set("intel", second_driver="0,1,2")
    machine.set("intel:2", pci="0000:00:0c.0", zesDeviceGetProperties=UNKNOWN_ERROR)
    machine.set("intel:1", name="Intel(R) AI Boost", type=5, pci="0000:00:0b.0")
    document = machine.snapshot(ZE_AFFINITY_MASK="0")
    assert (column(document, "visible"), codes(document)) == ([True], [])


def test_gpus_of_two_drivers_make_a_mask_ambiguous(machine):
    install(machine, ARC, IGPU).set("intel", order="0", second_driver="1")
    document = machine.snapshot(ZE_AFFINITY_MASK="0")
    assert (column(document, "visible"), codes(document)) == ([None, None], ["mask.ambiguous"])


def test_all_free_and_none_free_are_both_unknown(machine):
    install(machine, ARC, ARC, ARC)
    for index, free in enumerate([ARC.size, 0, ARC.size]):
        machine.set(f"intel:{index}", free=free)
    pid = client(machine, 2, {"driver": "i915", "resident-local0": "9216 MiB"})
    document = machine.snapshot()
    assert (
        column(document, "memory") == [{"total": ARC.size, "used": None, "free": None, "shared": False}] * 3
    )
    assert column(document, "state") == ["unknown", "unknown", "busy"]
    assert holders(document) == [None, None, [(pid, 9 * GIB)]]
    assert severities(document) == [("intel.usage-unknown", "info")]


def test_a_job_holds_only_the_tile_on_which_it_has_memory(machine):
    install(machine, MAX).set("intel:0.1", free=MAX.size - 500 * MIB)
    fields = {
        "resident-vram0": "2048 KiB",
        "resident-vram1": "400 MiB",
        "resident-gtt": "8 MiB",
        "cycles-ccs": 7,
    }
    pid = client(machine, 0, fields, model=MAX, notebook="work/train.ipynb")
    document = machine.snapshot()
    assert (column(document, "state"), holders(document)) == (["free", "busy"], [[], [(pid, 400 * MIB)]])
    assert document["devices"][1]["holders"][0]["notebook"] == "train.ipynb"


def test_a_desktop_is_no_holder_but_a_job_of_its_size_is(machine):
    install(machine, ARC, ARC)
    for index in range(2):
        machine.set(f"intel:{index}", free=ARC.size - 700 * MIB)
    client(machine, 0, {"resident-vram0": "600 MiB", "cycles-rcs": 900, "cycles-ccs": 0})
    pid = client(machine, 1, {"resident-vram0": "600 MiB"}, maps=DRIVER)
    document = machine.snapshot()
    assert (column(document, "state"), holders(document)) == (["free", "busy"], [[], [(pid, 600 * MIB)]])


def test_the_drivers_list_fills_in_for_an_old_kernel_but_not_in_a_container(machine):
    install(machine, ARC, ARC)
    pid = client(machine, 0, {"pdev": None, "client-id": None}, maps=DRIVER)
    client(machine, 1, {}, maps=DRIVER)
    machine.set("intel:0", free=GIB, processes=f"{pid}:{12 * GIB}:2")
    assert holders(machine.snapshot()) == [[(pid, 12 * GIB)], []]
    machine.contain()
    assert holders(machine.snapshot()) == [[(pid, None)], []]


@pytest.mark.skipif(not CAPTURES.exists(), reason="no captures")
def test_a_real_fdinfo_gives_each_tiles_memory():
    lines = (CAPTURES / "xpu/fdinfo-xe-two-tiles.txt").read_text().splitlines()
    found = [DrmClient(7, "", {key: value.strip() for key, _, value in (x.partition(":") for x in lines)})]
    gpu = Gpu("0000:4d:00.0", integrated=False, tiles=2)
    sizes = [read.users_of(gpu, tile, (), found, {})[0].memory >> 10 for tile in (0, 1, None)]
    assert sizes == [65072580, 63753540, 65072580 + 63753540]


@pytest.mark.parametrize("size", ["", "12 TB", "-5 KiB", "1,5 MiB", "9" * 5000])
def test_an_unreadable_size_is_unknown(size):
    found = [DrmClient(7, "node", {"drm-resident-vram0": size, "drm-cycles-ccs": "1"})]
    assert read.users_of(Gpu(None, integrated=False), None, ["node"], found, {}) == [read.User(7, None, True)]


KEYS = st.sampled_from(["drm-resident-vram0", "drm-resident-local1", "drm-total-vram0", "drm-cycles-ccs"])


@given(
    st.dictionaries(KEYS | st.text(), st.text() | st.text("0123456789 KMiB-")), st.sampled_from([None, 0, 1])
)
def test_any_fdinfo_gives_a_size_only_from_a_resident_figure(fields, tile):
    found = read.users_of(Gpu(None, integrated=False), tile, ["node"], [DrmClient(7, "node", fields)], {})
    sizes = [user.memory for user in found if user.memory is not None]
    assert all(size >= 0 for size in sizes)
    assert not sizes or any(key.startswith("drm-resident-") for key in fields)


def test_each_fault_stays_with_its_card(machine):
    install(machine, *[ARC] * 6)
    machine.fail("intel:0", LOST, "zesMemoryGetState")
    machine.set("intel:1", reset=1)
    machine.set("intel:2", health=3)
    machine.fail("intel:3", UNKNOWN_ERROR, "zesMemoryGetState")
    for function in ("zesEngineGetActivity", "zesTemperatureGetState", "zesDeviceProcessesGetState"):
        machine.fail("intel:4", NO_PERMISSION, function)
    machine.set("intel:5", reset=2)
    document = machine.snapshot()
    assert column(document, "state") == ["unavailable", "unavailable", "free", "unknown", "free", "free"]
    assert column(document, "temperature") == [None, None, 35, 35, None, 35]
    assert column(document, "utilization") == [None, None, 0, 0, None, 0]
    assert [(finding["code"], finding["device"]) for finding in document["findings"]] == [
        ("intel.device-lost", "intel:0"),
        ("intel.device-lost", "intel:1"),
        ("intel.memory-unhealthy", "intel:2"),
        ("intel.metric-failed", "intel:3"),
    ]


def test_a_card_whose_tiles_cannot_be_counted_makes_a_mask_ambiguous(machine):
    install(machine, MAX, MAX).fail("intel:0", LOST)
    document = machine.snapshot(ZE_AFFINITY_MASK="2")
    assert column(document, "state") == ["unavailable", "free", "free"]
    assert codes(document) == ["intel.device-lost", "mask.ambiguous"]


def test_dpctl_lists_the_gpus_where_the_loader_is_too_old(machine):
    install(machine, MAX, IGPU)
    add_libraries(machine, "intel-old")
    add_dpctl(machine, MAX, IGPU)
    pid = client(machine, 0, {"resident-vram0": 0, "resident-vram1": "2 GiB"}, model=MAX)
    document = machine.snapshot(ZE_AFFINITY_MASK="1,2")
    assert column(document, "id") == ["intel:0.0", "intel:0.1", "intel:1"]
    assert column(document, "pci") == [address(0), address(0), address(1, IGPU)]
    assert column(document, "torch_device") == [None, "xpu:0", None]
    assert column(document, "memory")[1] == {"total": MAX.size, "used": None, "free": None, "shared": False}
    assert (holders(document)[:2], codes(document)) == ([None, [(pid, 2 * GIB)]], ["intel.no-metrics"])


def test_wsl_has_gpus_without_a_pci_function(machine):
    add_libraries(machine)
    machine.write("/dev/dxg")
    machine.fail("intel", NO_DRIVER)
    document = machine.snapshot()
    assert (document["devices"], document["findings"]) == ([], [])
    add_dpctl(machine, ARC, IGPU)
    document = machine.snapshot()
    assert (column(document, "torch_device"), column(document, "state")) == (["xpu:0", None], ["unknown"] * 2)


@pytest.mark.parametrize(
    ("state", "code"),
    [({"bound": False}, "driver-not-loaded"), ({"node": False}, "no-device-node"), ({}, "no-compute-driver")],
)
def test_a_card_that_cannot_be_used_says_why(machine, state, code):
    add_libraries(machine)
    machine.fail("intel", NO_DRIVER)
    on_bus(machine, 0, ARC, **state)
    assert severities(machine.snapshot()) == [(f"intel.{code}", "error")]


def test_a_broken_dpctl_is_named(machine):
    install(machine, ARC).fail("intel", NO_DRIVER)
    machine.package(
        "dpctl", "0.1", files={"dpctl/__init__.py": "raise ImportError('libsycl.so.8 is missing')"}
    )
    (finding,) = machine.snapshot()["findings"]
    assert "zesInit returned 0x78000001" in finding["message"]
    assert "libsycl.so.8 is missing" in finding["message"]


def test_a_node_that_this_user_may_not_open_is_named(machine):
    install(machine, ARC).fail("intel", NO_DRIVER)
    (machine.root / "dev/dri/renderD128").chmod(0o400)
    # Root may open anything, unless it gives up this capability.
    wrapper = (shutil.which("setpriv"), "--bounding-set=-dac_override") if os.geteuid() == 0 else ()
    document = json.loads(machine.python("-m", "accel_widget", "info", "--json", wrapper=wrapper))
    assert severities(document) == [("intel.device-no-permission", "error")]


def test_only_a_card_that_could_be_used_is_missed(machine):
    install(machine, ARC)
    on_bus(machine, 1, ARC, node=False)
    on_bus(machine, 2, IGPU)
    assert codes(machine.snapshot()) == []
    on_bus(machine, 1, ARC)
    assert severities(machine.snapshot()) == [("intel.device-not-listed", "warning")]


def test_integrated_graphics_counts_only_with_the_compute_driver_and_is_never_an_error(machine, present):
    on_bus(machine, 0, IGPU)
    machine.write("/usr/lib/libze_loader.so.1")
    assert not present()
    add_libraries(machine)
    machine.fail("intel", NO_DRIVER)
    assert severities(machine.snapshot()) == [("intel.no-compute-driver", "info")]


def test_chipsets_and_cards_of_virtual_machines_start_no_probe(machine, present):
    add_libraries(machine)
    for slot, kind in enumerate(["0x060000", "0x020000", "0x088000", "0x0b4000", "0x120000"]):
        machine.pci(f"0000:6b:0{slot}.0", "0x8086", "0x0b25", kind)
    on_bus(machine, 0, ARC, bound=False)
    link = machine.root / f"sys/bus/pci/devices/{address(0)}/driver"
    link.symlink_to("../../drivers/vfio-pci")
    assert not present()
    link.unlink()
    assert present()
