"""verify on each vendor's stand-in machine. NVIDIA's has tests of its own in doctor/verify."""

import json
import subprocess

import pytest

from accel_widget.vendors.amd.verification import rocm_smi_row

from rig import CAPTURES, GIB, MIB
from rig.machine import HERE, MODULE_IDS, stand_in
from rig.vendors import amd, apple, ascend, intel
from rig.verifying import verify

captured = pytest.mark.skipif(not CAPTURES.exists(), reason="needs the captures")
TENSOR = "import os, types\nuint8 = 0\nclass Tensor:\n    __getitem__ = item = lambda self, *_: self\n"


def library(machine, source, name):
    folder = machine.root / "lib"
    folder.mkdir()
    subprocess.run(["cc", "-shared", "-fPIC", "-w", HERE / source, "-o", folder / name, "-ldl"], check=True)
    machine.env["LD_LIBRARY_PATH"] = f"{folder}:{machine.libraries / 'intel'}"


def json_tool(machine, name, answers, before=""):
    """`answers` are documents, by the arguments with which the command line begins."""
    texts = {arguments: before + json.dumps(document, indent=1) for arguments, document in answers.items()}
    source = f"""import os, sys
assert not [name for name in os.environ if "VISIBLE" in name or "AFFINITY" in name]
print(next(text for start, text in {texts!r}.items() if " ".join(sys.argv[1:]).startswith(start)))"""
    machine.tool(name, source)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["amd", "gaudi", "ascend"])
def test_an_idle_machine_without_a_runtime_has_no_failure(name, machine):
    stand_in(name).idle(machine)
    checks = verify(machine)
    assert checks.failed == []
    assert checks.results("driver", "gauge") == ["pass", "skip"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "tool"), [("tpu", "tpu-info"), ("neuron", "neuron-ls")])
def test_nothing_that_could_call_a_metadata_service_is_run(name, tool, machine):
    stand_in(name).idle(machine)
    tell_tale = f"open({str(machine.root / 'ran')!r}, 'w')"
    machine.tool(tool, tell_tale)
    machine.torch(source=tell_tale)
    for package in ("torch_xla", "libtpu", "libneuronxla", "jax"):
        machine.package(package, "2.9.0", files={f"{package}/__init__.py": tell_tale})
    checks = verify(machine)
    assert checks.results("figures", "pin") == ["skip", "skip"]
    assert all("metadata service" in checks.detail(check) for check in ("figures", "pin"))
    assert not (machine.root / "ran").exists()


def amd_host(machine, order=(0x63, 0x03)):
    amd.idle(machine)
    library(machine, "hip.c", "libamdhip64.so")
    for number, bus in enumerate(order):
        machine.set(f"hip.{number}", pci=amd.address(bus), gpu_id=5001 + number)
    return machine


def test_amd_is_proven_with_amd_smi_and_libamdhip64(machine):
    metrics = {
        "mem_usage": {"total_vram": {"value": 65536, "unit": "MB"}, "used_vram": {"value": 11, "unit": "MB"}},
        "usage": "N/A",
        "temperature": {"edge": {"value": 41, "unit": "C"}},
        "power": {"socket_power": {"value": 42, "unit": "W"}},
    }
    answers = {
        # The third is not this container's.
        "list": [{"gpu": gpu, "bdf": amd.address(bus)} for gpu, bus in enumerate((0x03, 0x63, 0xC3))],
        "metric": {"gpu_data": [{"gpu": gpu, **metrics} for gpu in range(3)]},
    }
    json_tool(amd_host(machine), "amd-smi", answers, before="[warning] Some advice.\n")
    checks = verify(machine, HIP_VISIBLE_DEVICES="0,1")
    assert checks.results("figures", "runtime", "late-pin", "gauge", "holder") == ["pass"] * 6
    assert "amd-smi agrees on PCI address, total memory, used memory, temperature, power." in checks.detail(
        "figures"
    )


@pytest.mark.slow
def test_amd_fails_where_rocm_smi_and_hip_disagree_with_us(machine):
    cards = {
        f"card{number}": {"PCI Bus": amd.address(bus).upper(), "VRAM Total Used Memory (B)": str(used)}
        for number, (bus, used) in enumerate(((0x03, 11 * MIB), (0x63, GIB)))
    }
    amd_host(machine, order=(0x03, 0x63)).tool("amd-smi", "raise SystemExit('No module named amdsmi')")
    json_tool(machine, "rocm-smi", {"--showbus": {**cards, "system": {}}})
    checks = verify(machine)
    assert checks.failed == [("figures", "amd:1"), ("runtime", "amd:1")]
    assert "got amd:0 instead" in checks.detail("runtime")


@captured
def test_published_rocm_smi_output_is_read():
    documents = [json.loads(file.read_text()) for file in (CAPTURES / "amd/telegraf").iterdir()]
    rows = [rocm_smi_row(card) for cards in documents for name, card in cards.items() if name != "system"]
    assert rows
    for row in rows:
        assert 0 < row.memory.used < row.memory.total
        assert None not in (row.pci, row.utilization, row.temperature)
    assert any(row.power for row in rows)


def xpu_smi(machine, model, count, stats):
    cards = [{"device_id": index, "pci_bdf_address": intel.address(index)} for index in range(count)]
    details = {"memory_physical_size_byte": str(model.size * model.tiles)}
    answers = {"discovery -j": {"device_list": cards}, "discovery -d": details, "stats -d": stats}
    json_tool(machine, "xpu-smi", answers)
    library(machine, "ze_core.c", "libze_loader.so.1")


@pytest.mark.slow
def test_intel_is_proven_with_xpu_smi_and_level_zero(machine):
    intel.idle(machine)
    xpu_smi(
        machine, intel.ARC, 2, {"device_level": [{"metrics_type": "XPUM_STATS_MEMORY_USED", "value": 30.5}]}
    )
    checks = verify(machine, ZE_AFFINITY_MASK="0,1")
    assert checks.results("figures", "runtime", "late-pin") == ["pass"] * 4
    assert "total memory, used memory" in checks.detail("figures")
    machine.set("intel", gives=0)
    assert verify(machine).failed == [("runtime", "intel:1")]


@pytest.mark.slow
def test_intel_tiles_are_compared_apart_and_the_runtime_names_only_their_card(machine):
    intel.install(machine, intel.MAX).set("intel", gives=0)
    tiles = {"tile_0": {"current": 28.0}, "tile_1": {"current": 5000.0}}
    xpu_smi(machine, intel.MAX, 1, {"memory": {"used_mib": tiles}})
    checks = verify(machine)
    assert checks.results("figures", "runtime") == ["pass", "fail", "skip"]
    assert "which of intel:0.0, intel:0.1" in checks.detail("runtime")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["hlml", "hl-smi"])
def test_gaudi_says_whether_hl_smi_is_a_second_opinion(source, machine):
    machine.gaudi(2, tool=source).tool("hl-smi", (HERE / "hl_smi.py").read_text())
    checks = verify(machine)
    assert checks.results("figures") == ["pass", "pass"]
    assert ("not independent" in checks.detail("figures")) == (source == "hl-smi")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("card", "result"), [(f"{MODULE_IDS}.index(int(os.environ['HLS_MODULE_ID']))", "pass"), ("0", "fail")]
)
def test_gaudi_must_acquire_the_pinned_card(card, result, machine):
    acquire = f"os.open('{machine.root}/dev/accel/accel%d' % {card}, os.O_RDONLY)"
    machine.gaudi(2).torch(source=f"{TENSOR}def ones(*_, **__):\n    {acquire}\n    return Tensor()")
    files = dict.fromkeys(["habana_frameworks/__init__.py", "habana_frameworks/torch/core.py"], "")
    # Without room, it stops before the checks of memory, which this torch could not pass.
    for index in range(2):
        machine.set(f"gaudi:{index}", total=2 * GIB)
    checks = verify(machine.package("habana-torch-plugin", "1.21.0", files=files))
    assert checks.results("runtime", "late-pin") == [result, "pass" if result == "pass" else "skip"]


@pytest.mark.slow
@pytest.mark.parametrize(("chip", "result"), [(1, "pass"), (0, "fail")])
def test_ascend_is_asked_through_npu_smi_which_chip_it_got(chip, result, machine):
    ascend.idle(machine)
    table = ascend.info(
        *(ascend.chip(card) for card in (0, 1)), processes=[(f"{chip} 0", "PID", "python", 90)]
    )
    source = f"""{TENSOR}
npu = types.SimpleNamespace(device_count=lambda: len(os.environ["ASCEND_RT_VISIBLE_DEVICES"].split(",")))
def ones(count, **_):
    assert count == 1 and not hasattr(npu, "node"), "This torch can only start."
    npu.node = open("{machine.root}/dev/davinci_manager")
    with open("{machine.root}/npu-smi/info", "w") as file:
        file.write("0\\n" + {table!r}.replace("PID", str(os.getpid())))
    return Tensor()"""
    machine.torch(source=source).package("torch-npu", "2.9.1", files={"torch_npu/__init__.py": ""})
    checks = verify(machine)
    assert checks.results("figures", "runtime") == ["pass", "pass", result]
    assert "not independent" in checks.detail("figures")


@pytest.mark.slow
@pytest.mark.parametrize(("allocated", "result"), [(2 * GIB, "pass"), (3 * GIB, "fail")])
def test_apple_is_compared_with_ioregs_text_and_never_used(allocated, result, machine):
    text = f'"PerformanceStatistics" = {{"Alloc system memory"={allocated},"Device Utilization %"=7}}'
    source = f"import sys\nprint({apple.registry()!r} if '-a' in sys.argv else {text!r})"
    apple.command(apple.mac(machine), "ioreg", source)
    checks = verify(machine)
    assert checks.results("figures", "pin") == [result, "skip"]
    assert "not independent" in checks.detail("figures")
