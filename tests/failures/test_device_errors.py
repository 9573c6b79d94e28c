"""A device's error always gets a note, and no other error does."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, Phase, find, settings
from hypothesis import strategies as st

from accel_widget.doctor import errors
from accel_widget.failures import causes
from accel_widget.frameworks import vllm

from rig import GIB, MIB, installs
from rig.frameworks import needs_torch
from rig.kernel import START_CUDA

ACQUIRE = "raise RuntimeError('synStatus=8 [Device not found] Device acquire failed.')"
NOT_FREE = (
    "Free memory on device (67.24/79.25 GiB) on startup is less than desired GPU memory utilization "
    "(0.9, 71.33 GiB). Decrease GPU memory utilization or reduce GPU memory used by other processes."
)
ENGINE = """
def LLM(model, gpu_memory_utilization=0.9, tensor_parallel_size=1):
    raise RuntimeError("Engine core initialization failed. See root cause above. Failed core proc(s): {}")
"""
NOTES = """
import json, sys
from accel_widget.doctor import errors
from accel_widget.failures import causes
from accel_widget.session.kernel import session
state = session().refresh(wait_for_hung_driver=True)
def note(text):
    return str(causes.note_for(text, lambda: state) or "")
"""
TRY_CALLS = """
import io, warnings
warnings.simplefilter("ignore")
import torch
def saved():
    torch.save(torch.ones(1), file := io.BytesIO())
    return io.BytesIO(file.getvalue())
found = {}
for call in sys.argv[1:]:
    try:
        eval(call)
    except Exception as error:
        found[call] = note(errors.text_of(error))
print(json.dumps(found))
"""
WITH_A_TYPE = (
    *("torch.ones(1, device='{}')", "torch.ones(1).to('{}')", "torch.Generator('{}')", "torch.Stream('{}')"),
    *("torch.load(saved(), map_location='{}')", "torch.UntypedStorage(1, device='{}')"),
)
FOR_CUDA = (
    *("set_device(0)", "current_device()", "get_device_name()", "Stream()", "CUDAGraph()", "FloatTensor(1)"),
    *("device(0).__enter__()", "reset_peak_memory_stats()", "nvtx.range_push('a')", "synchronize()"),
)
OF_ANY_TYPE = ("torch.cuda.Event()", "torch.ones(1).to(0)", "torch.ones(1, pin_memory=True)")
UNRELATED = ("torch.ones(2) + torch.ones(3)", "torch.nope", "torch.cuda.nope", "torch.ones(1).nope()")


def note_under(kernel, code):
    (shown,) = kernel.attempt(code).displays
    return shown["text/plain"]


@pytest.mark.slow
@needs_torch
def test_every_device_call_of_a_real_cpu_torch_is_told_the_cause(machine):
    machine.nvidia(1).real_torch()
    others = {
        call.format(kind): kind for kind in ("mps", "xpu", "npu", "xla", "tpu") for call in WITH_A_TYPE
    } | {"torch.mps.empty_cache()": "mps", "torch.ones(1).npu()": "npu", "torch.ones(1, device='hpu')": "hpu"}
    cuda = [*(call.format("cuda") for call in WITH_A_TYPE), *(f"torch.cuda.{call}" for call in FOR_CUDA)]
    calls = (*others, *cuda, *OF_ANY_TYPE, *UNRELATED, "torch.device('gpu')")
    notes = json.loads(machine.python("-c", NOTES + TRY_CALLS, *calls))
    for call, kind in others.items():
        assert f"of the type {kind!r}, but this machine has NVIDIA GPUs" in notes[call], call
    for call in (*cuda, *OF_ANY_TYPE):
        assert "is a CPU build, so it cannot use this machine's NVIDIA GPUs" in notes[call], call
    assert 'such as `device = "cuda:0"`' in notes["torch.device('gpu')"]
    assert [notes[call] for call in UNRELATED] == [""] * len(UNRELATED)


@pytest.mark.slow
def test_every_row_of_the_table_ends_in_a_note_on_a_healthy_machine(machine):
    machine.nvidia(2).torch(cuda="12.4")
    first = settings(phases=[Phase.generate], suppress_health_check=list(HealthCheck), derandomize=True)
    texts = [
        f"torch: {find(st.from_regex(error.pattern), lambda _: True, settings=first)}"
        for error, _ in errors.table()
        if "out of memory" not in (error.problem or "")
    ]
    code = f"{NOTES}print(json.dumps([text for text in json.loads(sys.argv[1]) if not note(text)]))"
    assert json.loads(machine.python("-c", code, json.dumps(texts))) == []


NO_DEVICE = (
    "RuntimeError: Found no NVIDIA driver on your system.",
    "RuntimeError: Unknown backend cuda. Available backends are ['cpu']",
    "RuntimeError: Unknown backend: 'gpu' requested, but no platforms are instances of gpu",
    "InvalidArgumentError: Could not satisfy device specification '/job:localhost/device:GPU:0'.",
    "SystemError: GPU device not found",
    "CUDARuntimeError: cudaErrorInsufficientDriver: CUDA driver version is insufficient",
    "Fail: [ONNXRuntimeError] : 1 : FAIL : CUDA failure 35: CUDA driver version is insufficient",
    "MisconfigurationException: `CUDAAccelerator` can not run on your system since it is not available.",
    "NotImplementedError: Unsloth cannot find any torch accelerator? You need a GPU.",
    "ValueError: Invalid CUDA 'device=0' requested.",
)


def notes_for(machine, *texts, before="", **env):
    code = f"{before}{NOTES}print(json.dumps([note(text) for text in sys.argv[1:]]))"
    return dict(zip(texts, json.loads(machine.python("-c", code, *texts, **env)), strict=True))


@pytest.mark.parametrize(
    ("variable", "advice"),
    [
        ("COLAB_RELEASE_TAG", "Change runtime type"),
        ("KAGGLE_KERNEL_RUN_TYPE", "Settings > Accelerator"),
        ("SLURM_JOB_ID", "srun --gres=gpu:1"),
    ],
)
def test_on_a_platforms_cpu_machine_every_framework_is_told_how_to_get_a_gpu(machine, variable, advice):
    installs.cupy(installs.jax(installs.tensorflow(machine.torch(cuda="12.6"))))
    notes = notes_for(machine, *NO_DEVICE, **{variable: "7"})
    assert {text: note for text, note in notes.items() if advice not in note} == {}


def test_a_jax_that_asks_for_a_tpu_is_not_sold_the_plugin_for_a_gpu(machine):
    installs.jax(machine.nvidia(1), plugin=None)
    gpu, tpu = notes_for(machine, "Unknown backend cuda.", "Unknown backend tpu.").values()
    assert "jax[cuda12]" in gpu
    assert "of the type 'tpu', but this machine has NVIDIA GPUs" in tpu
    installs.jax(machine, plugin="0.5.0")
    assert notes_for(machine, "Unknown backend tpu.")["Unknown backend tpu."] == tpu


def test_under_a_pin_of_none_the_fix_is_to_unpin(machine):
    before = "import accel_widget; accel_widget.pin('none')"
    [note] = notes_for(machine.nvidia(1), "No CUDA GPUs are available", before=before).values()
    assert note.endswith("\naccel_widget.unpin()")


def test_tensorflow_without_libdevice_is_given_the_wheel(machine):
    installs.tensorflow(machine.nvidia(1))
    [note] = notes_for(machine, "libdevice not found at x", before="import tensorflow").values()
    assert note.endswith("pip install nvidia-cuda-nvcc-cu12")


def test_a_namesake_of_torch_is_still_blamed_for_a_missing_device_module(tmp_path, monkeypatch):
    (tmp_path / "accelerate.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    text = "cannot import name 'A' from 'accelerate'\nmodule 'torch' has no attribute 'cuda'"
    assert causes.matching_finding(text, lambda: pytest.fail("it looked")).code == "package.shadowed"


@pytest.mark.slow
def test_error_802_on_an_h200_names_the_fabric_manager_and_a_slow_driver_the_doctor(machine, start_kernel):
    machine.nvidia(1, names=["NVIDIA H200"]).torch(cuda="12.4").fail("nvidia", "hang")
    kernel = start_kernel()
    note = note_under(kernel, "raise RuntimeError('No CUDA GPUs are available')")
    assert note.startswith("accel_widget: The NVIDIA driver has not answered yet")
    assert note.splitlines().count("%accel doctor") == 1
    assert "type 'mps', but this machine has none" in note_under(
        kernel, "raise RuntimeError('PyTorch is not linked with support for mps devices')"
    )
    failure = "raise RuntimeError('error from cudaGetDeviceCount(). Error 802: system not yet initialized')"
    assert "need the fabric manager" in note_under(kernel, failure)


@pytest.mark.slow
def test_free_gaudis_that_cannot_be_acquired_name_the_module(machine, start_kernel):
    machine.gaudi(8)
    kernel = start_kernel()
    kernel.snapshot()
    note = note_under(kernel, ACQUIRE)
    assert "No card is taken: all 8 that this kernel sees are free" in note
    assert note.endswith("\n%accel doctor")
    machine.write("/sys/module/habanalabs/version")
    note = note_under(kernel, ACQUIRE)
    for part in ("habanalabs_ib is not loaded", "No card is taken", "\nsudo modprobe -a ib_uverbs"):
        assert part in note
    machine.start("/dev/accel/accel0")
    kernel.snapshot()
    note = note_under(kernel, ACQUIRE)
    assert "habanalabs_ib" in note, "seven were free, so the one that is taken is not the cause"
    assert "No card is taken" not in note


@pytest.mark.slow
def test_a_gaudi_image_on_an_old_driver_names_both_versions_before_hl_smi_answers(machine, start_kernel):
    machine.gaudi(1, tool="hl-smi").tool("hl-smi", "import time; time.sleep(4)")
    machine.write("/sys/class/accel/accel0/device/driver_ver", "1.4.0-d8f95f4\n")
    files = {"habana_frameworks/torch/required_version.txt": "2.0.1"}
    machine.torch("2.0.1").package("habana-torch-plugin", "1.10.0.494", files=files)
    assert "is made for driver 1.10, but the driver is 1.4." in note_under(start_kernel(), ACQUIRE)


@pytest.mark.slow
def test_vllms_want_of_memory_names_the_holder_even_from_its_child(machine, start_kernel):
    machine.nvidia(2, names=["NVIDIA A100-SXM4-80GB"] * 2)
    other = machine.start(notebook="/home/ada/train.ipynb")
    machine.set("nvidia:0", used=12 * GIB, compute=f"{other}:{12 * GIB - MIB}")
    kernel = start_kernel()
    kernel.run(ENGINE)
    kernel.snapshot()
    for code, start in ((f"raise ValueError({NOT_FREE!r})", "Out"), ("LLM('m')", "Probably out")):
        note = note_under(kernel, code)
        assert note.startswith(f"accel_widget: {start} of memory on nvidia:0 (cuda:0)")
        for part in ("train.ipynb", "71.7 GiB free", "gpu_memory_utilization=0.83", "%accel pin nvidia:1"):
            assert part in note
    note = note_under(kernel, "LLM('m', gpu_memory_utilization=0.5)")
    assert note.startswith("accel_widget: vLLM's engine failed in a child process")
    note = note_under(kernel, "raise ValueError('No available memory for the cache blocks. Try more.')")
    assert "train.ipynb" in note
    assert "max_model_len" in note


def test_vllms_later_wording_names_the_device():
    demand = vllm.demand_of(SimpleNamespace(__traceback__=None), NOT_FREE.replace("(67", "cuda:3 (67"))
    assert (demand.share, list(demand.ordinals)) == (0.9, [3])


@pytest.mark.slow
def test_a_pinned_gpu_that_hangs_after_the_start_is_not_answered_with_a_new_pin(machine, start_kernel):
    machine.nvidia(2)
    kernel = start_kernel()
    kernel.run(f"%accel pin 1\n{START_CUDA}\n%config Accel.timeout = 1")
    kernel.snapshot()
    machine.fail("nvidia:1", "hang")
    assert {f["code"] for f in kernel.snapshot()["findings"]} == {"nvidia.timeout", "nvidia.runtime-started"}
