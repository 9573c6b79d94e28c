"""Stand-ins for the frameworks' memory calls, as modules for sys.modules."""

import importlib.util
import json
import os
import re
import textwrap
from types import SimpleNamespace

import pytest

from accel_widget.model import Device, Holder

from rig.machine import HERE

needs_torch = pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="needs torch")
needs_numpy = pytest.mark.skipif(importlib.util.find_spec("numpy") is None, reason="needs NumPy")
needs_pandas = pytest.mark.skipif(importlib.util.find_spec("pandas") is None, reason="needs pandas")
# torch warns if NumPy is missing.
IMPORT_TORCH = """
import warnings, weakref
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import torch
def mib(count):
    return torch.ones(count * 2**20, dtype=torch.uint8)
"""
THIS_KERNEL = Holder(os.getpid(), own=True)


def cuda_torch(machine):
    return machine.torch(source=(HERE / "stand_in_torch.py").read_text(), cuda="12.8")


def cupy(machine):
    return machine.package(
        "cupy", "14.0.0", files={"cupy/__init__.py": (HERE / "stand_in_cupy.py").read_text()}
    )


def listed(kernel, option=""):
    """The rows of `%accel vars --json`, by name."""
    return {
        row["name"]: row for row in json.loads(kernel.run(f"%accel vars --json {option}").text)["variables"]
    }


def steps(reply):
    """What `%accel free` advises: for each step its code, and the MiB that it promises."""
    found = re.findall(r"^([\d.]+) ([MG])iB .*:\n((?:    .*\n)+)", reply, re.MULTILINE)
    return {
        textwrap.dedent(code).strip(): float(count) * (1024 if unit == "G" else 1)
        for count, unit, code in found
    }


def seen_as(id_, torch_device, **fields):
    vendor, _, index = id_.partition(":")
    return Device(id_, vendor, int(index), visible=bool(torch_device), torch_device=torch_device, **fields)


class Calls(SimpleNamespace):
    """A module that notes which of its names were looked up."""

    def __init__(self, **names):
        super().__init__(asked=[], **names)

    def __getattribute__(self, name):
        if name != "asked" and not name.startswith("__"):
            self.asked.append(name)
        return super().__getattribute__(name)


def caching(figures, count=2, started=True):
    """torch.cuda, torch.xpu or torch_npu.npu. `figures` has [tensors, reserved] for each device in use."""

    def stats(index):
        tensors, reserved = figures.get(index, (0, 0))
        peak = -1 if index in figures else 0  # It keeps none.
        return {
            "allocated_bytes": {"all": {"current": tensors, "peak": peak}},
            "reserved_bytes": {"all": {"current": reserved, "peak": peak}},
        }

    def empty_cache():
        for pair in figures.values():
            pair[1] = pair[0]

    return Calls(
        is_initialized=lambda: started,
        default_generators=(None,) * count,
        memory_stats_as_nested_dict=stats,
        empty_cache=empty_cache,
    )


def cuda(figures, cuda="12.8", hip=None, **options):
    return {
        "torch": SimpleNamespace(_C=SimpleNamespace(_cuda_hasPrimaryContext=figures.__contains__)),
        "torch.version": SimpleNamespace(cuda=cuda, hip=hip),
        "torch.cuda": caching(figures, **options),
    }


def hpu(stats, started=True):
    return {"habana_frameworks.torch.hpu": Calls(is_initialized=lambda: started, memory_stats=stats.copy)}


def torch_xla(used, version="2.9.0", platform="TPU", started=True, in_use=True, spmd=False, **peak):
    names = [f"{platform}:{index}" for index in range(len(used))]
    core = Calls(
        _xla_runtime_is_initialized=lambda: started,
        _xla_get_spmd_config_is_locked=lambda: in_use,
        _xla_get_runtime_devices=lambda: names,
        _xla_get_devices=lambda: ["SPMD:0"] if spmd else names,
        _xla_memory_info=lambda name: {"bytes_used": used[int(name[4:])], "bytes_limit": 2**35, **peak},
    )
    return {"torch_xla": SimpleNamespace(__version__=version, _XLAC=core)}


def jax(backend, stats):
    """`stats` has each local device's memory_stats(), by hardware id."""
    client = SimpleNamespace(local_devices=lambda: devices)
    platform = "gpu" if backend in ("cuda", "rocm") else backend
    devices = [
        SimpleNamespace(local_hardware_id=index, platform=platform, client=client, memory_stats=figures.copy)
        for index, figures in stats.items()
    ]
    return {"jax._src.xla_bridge": SimpleNamespace(_backends={backend: client} if devices else {})}
