"""The driver lists the devices, but the runtime cannot start."""

import os
import resource
from dataclasses import replace

import pytest

from accel_widget.doctor import errors
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport

from rig.machine import stand_in
from rig.records import gpu, nvidia

COUNT = "Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before? Error"
UNKNOWN = "CUDA unknown error - this may be due to an incorrectly set up environment"


@pytest.fixture
def here(machine, monkeypatch):
    """The stand-in machine's files and packages, in this process."""
    monkeypatch.setenv("ACCEL_WIDGET_TEST_ROOT", str(machine.root))
    monkeypatch.setenv("PATH", machine.env["PATH"])
    monkeypatch.syspath_prepend(machine.root / "site-packages")
    return machine


def cause(vendor, said):
    return VENDORS[vendor].software.why_no_start(said, DriverReport(vendor))


def obstacles(vendor, report=None, **environ):
    return list(VENDORS[vendor].software.check_start(report or DriverReport(vendor), environ))


@pytest.mark.parametrize(
    ("said", "code"),
    [
        (f"{COUNT} 802: system not yet initialized", "nvidia.fabric-not-ready"),
        ("operation cuInit(0) failed: CUDA_ERROR_SYSTEM_NOT_READY", "nvidia.fabric-not-ready"),
        (f"{COUNT} 803: system has unsupported display driver / cuda driver comb", "nvidia.libcuda-mismatch"),
        ("CUDARuntimeError: cudaErrorCompatNotSupportedOnDevice", "nvidia.libcuda-mismatch"),
        (f"{COUNT} 34: CUDA driver is a stub library", "nvidia.libcuda-mismatch"),
        (f"{COUNT} 805: MPS client failed to connect to the MPS control daemon", "nvidia.mps-unreachable"),
        ("CUDA failure 304: OS call failed or operation not supported on this OS", "nvidia.start-blocked"),
        (UNKNOWN, "nvidia.uvm-failed"),
        ("failed call to cuInit: CUDA_ERROR_UNKNOWN: unknown error", "nvidia.uvm-failed"),
        ("hcl_ibverbs_t::init failed to find matching Habana IB device (hlib_6)", "gaudi.no-infiniband"),
        ("libur_loader.so.0: version `LIBUR_LOADER_0.10' not found", "intel.oneapi-clash"),
        ("ImportError: libhccl.so: cannot open shared object file", "ascend.libraries-missing"),
        ("ImportError: libascend_hal.so: cannot open shared object file", "ascend.libraries-missing"),
        ("Runtime (id: 6) is not compatible with the installed aws-neuron-dkms", "neuron.driver-mismatch"),
        ("OSError: libnrt.so.1: cannot open shared object file", "neuron.no-runtime"),
    ],
)
def test_a_runtimes_words_name_the_cause_to_its_own_vendor_alone(here, said, code):
    assert [finding.code for name in VENDORS if (finding := cause(name, said))] == [code]
    assert code.partition(".")[0] in {vendor for _, vendor in errors.recognised(said)}


def test_an_unknown_error_after_the_start_is_not_blamed_on_a_module(here):
    assert cause("nvidia", "failed to synchronize the stream: CUDA_ERROR_UNKNOWN") is None


def test_the_folder_with_another_libcuda_is_named(here, monkeypatch):
    folder = here.write("/usr/local/cuda/compat/libcuda.so.1").parent
    said = f"{COUNT} 804: forward compatibility was attempted on non supported HW"
    assert "reboot" in cause("nvidia", said).fix
    here.contain()
    assert "cuda-compat" in cause("nvidia", said).fix
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/nowhere/compat:{folder}")
    assert f"Take '{folder}' out of LD_LIBRARY_PATH" in cause("nvidia", said).fix


def test_no_memory_at_the_start_is_blamed_only_on_a_limit_that_is_set(monkeypatch):
    for limit, code in ((resource.RLIM_INFINITY, None), (2**33, "nvidia.address-limit")):
        monkeypatch.setattr(resource, "getrlimit", lambda _, limit=limit: (limit, limit))
        assert getattr(cause("nvidia", f"{COUNT} 2: out of memory"), "code", None) == code


def test_a_missing_uvm_node_counts_only_where_cuda_cannot_make_it(here, monkeypatch):
    here.write("/dev/nvidiactl")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert [f.command for f in obstacles("nvidia")] == ["sudo nvidia-modprobe -u -c 0"]
    here.tool("nvidia-modprobe", "")
    assert obstacles("nvidia") == []
    assert cause("nvidia", UNKNOWN).code == "nvidia.no-uvm"
    here.contain()
    assert "recreate the container" in obstacles("nvidia")[0].fix
    jetson = here.write("/etc/nv_tegra_release")
    assert obstacles("nvidia") == []
    jetson.unlink()
    here.write("/dev/nvidia-uvm")
    assert obstacles("nvidia") == []
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert "may not open" in obstacles("nvidia")[0].message


def test_the_fabric_manager_is_missed_only_where_every_process_shows(here):
    here.pci("0000:07:00.0", "0x10de", "0x22a3", "0x068000")
    here.write("/dev/nvidia-nvswitch0")
    assert obstacles("nvidia") == []
    here.write("/proc/1/comm", "systemd\n")
    assert [finding.code for finding in obstacles("nvidia")] == ["nvidia.fabric-not-ready"]
    here.contain()
    assert obstacles("nvidia") == []
    here.contain(False)
    here.write("/proc/812/comm", "nv-fabricmanage\n")
    assert obstacles("nvidia") == []


def test_each_step_to_a_gaudis_infiniband_device_is_checked(here):
    def said():
        return " ".join(finding.message for finding in obstacles("gaudi"))

    here.gaudi(2)
    assert said() == ""
    here.write("/sys/module/habanalabs/version")
    assert "habanalabs_ib is not loaded" in said()
    here.write("/sys/module/habanalabs_ib/version")
    assert "has made no InfiniBand device" in said()
    here.write("/sys/class/infiniband/hbl_1/device/infiniband_verbs/uverbs7/dev")
    assert "no node in /dev/infiniband" in said()
    here.write("/dev/infiniband/uverbs7")
    assert said() == ""


@pytest.mark.parametrize(("card", "driver"), [("GAUDI", "1.21.0"), ("GAUDI2", "1.4.0"), ("GAUDI2", "6.8.0")])
def test_older_gaudis_and_drivers_need_no_infiniband(here, card, driver):
    here.gaudi(1, device_type=card).write("/sys/class/accel/accel0/device/driver_ver", driver)
    here.write("/sys/module/habanalabs/version")
    assert obstacles("gaudi") == []


@pytest.mark.parametrize(
    ("environ", "removed"),
    [
        ({}, None),
        ({"TPU_PROCESS_ADDRESSES": "local", "TPU_PROCESS_BOUNDS": "1,1,1"}, None),
        ({"TPU_PROCESS_ADDRESSES": "local", "TPU_HOST_BOUNDS": "2,2,1"}, "TPU_PROCESS_ADDRESSES"),
        ({"TPU_WORKER_HOSTNAMES": "WARNING: could not determine, please set"}, "TPU_WORKER_HOSTNAMES"),
        ({"TPU_SKIP_MDS_QUERY": "1"}, "TPU_SKIP_MDS_QUERY"),
        ({"TPU_SKIP_MDS_QUERY": "1", "TPU_ACCELERATOR_TYPE": "v6e-4"}, None),
        ({"TPU_LIBRARY_PATH": "/nowhere/libtpu.so"}, "TPU_LIBRARY_PATH"),
        ({"WORLD_SIZE": "1"}, "WORLD_SIZE"),
    ],
)
def test_a_tpus_launch_variables_are_mended_by_the_command(here, monkeypatch, environ, removed):
    for name in ("torch_xla", "torch_tpu"):
        here.package(name.replace("_", "-"), "2.9.0", files={f"{name}/__init__.py": ""})
    monkeypatch.setattr(os, "environ", {**os.environ, **environ})
    found = obstacles("tpu", **environ)
    assert [finding.code for finding in found] == (["tpu.launch-variables"] if removed else [])
    for finding in found:
        exec(finding.command)
    assert set(environ) - set(os.environ) == ({removed} if removed else set())


def test_kaggles_one_address_is_blamed_once_a_launcher_fails_on_it(monkeypatch):
    said = "TPU initialization failed: Invalid --2a886c8_x specified. Expected 4 worker addresses, got 1."
    assert cause("tpu", said) is None
    monkeypatch.setenv("TPU_PROCESS_ADDRESSES", "local")
    assert "each process (4), but TPU_PROCESS_ADDRESSES has 1" in cause("tpu", said).message


def test_one_host_of_a_slice_is_told_that_it_waits_and_no_host_is_named():
    (finding,) = obstacles("tpu", TPU_WORKER_HOSTNAMES="ada-0,ada-1", TPU_HOST_BOUNDS="1,1,2")
    assert (finding.code, finding.severity, "ada" in finding.message) == ("tpu.several-hosts", "info", False)


@pytest.mark.parametrize(
    ("value", "warns"), [("11.0.0", False), ("10.3.0", True), ("", True), ("gfx1100", True), (None, False)]
)
def test_rocms_override_must_be_a_version_of_the_gpus_generation(value, warns):
    report = replace(nvidia(gpu(0, architecture="gfx1103")), vendor="amd")
    assert bool(obstacles("amd", report, HSA_OVERRIDE_GFX_VERSION=value)) is warns


def test_neurons_tools_without_its_runtime_are_a_warning(here):
    here.package("libneuronxla", "2.2")
    assert obstacles("neuron") == []
    here.write("/opt/aws/neuron/bin/neuron-ls")
    assert [(f.code, f.severity) for f in obstacles("neuron")] == [("neuron.no-runtime", "warning")]
    here.write("/opt/aws/neuron/lib/libnrt.so.1")
    assert obstacles("neuron") == []


def test_the_doctor_names_gaudis_missing_module(machine, doctor):
    machine.gaudi(8).write("/proc/modules", "habanalabs 2 0 - Live\nhabanalabs_cn 1 0 - Live\n")
    assert "habanalabs_ib" in doctor.findings()["gaudi.no-infiniband"]["message"]


def test_the_doctor_names_the_fabric_manager_on_an_h200_that_gives_error_802(machine, doctor):
    machine.nvidia(1, names=["NVIDIA H200"])
    warn = f"__import__('warnings').warn('CUDA initialization: {COUNT} 802: system not yet initialized')"
    doctor.torch(cuda="12.4", then=f"cuda.is_available = lambda: {warn}")
    assert "fabric manager" in doctor.findings()["nvidia.fabric-not-ready"]["message"]


def test_the_doctor_names_the_cause_of_an_import_that_a_vendor_knows(machine, doctor):
    stand_in("intel").idle(machine)
    error = "libur_loader.so.0: version `LIBUR_LOADER_0.10' not found"
    machine.torch(source=f"raise ImportError({error!r})", xpu="20250201")
    assert "setvars.sh" in doctor.findings()["framework.import-fails"]["fix"]
