import re
import subprocess
import sys
import weakref

import psutil
import pytest

from accel_widget.memory.release import release

from rig import GIB, MIB
from rig.frameworks import (
    IMPORT_TORCH,
    THIS_KERNEL,
    cuda,
    cuda_torch,
    hpu,
    jax,
    listed,
    needs_numpy,
    needs_torch,
    seen_as,
    steps,
)

FAIL = """
def step():
    activations = mib(64)
    watched.append(weakref.ref(activations))
    raise RuntimeError("no good")
watched = []
step()
"""
ALIVE = "[reference() is not None for reference in watched]"


def garbage(on_collection):
    """Leaves a cycle whose collection frees some of a stand-in's memory."""

    class Cycle:
        pass

    cycle = Cycle()
    cycle.itself = cycle
    weakref.finalize(cycle, on_collection)
    return cycle


def test_the_reply_gives_what_each_device_got_back(imported):
    imported(cuda({0: [GIB, 3 * GIB], 1: [0, 512 * MIB]}))
    released = release(None, [seen_as("nvidia:3", "cuda:0")], outputs=False)
    assert str(released).startswith("Regained 2.0 GiB on nvidia:3, 512 MiB on cuda:1")
    assert released.regained >= 2560 * MIB
    assert "Only a restart releases the runtime's own memory on nvidia:3." in str(released)


def test_a_cache_that_cannot_be_emptied_is_not_counted(imported):
    def broken():
        raise RuntimeError("CUDA error: device-side assert triggered\nFor debugging consider")

    imported(cuda({0: [GIB, 3 * GIB]}))["torch.cuda"].empty_cache = broken
    reply = str(release(None, [seen_as("nvidia:0", "cuda:0")], outputs=False))
    assert "GiB on nvidia:0" not in reply
    assert "could not be emptied (CUDA error: device-side assert triggered). Restart the kernel" in reply


def test_gaudi_memory_returns_only_to_the_pool_and_the_card_only_with_a_restart(imported):
    stats = {"InUse": 5 * GIB, "Limit": 90 * GIB}
    imported(hpu(stats))
    sys.last_value = RuntimeError(garbage(lambda: stats.update(InUse=GIB)))
    card = seen_as("gaudi:2", "hpu", exclusive=True, holders=(THIS_KERNEL,))
    reply = str(release(None, [card], outputs=False))
    assert reply.startswith("Regained 4.0 GiB inside torch's pool on gaudi:2")
    assert "This kernel keeps gaudi:2 from other processes until it restarts." in reply


def test_a_jax_pool_is_said_to_stay(imported):
    imported(jax("cuda", {0: {"bytes_in_use": GIB, "pool_bytes": 60 * GIB, "bytes_limit": 60 * GIB}}))
    reply = str(release(None, [seen_as("nvidia:0", "cuda:0")], outputs=False))
    assert "JAX keeps its pool of 60.0 GiB on nvidia:0 until the kernel restarts." in reply


def test_it_works_without_ipython_and_counts_other_host_memory_by_resident_size(machine):
    code = """
import sys, accel_widget
print(accel_widget.release_memory(outputs=True))
sys.last_value = MemoryError(b"x" * 100 * 2**20)
print(round(accel_widget.release_memory() / (10 * 2**20)), hasattr(sys, "last_value"))
"""
    assert machine.python("-c", code).split() == ["0", "10", "False"]


@pytest.mark.slow
@needs_torch
def test_a_failed_call_and_cached_results_are_freed_and_variables_never(machine, start_kernel):
    machine.real_torch()
    kernel = start_kernel(load=False)
    kernel.run(IMPORT_TORCH + "model = mib(80); alias = [model]")
    assert kernel.attempt(FAIL).status == "error"
    kernel.run("%load_ext accel_widget\nimport gc; gc.collect();")
    assert kernel.value(ALIVE) == [True]

    reply = kernel.run("%accel free").text
    assert kernel.value(ALIVE) == [False]
    assert reply.startswith("Regained 64 MiB of host memory.\nDropped the last traceback, so %debug has")
    assert steps(reply) == {"del model, alias": 80}
    assert kernel.value("accel_widget.release_memory()") == 0
    assert "No traceback" in kernel.run("%tb").text

    kernel.run("def result():\n    watched.append(weakref.ref(value := mib(16)))\n    return value")
    for _ in range(4):
        kernel.run("result()")
    reply = kernel.run("%accel free").text
    assert "64 MiB of host memory from the cached results:\n    %accel free --outputs\n" in reply
    assert "%debug" not in reply
    assert kernel.value(ALIVE) == [False, *[True] * 4]
    assert kernel.value("accel_widget.release_memory(outputs=True)") == 64 * MIB
    assert kernel.value(ALIVE) == [False] * 5
    kernel.run("41 + 1")
    assert kernel.value("(_, list(Out.values()), len(model), len(alias))") == (42, [42], 80 * MIB, 1)

    kernel.run("last = max(Out); globals()[f'_{last}'] = 'mine'; _ = mib(2)")
    kernel.run("%accel free --outputs")
    assert kernel.value("(globals()[f'_{last}'], len(_))") == ("mine", 2 * MIB)


@pytest.mark.slow
@needs_torch
def test_it_works_straight_after_the_failure_outside_any_cell_and_after_debug(machine, start_kernel):
    machine.real_torch()
    kernel = start_kernel()
    kernel.run(IMPORT_TORCH)
    kernel.attempt(FAIL)
    # A silent request, like a click, runs before any other cell has replaced the last result.
    kernel.finish(kernel.client.execute("__import__('accel_widget').release_memory()", silent=True))
    assert kernel.value(ALIVE) == [False]

    kernel.attempt(FAIL)
    request = kernel.begin("%debug")
    for answer in ("p len(activations)", "q"):
        kernel.client.get_stdin_msg(timeout=60)
        kernel.client.input(answer)
    assert str(64 * MIB) in kernel.finish(request).text
    kernel.run("%accel free")
    assert kernel.value(ALIVE) == [False]


@pytest.mark.slow
def test_device_memory_comes_back_and_the_del_line_frees_the_rest(machine, start_kernel):
    cuda_torch(machine.nvidia(2))
    kernel = start_kernel()
    kernel.run("%accel pin 1\nimport torch\nweights = torch.empty(3 * 2**30); trainer = {'model': weights}")
    kernel.run("weights")
    kernel.attempt("def step():\n    batch = torch.empty(2**31)\n    1 / 0\nstep()")
    lines = kernel.run("%accel free").text.splitlines()
    assert lines[0] == "Regained 2.0 GiB on nvidia:1."
    advice = [line.strip() for line in lines if line.startswith("    ")]
    assert advice == ["del weights, trainer", "%accel free --outputs", "%accel free"]
    assert kernel.run("\n".join(advice)).text.startswith("Regained 3.0 GiB on nvidia:1.")


# Each is too small for a mapping of its own, and `pegs` keep the heap from shrinking by itself.
SMALL_TENSORS = """
pegs = []
def step():
    parts = []
    for number in range(9600):
        parts.append(torch.ones(32 * 1024, dtype=torch.uint8))
        if number % 400 == 399:
            pegs.append(bytes(40_000))
    1 / 0
step()
"""


def free_small_tensors(kernel):
    """The reply, and how many MiB the kernel's resident size fell by."""
    kernel.run(IMPORT_TORCH + "%accel free")
    kernel.attempt(SMALL_TENSORS)
    before = psutil.Process(kernel.pid).memory_info().rss
    reply = kernel.run("%accel free").text
    return reply, (before - psutil.Process(kernel.pid).memory_info().rss) / MIB


@pytest.mark.slow
@needs_torch
def test_many_small_tensors_really_go_back_to_the_system(machine, start_kernel):
    machine.real_torch()
    reply, fall = free_small_tensors(start_kernel())
    assert fall > 290
    assert int(re.match(r"Regained (\d+) MiB of host memory.\nDropped", reply)[1]) == pytest.approx(
        fall, abs=16
    )


@pytest.mark.slow
@needs_torch
def test_what_the_allocator_keeps_is_not_called_regained(machine, start_kernel):
    library = machine.real_torch().root / "no_trim.so"
    source = "int malloc_trim(unsigned long pad) { return 0; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    kernel = start_kernel(LD_PRELOAD=str(library))
    reply, fall = free_small_tensors(kernel)
    regained = re.match(r"Regained (\d+) MiB", reply)
    kept = int(re.search(r"Freed (\d+) MiB of host arrays for this kernel's own reuse", reply)[1])
    assert fall < 100
    # The resident size can grow by a few MiB meanwhile, and then nothing is regained.
    assert (int(regained[1]) if regained else 0) == pytest.approx(max(fall, 0), abs=4)
    assert kept == pytest.approx(300 - fall, abs=8)
    kernel.attempt(SMALL_TENSORS)
    assert kernel.value("accel_widget.release_memory()") < 100 * MIB


# Python's own next collection would release an earlier failure, at a time that no test can foresee.
FAILING_STEP = """
import gc, weakref, numpy as np
gc.disable()
watched = []
def step(*given):
    activations = np.ones(64 * 2**20, np.uint8)
    watched.append(weakref.ref(activations))
    raise MemoryError
def wrapped():
    try:
        step()
    except MemoryError as error:
        raise RuntimeError("no good") from error
"""


def failures(kernel, field="size"):
    return {name: row[field] // MIB for name, row in listed(kernel).items() if row["origin"] == "traceback"}


@pytest.mark.slow
@needs_numpy
def test_every_earlier_failure_is_listed_and_stays_until_it_is_freed(machine, start_kernel):
    kernel = start_kernel(load=False)
    kernel.run(FAILING_STEP)
    kernel.attempt("step()")
    kernel.run("%load_ext accel_widget")
    (note,) = kernel.attempt("step()").displays
    assert "To release the 128 MiB that" in note["text/plain"]
    assert failures(kernel) == {"The last traceback": 64, "Earlier failures": 64}

    for cell in (
        "wrapped()",
        "import asyncio\nawait asyncio.sleep(0)\nstep()",
        "%%capture\nstep()",
        "%%accel\nstep()",
        "1 / 0",
        "1 1",
    ):
        kernel.attempt(cell)
    assert failures(kernel) == {"Earlier failures": 384}
    shown = kernel.run("%accel vars").displays[0]["text/plain"]
    assert shown.endswith("To release what the failed calls hold:\n    %accel free")
    assert kernel.value(ALIVE) == [True] * 6
    assert kernel.run("%accel free").text.startswith("Regained 384 MiB of host memory.")
    assert failures(kernel) == {}


@pytest.mark.slow
@needs_numpy
def test_failures_gain_what_they_share_with_each_other_but_not_with_a_variable(machine, start_kernel):
    kernel = start_kernel()
    kernel.run(FAILING_STEP + "batch, model = np.ones(2**20), np.ones(2**21)")
    kernel.attempt("step(batch, model)")
    kernel.attempt("step(batch, model)")
    kernel.run("del batch")
    assert sum(failures(kernel, "gain").values()) == 136

    kernel.run("import sys; del model; kept = sys.last_value")
    reply = kernel.run("%accel free").text
    assert reply.startswith("Regained 64 MiB of host memory.")
    assert steps(reply) == {"del kept": 88}
    kernel.run("del kept")
    assert failures(kernel) == {"Earlier failures": 88}


@pytest.mark.slow
def test_the_kernels_own_threads_do_not_keep_the_workspaces_even_at_a_click(machine, start_kernel):
    cuda_torch(machine.nvidia(1))
    kernel = start_kernel()
    kernel.run("import torch; x = torch.empty(2**30); cleared = []")
    kernel.run("torch._C._cuda_clearCublasWorkspaces = lambda: cleared.append(True)")
    kernel.click(kernel.run("%accel").widget, "free")
    kernel.run("%accel free")
    assert kernel.value("cleared") == [True, True]


READER_INSIDE_TORCH = """
import threading, torch
from accel_widget.frameworks.torch_allocator import release_workspaces
x = torch.empty(2**30)
cleared, should_pause, is_inside, may_leave = [], False, threading.Event(), threading.Event()
torch._C._cuda_clearCublasWorkspaces = lambda: cleared.append(True)
def pause_in_torch(frame, event, argument):
    if should_pause and frame.f_globals.get("__name__", "").startswith("torch"):
        is_inside.set()
        may_leave.wait(30)
threading.setprofile(pause_in_torch)
"""


@pytest.mark.slow
def test_our_own_thread_does_not_keep_the_workspaces_while_it_reads_torchs_counters(machine, start_kernel):
    cuda_torch(machine.nvidia(1)).set("cuda", holds=1)
    kernel = start_kernel(load=False)
    kernel.run(READER_INSIDE_TORCH)
    kernel.run("%load_ext accel_widget\n%config Accel.interval = 0.2")
    kernel.run("%accel info")
    kernel.run("should_pause = True; assert is_inside.wait(30); why = release_workspaces(); may_leave.set()")
    assert kernel.value("(why, cleared)") == (None, [True])
