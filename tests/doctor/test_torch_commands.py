"""The commands that change torch, and torch's companions."""

import platform
import sys
from pathlib import Path

import pytest

from accel_widget.doctor import checks
from accel_widget.doctor.errors import recognised
from accel_widget.doctor.installed import InstalledFrameworks, InstalledPlugin
from accel_widget.frameworks.jax import JaxBuild
from accel_widget.frameworks.torch_build import TorchBuild
from accel_widget.model import Device
from accel_widget.text.advice import unset_variable
from accel_widget.text.reply import as_text
from accel_widget.vendors import VENDORS
from accel_widget.vendors.apple import VERSION_FILE
from accel_widget.vendors.readings import DeviceReading, DriverReport

from rig.records import gpu, nvidia
from rig.vendors import intel

INDEX = "--index-url https://download.pytorch.org/whl"


@pytest.fixture(autouse=True)
def here(machine, monkeypatch):
    monkeypatch.setenv("ACCEL_WIDGET_TEST_ROOT", str(machine.root))
    monkeypatch.syspath_prepend(machine.root / "site-packages")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")


def torch(version, **build):
    return TorchBuild(Path("torch"), version, **build)


def card(architecture, cuda):
    return nvidia(gpu(0, architecture=architecture, cuda=cuda))


def other(vendor):
    return DriverReport(vendor, (DeviceReading(Device(f"{vendor}:0", vendor, 0, state="free")),))


def found(*reports, **installed):
    return checks.without_imports(reports, InstalledFrameworks(**installed), {})


def add(machine, name, version, needs=None):
    files = {f"{name}/__init__.py": "", f"{name}/version.py": f"__version__ = {version!r}"}
    headers = [f"Requires-Dist: torch{needs}"] if needs else []
    machine.package(name, version.partition("+")[0], *headers, files=files)


@pytest.mark.parametrize(
    ("host", "version", "architecture", "driver", "release", "index", "change"),
    [
        ("x86_64", "2.9.1", "sm_90", 12040, "2.9", "cu126", None),
        ("AMD64", "2.16.0", "sm_90", 13000, "2.16", "cu132", None),
        ("x86_64", "2.16.0", "sm_90", 12080, "2.14", "cu126", "a downgrade"),
        ("x86_64", "2.16.0", "sm_70", 13000, "2.14", "cu126", "a downgrade"),
        ("x86_64", "2.13.0", "sm_120", 12080, "2.11", "cu128", "a downgrade"),
        ("x86_64", "2.4.0", "sm_120", 13000, "2.9", "cu130", "an upgrade"),
        ("aarch64", "2.12.0", "sm_110", 13000, "2.12", "cu130", None),
        ("aarch64", "2.7.0", "sm_90", 12040, "2.9", "cu126", "an upgrade"),
    ],
)
def test_the_wheel_suits_the_host_and_keeps_the_release_if_it_can(
    monkeypatch, host, version, architecture, driver, release, index, change
):
    monkeypatch.setattr(platform, "machine", lambda: host)
    [finding] = found(card(architecture, driver), torch=torch(version))
    assert finding.command == f"%pip install --force-reinstall 'torch=={release}.*' {INDEX}/{index}"
    assert f"This is {change}, from torch {version} to {release}:" in finding.fix or not change
    assert ("grade" in finding.fix) == bool(change)


@pytest.mark.parametrize(
    ("host", "report"),
    [
        ("aarch64", card("sm_75", 13000)),
        ("aarch64", card("sm_80", 11080)),
        ("ppc64le", card("sm_70", 12040)),
        ("aarch64", other("intel")),
        ("aarch64", other("amd")),
    ],
)
def test_a_host_without_such_a_wheel_gets_no_command(monkeypatch, host, report):
    monkeypatch.setattr(platform, "machine", lambda: host)
    assert [finding.command for finding in found(report, torch=torch("2.9.1"))] == [None]


def test_a_torch_that_is_newer_than_the_tables_is_never_taken_back():
    new, npu = torch("2.40.0", cuda="13.2"), VENDORS["ascend"].torch_plugin
    [old_driver] = found(card("sm_90", 12040), torch=new)
    assert old_driver.fix == "Have the driver updated to 580 or later."
    for name in ("nvidia", "amd", "intel", "apple", "ascend", "neuron"):
        fix = as_text([VENDORS[name].software.install_torch(card("sm_90", 12040), new)])
        assert "downgrade" not in fix
        assert "torch==" not in fix.replace("torch==2.40", "")
    [mismatch] = found(torch=new, plugins={npu: InstalledPlugin("2.9.0", (2, 9))})
    assert mismatch.command == "%pip install 'torch-npu==2.40.*'"


def test_the_installed_companions_change_with_torch(machine):
    add(machine, "torchvision", "0.28.0+cpu")
    add(machine, "torchaudio", "2.11.0+cpu")
    cpu, npu = torch("2.13.0+cpu"), VENDORS["ascend"].torch_plugin
    for report, index in (
        (card("sm_90", 13000), "cu130"),
        (other("intel"), "xpu"),
        (other("amd"), "rocm7.2"),
    ):
        names = "'torch==2.13.*' 'torchvision==0.28.*' torchaudio"
        assert (
            found(report, torch=cpu)[0].command == f"%pip install --force-reinstall {names} {INDEX}/{index}"
        )
    [mismatch] = found(torch=cpu, plugins={npu: InstalledPlugin("2.9.0", (2, 9))})
    assert mismatch.command == "%pip install 'torch==2.9.*' 'torchvision==0.24.*' 'torchaudio==2.9.*'"
    assert "a downgrade" in mismatch.fix
    assert "torchvision and torchaudio" in found(other("amd"), torch=torch("2.16.0"))[0].fix


def test_ascend_has_a_plugin_for_torch_2_14():
    [finding] = found(other("ascend"), torch=torch("2.14.1"))
    assert finding.command == "%pip install 'torch==2.14.*' 'torch-npu==2.14.*'"


@pytest.mark.parametrize(("macos", "command"), [("13.6", "2.8"), ("12.7", "2.4"), ("11.7", None)])
def test_an_old_mac_is_offered_the_last_torch_for_it(machine, macos, command):
    machine.write(VERSION_FILE, f"<key>ProductVersion</key><string>{macos}</string>")
    finding = VENDORS["apple"].software.why_unsuited(other("apple"), torch("2.9.1"))
    assert finding.fix.startswith("Update macOS to 14.0 or later.")
    assert finding.command == (command and f"%pip install 'torch=={command}.*'")


@pytest.mark.parametrize(
    ("build", "name", "version", "needs", "clash", "requirement"),
    [
        ("2.9.1+cu126", "torchvision", "0.24.1+cu130", " (==2.9.1)", "CUDA 13.0", "torchvision==0.24.1"),
        ("2.0.1+cu117", "torchvision", "0.15.2+cu118", " (==2.0.1)", "CUDA 11.8", "'torchvision==0.15.*'"),
        ("1.13.1+cu117", "torchvision", "0.15.1+cu118", " (==2.0.0)", "torch 2.0,", "torchvision==0.14.1"),
        ("1.13.1+cu117", "torchaudio", "2.0.1+cu118", " (==2.0.0)", "torch 2.0,", "torchaudio==0.13.1"),
        ("2.9.1+cu126", "torchvision", "0.24.0+cu128", " (==2.9.0)", None, None),
        ("2.9.1+cu126", "torchvision", "0.23.0+cu126", "==2.8.0", "torch 2.8,", "torchvision==0.24.1"),
        ("2.9.1+cu126", "torchvision", "0.24.1+cpu", "==2.9.1", "CPU build", "torchvision==0.24.1"),
        ("2.13.0+cpu", "torchvision", "0.28.0+cu130", "==2.13.0", "for the CPU", "torchvision==0.28.0"),
        ("2.13.0+cu130", "torchvision", "0.29.1+cu130", " (>=2.14.0)", "or later", "torchvision==0.28.0"),
        ("2.16.0+cu132", "torchvision", "0.29.1+cu130", " (>=2.14.0)", None, None),
        ("2.16.0+cu132", "torchaudio", "2.11.0+cu130", None, "CUDA 13.0", "torchaudio"),
        ("2.14.0+cu130", "torchaudio", "2.11.1+cu132", ">=2.11", None, None),
        ("2.9.0a0+git1", "torchvision", "0.24.0a0+98f8", None, None, None),
    ],
)
def test_a_companion_must_be_built_for_this_torch(machine, build, name, version, needs, clash, requirement):
    add(machine, name, version, needs)
    label = build.partition("+")[2]
    findings = found(torch=torch(build, cuda=f"{label[2:4]}.{label[4]}" if label.startswith("cu") else None))
    assert [finding.code for finding in findings] == (["torch.companion-mismatch"] if clash else [])
    for finding in findings:
        assert clash in finding.message
        assert finding.command == f"%pip install --force-reinstall --no-deps {requirement} {INDEX}/{label}"


def test_a_torch_that_must_go_takes_its_companion_along_in_one_command(machine):
    add(machine, "torchvision", "0.24.1+cu128")
    wrong_build, clash = found(card("sm_90", 12040), torch=torch("2.9.1+cpu"))
    assert clash.command == wrong_build.command


@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError: operator torchvision::nms does not exist",
        "NotImplementedError: Could not run 'torchvision::nms' with arguments from the 'CUDA' backend.",
        "Detected that PyTorch and torchvision were compiled with different CUDA major versions.",
        "RuntimeError: Detected that PyTorch and TorchAudio were compiled with different CUDA versions.",
    ],
)
def test_a_companions_error_leads_to_its_finding(error):
    assert any("torch.companion-mismatch" in known.causes for known, _ in recognised(error))


def test_jax_gets_the_extra_that_its_release_has(machine):
    def command(vendor, version, *plugins):
        return [finding.command for finding in found(other(vendor), jax=JaxBuild(version, plugins))]

    assert command("intel", "0.12.1") == ["%pip install -U 'jax[oneapi]'"]
    assert command("intel", "0.7.0") == command("intel", "0.12.1", "intel_extension_for_openxla") == []
    assert command("amd", "0.10.2") == ["%pip install -U 'jax[rocm7-local]'"]
    machine.package("jax", "0.12.1").write("/opt/rocm/.info/version", "10.0.0")
    assert "'jax[rocm10]' --extra-index-url" in command("amd", "0.12.1")[0]


@pytest.mark.parametrize(
    ("cuda", "driver", "extra"),
    [(None, 13000, 12), ("12.6", 13000, 12), ("13.0", 13000, 13), ("13.0", 12080, 12)],
)
def test_jax_gets_the_cuda_of_torch_so_that_their_libraries_do_not_clash(cuda, driver, extra):
    installed = {"jax": JaxBuild("0.6.1"), "torch": cuda and torch("2.9.1", cuda=cuda)}
    extra = extra if sys.version_info >= (3, 11) else 12
    assert found(card("sm_90", driver), **installed)[-1].command == f"%pip install -U 'jax[cuda{extra}]'"


def test_jax_on_windows_is_offered_no_plugin_that_does_not_exist(monkeypatch):
    software = VENDORS["nvidia"].software
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        fix = software.install_jax(card("sm_90", 13000), None)
    assert fix.endswith("work in WSL.")


def test_a_selector_that_contradicts_the_mask_is_removed_since_torch_2_16_rejects_any():
    mask = {"ZE_AFFINITY_MASK": "1", "ONEAPI_DEVICE_SELECTOR": "level_zero:1"}
    [finding] = VENDORS["intel"].pinning.visibility(mask, intel.report(intel.ARC, intel.ARC)).findings
    assert finding.advice.actions == (unset_variable("ONEAPI_DEVICE_SELECTOR"),)
