"""TorchTPU, by a stand-in that has the metadata and the private calls of 0.2.0."""

import json
import re
import shutil
import sys
from types import SimpleNamespace

import pytest

from accel_widget.frameworks import torch_tpu
from accel_widget.memory import pools
from accel_widget.model import Device

from rig import GIB, column
from rig.frameworks import jax, seen_as
from rig.vendors.tpu import host

BACKEND = "torch_tpu._internal.device._device_ops_backend"
CHECK = """
import json, os
from accel_widget.doctor import checks
from accel_widget.doctor.installed import read_installed
from accel_widget.session.kernel import session
reports = session().refresh(wait_for_hung_driver=True).probes.reports
found = checks.without_imports(reports, read_installed(), os.environ)
print(json.dumps({f"{f.severity} {f.code}": f.fix for f in found}))
"""


def install(machine, libtpu="0.0.55"):
    needs = ("Requires-Dist: libtpu>=0.0.50", "Requires-Dist: torch>=2.11.0,<=2.15.0")
    files = {"torch_tpu/__init__.py": "import os; os.abort()"}
    machine.package("torch-tpu", "0.2.0", "Requires-Dist: torch-helper>=9", *needs, files=files)
    return machine.package("libtpu", libtpu, files={"libtpu/__init__.py": ""}) if libtpu else machine


def checked(machine, **env):
    return json.loads(machine.python("-c", CHECK, **env))


@pytest.mark.slow
def test_torch_goes_back_for_torch_xla_only_on_chips_that_torch_tpu_lacks(machine):
    host(machine.torch("2.13.0"))
    (fix,) = checked(machine).values()
    assert re.findall("pip .*", fix) == ["pip install torch-tpu"]
    assert "downgrade" not in fix
    machine.package(
        "torch-xla", "2.9.0", "Requires-Dist: libtpu==0.0.21", files={"torch_xla/__init__.py": ""}
    )
    (fix,) = checked(machine).values()
    assert re.findall("pip .*", fix) == ["pip uninstall -y torch-xla", "pip install torch-tpu"]
    assert list(checked(install(machine))) == ["warning torch.plugin-mismatch"]

    for folder in ("sys", *(f"site-packages/{name}" for name in ("torch_xla", "torch_tpu"))):
        shutil.rmtree(machine.root / folder)
    host(
        machine.package("torchvision", "0.28.0", files={"torchvision/version.py": "__version__ = '0.28.0'"}),
        "v4",
    )
    (fix,) = checked(machine).values()
    assert "downgrade, from torch 2.13.0 to 2.9" in fix
    assert fix.endswith("pip install 'torch==2.9.*' 'torch-xla[tpu]==2.9.*' 'torchvision==0.24.*'")


@pytest.mark.parametrize(
    ("torch", "libtpu", "env", "expected"),
    [
        ("2.15.1+cpu", "0.0.55", {}, []),
        ("2.9.1", "0.0.55", {}, ["error torch.plugin-mismatch"]),
        ("2.16.0", "0.0.55", {}, ["warning torch.plugin-mismatch"]),
        ("2.13.0", None, {}, ["error torch.no-libtpu"]),
        ("2.13.0", "0.0.21", {}, ["warning torch.plugin-driver-mismatch"]),
        ("2.13.0", "0.0.55", {torch_tpu.AUTOLOAD: "0"}, ["warning torch.plugin-not-loaded"]),
    ],
)
def test_it_is_checked_from_its_metadata(machine, torch, libtpu, env, expected):
    host(install(machine.torch(torch), libtpu))
    assert list(checked(machine, **env)) == expected


@pytest.mark.slow
def test_its_device_is_tpu_and_its_import_leaves_time_to_pin(machine, start_kernel):
    host(machine.torch("2.13.0"))
    library = shutil.copy(machine.libraries / "nvidia/libnvidia-ml.so.1", machine.root / "libtpu.so")
    kernel = start_kernel(TPU_LIBRARY_PATH=str(library))
    assert column(kernel.snapshot(), "torch_device")[0] == "xla:0"
    install(machine)
    assert column(kernel.snapshot(), "torch_device") == ["tpu", None, None, None]
    assert kernel.value("accel_widget.best_device()") == "tpu"
    kernel.run(
        f"import ctypes, types; ctypes.CDLL({str(library)!r}); started = False\n"
        "sys.modules['torch_tpu'] = types.SimpleNamespace(__spec__=None)\n"
        f"sys.modules[{BACKEND!r}] = types.SimpleNamespace(_is_initialized=lambda: started)"
    )
    assert "choose by LOCAL_RANK, not by the pin" in kernel.run("%accel pin 2,3").text
    assert kernel.run("%accel pin 2").text.startswith("Pinned tpu:2 as tpu.")
    assert (kernel.variable("TPU_VISIBLE_CHIPS"), kernel.variable("TPU_VISIBLE_DEVICES")) == ("2", "2")
    kernel.run("started = True")
    assert "this kernel keeps tpu:2" in kernel.refusal("%accel pin 1")


def test_its_memory_is_asked_for_only_once_it_has_started(monkeypatch):
    started, asked = [], []
    stats = {"active_bytes.all.current": 3 * GIB, "active_bytes.all.peak": 5 * GIB}
    modules = {
        BACKEND: SimpleNamespace(_is_initialized=lambda: bool(started)),
        "torch": SimpleNamespace(tpu=SimpleNamespace(_is_in_bad_fork=lambda: False)),
        "torch.accelerator": SimpleNamespace(
            current_device_index=lambda: 0, memory_stats=lambda index: asked.append(index) or stats
        ),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    devices = [seen_as("tpu:2", "tpu"), Device("tpu:3", "tpu", 3, visible=True)]
    assert (pools.sample(devices), asked) == ({}, [])
    started.append(True)
    ((id_, pool),) = pools.sample(devices).items()
    assert (id_, pool.tensors, pool.counters.peak_tensors) == ("tpu:2", 3 * GIB, 5 * GIB)
    assert pools.device_ids(devices)["tpu:0"] == "tpu:2"

    started.clear()
    for name, module in jax("tpu", {0: {"bytes_in_use": GIB}, 1: {"bytes_in_use": 2 * GIB}}).items():
        monkeypatch.setitem(sys.modules, name, module)
    assert {id_: pool.tensors for id_, pool in pools.sample(devices).items()} == {
        "tpu:2": GIB,
        "tpu:3": 2 * GIB,
    }
