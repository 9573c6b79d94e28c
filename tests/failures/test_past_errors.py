"""The doctor gives no all-clear after a device's error, until that error is over."""

import json
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from accel_widget.doctor.report import markdown
from accel_widget.failures import kernel_findings
from accel_widget.failures.past_cells import Cell, Failure, PastCells
from accel_widget.model import Memory, Snapshot
from accel_widget.text.outside import outside

from rig import GIB, MIB, installs
from rig.frameworks import cuda_torch
from rig.kernel import START_CUDA

ASSERT = "raise RuntimeError('CUDA error: device-side assert triggered')"
SETUP = """
import gc, weakref, torch
is_broken = True
class Batch: pass
def step(password):
    global seen
    batch = Batch()
    seen = weakref.ref(batch)
    if is_broken:
        raise RuntimeError(f"CUDA error: invalid configuration argument for {password}")
"""
# The stand-in torch then passes the doctor's own check.
FINDS_A_GPU = "\ncuda.is_available = lambda: True\n"
# The doctor's findings about this kernel's errors, without its imports in another process.
ASK = """
from accel_widget.failures import kernel_findings
from accel_widget.failures import past_cells
from accel_widget.session.kernel import session
def past():
    found = kernel_findings.findings(past_cells.past_cells(), session().refresh(wait_for_hung_driver=True))
    return {f.code: f"{f.message} {f.fix}" for f in found}
"""


def past(kernel):
    return kernel.value("past()")


def note_under(kernel, code):
    (shown,) = kernel.attempt(code).displays
    return shown["text/plain"]


@pytest.fixture
def kernel(machine, start_kernel):
    cuda_torch(machine.nvidia(2))
    with (machine.root / "site-packages/torch/__init__.py").open("a") as file:
        file.write(FINDS_A_GPU)
    kernel = start_kernel()
    kernel.run(ASK)
    kernel.run(SETUP)
    kernel.snapshot()
    return kernel


@pytest.mark.slow
def test_an_unexplained_error_is_in_every_form_until_its_code_has_run(kernel):
    assert kernel.run("%accel doctor").text.endswith("No problem found.\n")
    kernel.run("%config Accel.explain_errors = False\nkey = 'sword' + 'fish'")
    assert kernel.attempt("step(key)").displays == []
    kernel.attempt("1 / 0")
    kernel.run("x = torch.empty(8)")
    text, document, report = (kernel.run(f"%accel doctor {flag}").text for flag in ("", "--json", "--report"))
    assert text.endswith("Found 1 warning.\n")
    assert '] step(key): "RuntimeError: CUDA error:' in text
    for output in (text, document, report):
        assert "kernel.last-error" in output
        assert "swordfish" not in output
    assert re.search(r'was in cell \[\d+\] …\(…\): "RuntimeError: CUDA error', report)
    assert kernel.value("(gc.collect(), seen())[1]") is None
    kernel.run("%reload_ext accel_widget\nis_broken = False")
    assert kernel.value("[f.code for f in accel_widget.diagnose().findings]")[0] == "kernel.last-error"
    kernel.run("step(key)")
    assert past(kernel) == {}


@pytest.mark.slow
def test_an_explained_error_goes_with_its_cause_and_a_spoiled_context_never(machine, kernel):
    kernel.run("%env CUDA_VISIBLE_DEVICES=")
    kernel.attempt("raise RuntimeError('No CUDA GPUs are available')")
    assert "CUDA_VISIBLE_DEVICES" in past(kernel)["kernel.last-error"]
    kernel.run("%env CUDA_VISIBLE_DEVICES=0")
    assert past(kernel) == {}

    machine.set("nvidia:0", used=79 * GIB, compute=f"{machine.start()}:{79 * GIB - MIB}")
    kernel.snapshot()
    obscure = "raise RuntimeError('CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling cublasCreate')"
    assert "Probably out of memory on nvidia:0" in note_under(kernel, obscure)
    assert "probably ran out of device memory" in past(kernel)["kernel.last-error"]
    machine.set("nvidia:0", used=0, compute="")
    assert past(kernel) == {}
    assert "a lack of memory is unlikely" in note_under(kernel, obscure)

    kernel.attempt("torch.empty(2**40)")
    kernel.run("x = len([])")
    assert "ran out of device memory" in past(kernel)["kernel.last-error"]
    kernel.run("torch.empty(2**20)")
    assert past(kernel) == {}

    swallowed = "try: torch.empty(2**40)\nexcept RuntimeError: pass\n"
    engine = "raise RuntimeError('FIND was unable to find an engine to execute this computation')"
    assert "Probably out of memory" in note_under(kernel, swallowed + engine)
    assert "cuDNN has no method" in note_under(kernel, engine)

    kernel.run(f"def fit(): {ASSERT}")
    assert "label or an index out of range" in note_under(kernel, "fit()")
    assert kernel.attempt("1 / 0").displays == []
    for later in (ASSERT, obscure, "torch.empty(2**40)"):
        assert "] fit().\nRestart the kernel." in note_under(kernel, later)
    kernel.run("def fit(): pass")
    kernel.run("fit()")
    assert list(past(kernel)) == ["kernel.restart-needed"]
    text = kernel.run("%accel doctor").text
    assert '] fit(): "RuntimeError: CUDA error: device-side assert triggered"' in text
    assert "can use" not in text


@pytest.mark.slow
def test_an_error_from_before_the_extension_counts(machine, start_kernel):
    machine.nvidia(1)
    kernel = start_kernel(load=False)
    kernel.run(f"is_broken = True\n{START_CUDA}")
    code = "if is_broken: raise RuntimeError('cuDNN error: CUDNN_STATUS_NOT_SUPPORTED')"
    kernel.attempt(code)
    ask = "{f.code: f.message for f in accel_widget.diagnose().findings}"
    assert "in an earlier cell" in kernel.value(ask)["kernel.last-error"]
    kernel.run("%load_ext accel_widget\nis_broken = False")
    kernel.attempt("1 / 0")
    assert "CUDNN_STATUS_NOT_SUPPORTED" in kernel.value(ask)["kernel.last-error"]
    kernel.run(code)
    found = kernel.value(ask)
    assert "kernel.last-error" not in found
    assert found["fork.runtime-started"].endswith("CUDA started before accel_widget was loaded.")


@pytest.mark.slow
def test_imports_and_workers_are_named(machine, kernel, doctor):
    source = (
        "import os\nif not os.path.exists('mended'):\n"
        "    raise RuntimeError(f'These wheels quarrel over CUDA 11.7 and {os.environ[\"KEY\"]}')"
    )
    doctor.module("quarrel", "1.0", "quarrel", source=source)
    doctor.module("needy", "1.0", "needy", source="import acme_kit")
    doctor.module("eager", "1.0", "eager", source=START_CUDA)
    kernel.run("import importlib, os; importlib.invalidate_caches(); os.environ['KEY'] = 'swordfish'")
    kernel.attempt("import misspelt")
    assert past(kernel) == {}
    kernel.attempt("import quarrel")
    words = '"RuntimeError: These wheels quarrel over CUDA 11.7'
    assert words in past(kernel)["kernel.import-failed"]
    report = kernel.run("%accel doctor --report").text
    assert (words in report, "swordfish" in report) == (True, False)
    (machine.notebooks / "mended").touch()
    kernel.run("import quarrel")
    assert past(kernel) == {}

    kernel.attempt("import needy")
    assert "No module named 'acme_kit'\". Install the module" in past(kernel)["kernel.import-failed"]
    (machine.notebooks / "acme_kit.py").touch()
    kernel.run("importlib.invalidate_caches(); import needy")

    kernel.run("import eager")
    kernel.run("pass")
    launch = "raise RuntimeError('CUDA has been initialized before the `notebook_launcher` could create')"
    note = note_under(kernel, launch)
    assert "CUDA started in cell [" in note
    assert "] import eager.\nAn import alone can start it." in note

    kernel.run(f"import multiprocessing\ndef fit(_): {ASSERT}")
    note = note_under(kernel, "with multiprocessing.get_context('fork').Pool(1) as pool: pool.map(fit, [0])")
    assert "came from a worker of a process pool" in note
    assert list(past(kernel)) == ["kernel.last-error"]

    kernel.run("def load(workers): assert not workers, 'unable to write to file </torch_1_2>'")
    assert "Out of shared memory" in note_under(kernel, "load(2)")
    assert "`num_workers`" in past(kernel)["kernel.last-error"]
    kernel.run("load(0)")
    assert past(kernel) == {}

    for text, advice in {
        "Your setup doesn't support bf16/gpu.": "`fp16=True`",
        "Ran out of memory in memory space vmem.": "smaller blocks",
        "Compile-time major/minor PyTorch version": "%accel doctor",
    }.items():
        note = note_under(kernel, f"raise ValueError({text!r})")
        assert (advice in note, "nvidia:" in note) == (True, False)
    assert "TORCHDYNAMO_DISABLE" in note_under(kernel, "raise RuntimeError('GPUTooOldForTriton: Found P100')")


@pytest.mark.parametrize(
    ("said", "quote"),
    [
        (
            "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 79.65 GiB. See",
            "CUDA out of memory. Tried to allocate 2.00 GiB",
        ),
        (
            "ftp://ada:hunter2@zeus.lab /home/ada/x hf_QuuxQuux. CUDA error: out of memory. Call ada",
            "…. CUDA error: out of memory",
        ),
    ],
)
def test_a_finding_quotes_the_sentences_that_tell_and_nothing_private(said, quote):
    past = PastCells()
    past.are_watched = True
    cell = Cell(f"cell [3] {outside('fit_salaries()')}", "fit_salaries()")
    past.last_error = Failure(cell, f"RuntimeError: {said}")
    nothing = Snapshot("zeus", 0.0, False, Memory(), (), ())
    machine = SimpleNamespace(snapshot=nothing, probes=SimpleNamespace(late=()))
    (finding,) = kernel_findings.findings(past, machine)
    rest = f'"RuntimeError: {quote}". It ran out of device memory.'
    assert finding.message.startswith(f"The last device error was in cell [3] fit_salaries(): {rest}")
    report = markdown(replace(nothing, findings=(finding,)), (), {})
    assert f"The last device error was in cell [3] …(): {rest}" in report


CUDNN = "_C._cudnn = types.SimpleNamespace(getCompileVersion=lambda: (9, 10), getRuntimeVersion=lambda: {})"


@pytest.mark.parametrize(
    ("loaded", "capability", "is_fault"),
    [((9, 11), "7.0", True), ((9, 10), "7.0", False), ((9, 11), "7.5", False)],
)
def test_a_new_cudnn_is_a_fault_on_an_old_gpu(machine, doctor, loaded, capability, is_fault):
    machine.nvidia(1).set("nvidia:0", capability=capability)
    doctor.torch(cuda="12.6", code="sm_70 sm_75", then=CUDNN.format(loaded))
    found = json.dumps(doctor.findings())
    assert ("SM < 7.5" in found and "CUDA 12.6" in found) if is_fault else found == "{}"


def test_wheels_for_two_cudas_are_no_fault_while_everything_works(machine, doctor):
    from accel_widget.frameworks import cuda_libraries

    installs.cudnn_wheel(machine.nvidia(1))
    installs.cudnn_wheel(machine, 13, "char large[99999] = {1};")
    doctor.torch(cuda="12.6")
    assert doctor.findings() == {}
    ask = f"import {cuda_libraries.__name__} as c, sys\n"
    ask += "print(len(list(c.suspects('torch', 12, {}, sys.argv[1]))))"
    counts = [
        machine.python("-c", ask, said).strip() for said in ("libcublas.so.12: cannot open", "cuDNN error")
    ]
    assert counts == ["0", "1"]
