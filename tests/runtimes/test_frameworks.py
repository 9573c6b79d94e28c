"""The doctor and the notes on the real TensorFlow, JAX, CuPy and ONNX Runtime, with no network."""

import json
import os
import shutil
import subprocess

import pytest

from rig import CHECKOUT, makers

pytestmark = pytest.mark.runtimes

IN_A_KERNEL = """
import json, sys, accel_widget
from accel_widget.doctor import errors
from accel_widget.failures import causes
from accel_widget.frameworks import all_checks, all_frameworks, tensorflow
from accel_widget.memory import pools
from accel_widget.session.kernel import session
def fails(call):
    try:
        call()
    except Exception as error:
        return errors.text_of(error)
def cause(call):
    finding = causes.matching_finding(fails(call), lambda: machine)
    return finding and [finding.code, finding.message]
machine, said = session().refresh(wait_for_hung_driver=True), {}

import cupy, jax, tensorflow as tf
said["started by an import"] = [all_checks()[name].has_fallen_back() for name in ("jax", "tensorflow")]
said["pools"] = [all_frameworks()[name].allocator("CUDA") for name in ("cupy", "jax", "tensorflow")]
said["context"] = bool(tensorflow._context() and tensorflow._context()._initialized)
said["jax"] = cause(lambda: jax.devices("cuda"))
said["look"] = all_checks()["tensorflow"].find_device(tf, type("Hardware", (), {"platform": "CUDA"}))
said["context after the look"] = tensorflow._context()._initialized
tf.config.set_soft_device_placement(False)
def on_a_gpu():
    with tf.device("/GPU:0"):
        tf.ones(2) + 1
said["tensorflow"] = cause(on_a_gpu)
said["limits"] = tensorflow._limits(tensorflow._context())
said["fallen back"] = [all_checks()[name].has_fallen_back() for name in ("jax", "tensorflow")]
too_large = (
    lambda: jax.numpy.ones(10**15).block_until_ready(),
    lambda: tf.ones([10**15]),
    tf.function(lambda: tf.random.uniform([10**8, 10**7]), jit_compile=True),
)
said["out of"] = [errors.failed_allocation(fails(call)).kind for call in too_large]
full = cupy.cuda.memory.OutOfMemoryError(10**9, 5, 0)
said["request"] = errors.failed_allocation(errors.text_of(full)).request
print(json.dumps(said))
"""


@pytest.fixture
def run(machine):
    folder, unshare = makers.installed("frameworks"), shutil.which("unshare")
    assert unshare, "Without unshare, JAX and TensorFlow could reach a cloud's metadata service."

    def run(*arguments, gpu_builds=False):
        offline = [unshare, "-n", *(["--map-root-user"] if os.getuid() else [])]
        paths = [CHECKOUT / "src", *([folder / "gpu"] if gpu_builds else [])]
        result = subprocess.run(
            [*offline, folder / "bin/python", *arguments],
            env={**machine.env, "PYTHONPATH": ":".join(map(str, paths))},
            cwd=machine.notebooks,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    return run


def diagnosis(run, **options):
    document = run("-m", "accel_widget", "doctor", "--json", **options)
    return document["findings"], {use["name"]: use["state"] for use in document["frameworks"]}


def test_the_cpu_builds_import_when_cut_off_and_are_healthy_without_an_accelerator(run):
    assert diagnosis(run) == (
        [],
        {"JAX": "cpu", "CuPy": "faulty", "TensorFlow": "cpu", "ONNX Runtime": "cpu"},
    )


def test_beside_a_gpu_each_gives_its_own_reason(machine, run):
    machine.nvidia(1).write("/dev/nvidia-uvm")
    findings, states = diagnosis(run, gpu_builds=True)
    assert states == {"JAX": "cpu", "CuPy": "faulty", "TensorFlow": "cpu", "ONNX Runtime": "cpu"}
    text = "\n".join(f"{finding['code']} {finding['message']}" for finding in findings)
    assert "tensorflow.cpu-build tensorflow-cpu 2.22.0 is not built" in text
    assert "its plugin fails with RuntimeError: Unable to load " in text
    assert "CuPy fails when it looks for the NVIDIA GPUs that the driver lists: CUDARuntimeError" in text
    assert "onnxruntime.driver-too-old onnxruntime-gpu 1.32.0 is built for CUDA 13" in text


def test_their_errors_get_a_cause_and_reading_their_pools_starts_nothing(machine, run):
    machine.nvidia(1)
    said = run("-c", IN_A_KERNEL, gpu_builds=True)
    code, message = said.pop("jax")
    assert (code, "Error loading CUDA libraries" in message) == ("jax.plugin-fails", True)
    assert said.pop("tensorflow")[0] == "tensorflow.cpu-build"
    assert said == {
        "started by an import": [False, False],
        "pools": [None] * 3,
        "context": False,
        "look": False,
        "context after the look": False,
        "limits": {},
        "fallen back": [True, True],
        "out of": ["cpu"] * 3,
        "request": 10**9,
    }
