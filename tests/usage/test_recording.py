"""The record of cells, in a real kernel with no widget."""

import itertools
import time

import pytest

from rig import GIB, MIB, until
from rig.frameworks import cuda_torch
from rig.usage import CONTEXT, row_of, rows, samples

pytestmark = pytest.mark.slow
# A call into C that keeps Python's lock.
HOLD_THE_LOCK = "import ctypes; ctypes.PyDLL(None).sleep({})"
# The same, from when it has made the file "begun" until there is a file "go".
HOLD_UNTIL_GO = (
    "import ctypes; ctypes.PyDLL(None).system(b': > begun; until [ -e go ]; do /bin/sleep 0.05; done')"
)


def hold(machine, kernel, own, others=0, **values):
    holders = [f"{kernel.pid}:{own * GIB}"] * bool(own) + [f"1:{others * GIB}"] * bool(others)
    machine.set("nvidia:0", used=(own + others) * GIB, compute=" ".join(holders), **values)


def test_a_peak_within_a_call_that_holds_the_lock_is_this_notebooks_and_leaves_no_hole(machine, start_kernel):
    machine.nvidia(8)
    kernel = start_kernel()
    kernel.run("%config Accel.interval = 0.05\n%accel info")
    hold(machine, kernel, 10, others=6, load=80, power=400_000)
    kernel.run("%accel info")
    until(lambda: any(sample["used"] == 16 * GIB for sample in samples(kernel)))
    cell = kernel.begin(HOLD_UNTIL_GO)
    until((machine.notebooks / "begun").exists)
    # After the first wait, the probe has sent all that it may without an answer.
    for seconds, own in ((3, 68), (1, 25)):
        time.sleep(seconds)
        hold(machine, kernel, own, others=6)
    time.sleep(1)
    (machine.notebooks / "go").touch()
    kernel.finish(cell)
    row = row_of(kernel, "import ctypes")
    assert (row["peak"], row["peak_exact"], row["kept"]) == (68 * GIB, False, 15 * GIB)
    assert (row["utilization"], row["whole_device"], row["peak_tensors"]) == (80, True, None)
    assert row["energy"] == pytest.approx(400 * row["seconds"], rel=0.01)
    within = [sample for sample in samples(kernel) if sample["cell"] == row["cell"]]
    assert max(later["time"] - earlier["time"] for earlier, later in itertools.pairwise(within)) < 1
    assert max(sample["used"] for sample in within) == 74 * GIB
    assert 4.5 < within[-1]["time"] - within[0]["time"] < row["seconds"]
    assert {found["device"] for found in kernel.value("accel_widget.history().cells")} == {"nvidia:0", "cpu"}


@pytest.mark.parametrize("pause", [0, 1], ids=["straight after loading", "after the pause"])
def test_a_call_that_holds_the_lock_from_the_first_moment_is_sampled(machine, start_kernel, pause):
    machine.nvidia(1)
    kernel = start_kernel("--Accel.interval=0.2", "--Accel.pause_after=0.3", load=False)
    hold(machine, kernel, 10, load=80)
    kernel.begin("%load_ext accel_widget")
    if pause:
        kernel.run("pass")
        assert until(lambda: not kernel.probes)
    kernel.run(HOLD_THE_LOCK.format(3))
    assert row_of(kernel, "import ctypes")["utilization"] == 80


def test_counters_give_a_peak_that_no_sample_saw_and_nothing_is_reset(torch_kernel):
    kernel, spike = torch_kernel, "x = gib(40); del x; torch.cuda.empty_cache()"
    kernel.run("model = gib(16)")
    # A sample that fell into the second spike would prove its peak.
    for code in (spike, "%config Accel.interval = 60", spike):
        time.sleep(0.4)
        kernel.run(code)
    time.sleep(0.4)
    model, first, _, again = (
        (row["peak"], row["peak_exact"], row["peak_tensors"], row["kept"]) for row in rows(kernel)
    )
    assert model == (16 * GIB + CONTEXT, True, 16 * GIB, 16 * GIB + CONTEXT)
    assert first == (56 * GIB + CONTEXT, True, 56 * GIB, 0)
    assert again == (56 * GIB + CONTEXT, False, 56 * GIB, 0)  # The counter did not move, so it is a bound.
    assert kernel.value("torch.cuda.max_memory_allocated(0)") == 56 * GIB


def test_run_all_books_each_cell_its_own_memory(torch_kernel):
    cells = [torch_kernel.begin(code) for code in ("a = gib(1)", "b = gib(2)", "c = 0", "d = gib(4, 1)")]
    torch_kernel.finish(cells[-1])
    found = rows(torch_kernel)[:4]
    assert [row["kept"] // GIB for row in found] == [1, 2, 0, 0]
    assert [row["peak_tensors"] // GIB for row in found] == [1, 3, 3, 3]
    assert [row["cell"] - found[0]["cell"] for row in found] == [0, 1, 2, 3]
    assert row_of(torch_kernel, "d =", "nvidia:1")["kept"] // GIB == 4


def test_a_childs_memory_counts_and_the_peak_is_then_a_lower_bound(torch_kernel):
    torch_kernel.run("import sys; model = gib(2)")
    time.sleep(0.4)
    torch_kernel.run('!{sys.executable} -c "import time, torch; x = torch.empty(2**33); time.sleep(1)"')
    time.sleep(0.4)
    row = row_of(torch_kernel, "!")
    assert (row["peak"], row["peak_exact"], row["kept"]) == (10 * GIB + 2 * CONTEXT, False, 0)
    assert not row["whole_device"]


@pytest.mark.parametrize("pids", ["host", "none", "zero"])
def test_in_a_container_the_peak_and_the_samples_are_this_notebooks(machine, start_kernel, pids):
    cuda_torch(machine.nvidia(1)).set("cuda", holds=1, pids=pids)
    machine.contain()
    kernel = start_kernel()
    kernel.run("%accel info")
    kernel.run("import time, torch; x = torch.empty(30 * 2**30); time.sleep(2.1); del x")
    row = row_of(kernel, "import time")
    assert (row["peak"], row["peak_exact"]) == (30 * GIB + CONTEXT, True)
    assert samples(kernel)[-2]["own"] == 30 * GIB + CONTEXT
    # A reading in the instant of an allocation cannot rule strangers out, so this needs a steady cell.
    kernel.run("time.sleep(2.1)")
    assert not row_of(kernel, "time.sleep")["whole_device"]


def test_a_machine_without_an_accelerator_records_the_host_and_then_falls_silent(start_kernel):
    kernel = start_kernel()
    kernel.run(f"x = b'1' * {400 * MIB}; del x; y = b'1' * {100 * MIB}")
    kernel.run(HOLD_THE_LOCK.format(3))
    spike, long = row_of(kernel, "x =", "cpu"), row_of(kernel, "import ctypes", "cpu")
    assert spike["kept"] == pytest.approx(100 * MIB, abs=8 * MIB)
    assert spike["peak"] - long["peak"] == pytest.approx(300 * MIB, abs=16 * MIB)
    assert (spike["peak_exact"], spike["peak_tensors"], long["energy"]) == (True, None, None)
    assert 0 <= long["utilization"] <= 100
    assert sum(sample["cell"] == long["cell"] for sample in samples(kernel, "cpu")) >= 8
    kernel.run("%config Accel.pause_after = 0.5")
    assert until(lambda: not kernel.probes)
    assert kernel.listen(1) == []


def test_forked_workers_count_what_they_do_not_share(start_kernel):
    kernel = start_kernel()
    kernel.run(f"import os, time; shared = b'1' * {300 * MIB}")
    kernel.run(
        f"for _ in range(2):\n if not os.fork(): own = b'2' * {100 * MIB}; time.sleep(3); os._exit(0)\n"
        "os.wait(); os.wait()"
    )
    before, during = (row_of(kernel, source, "cpu") for source in ("import os", "for _"))
    assert before["cell"] == during["cell"] - 1
    assert during["peak"] - before["peak"] == pytest.approx(200 * MIB, abs=40 * MIB)
    assert not during["peak_exact"]
    kernel.run(
        "import subprocess; end = time.time() + 2\nwhile time.time() < end: subprocess.run(['/bin/true'])"
    )
    assert row_of(kernel, "import subprocess", "cpu")["peak"] < during["peak"] + 40 * MIB


def test_a_hung_device_costs_only_its_own_samples(machine, torch_kernel):
    torch_kernel.run("%config Accel.timeout = 1\nx = gib(3)")
    machine.fail("nvidia:1", "hang")
    torch_kernel.run("time.sleep(4)")
    row = row_of(torch_kernel, "time.sleep")
    assert (row["peak"], row["utilization"]) == (3 * GIB + CONTEXT, 0)
    assert not [sample for sample in samples(torch_kernel, "nvidia:1") if sample["time"] > row["started"] + 1]


def test_turned_off_nothing_is_recorded_and_no_driver_is_read(machine, start_kernel):
    cuda_torch(machine.nvidia(1)).set("nvidia", starts=machine.root / "starts")
    kernel = start_kernel("--Accel.record=False")
    kernel.run("import time; time.sleep(0.6)")
    assert kernel.value("accel_widget.history().to_dict()") == {"schema": 1, "cells": [], "samples": []}
    assert not (machine.root / "starts").exists()
    kernel.run("%config Accel.record = True")
    kernel.run("time.sleep(0.6)")
    assert row_of(kernel, "time.sleep", "cpu")["seconds"] >= 0.6


def test_the_out_of_memory_note_names_the_cells_whose_memory_is_still_held(torch_kernel):
    for code in (
        "model = gib(30)",
        "data = gib(20)",
        "spare = gib(9)",
        "del spare",
        "batch = gib(5)\ngib(70)",
    ):
        cell = torch_kernel.attempt(code)
    assert (
        "Cells that took it: [3] model = gib(30) +30.0 GiB; [4] data = gib(20) +20.0 GiB; "
        "[7] gib(70) +5.0 GiB"
    ) in cell.displays[0]["text/plain"]


def test_each_row_says_how_its_cell_ended_and_our_own_commands_have_none(torch_kernel):
    for code in ("x = gib(1)", "1 / 0", "gib(100)", "raise KeyboardInterrupt", "%accel free\n%accel info"):
        torch_kernel.attempt(code)
    assert [row["status"] for row in rows(torch_kernel)] == ["ok", "error", "out-of-memory", "interrupted"]
    assert "Out of memory" in torch_kernel.run("%accel history").displays[0]["text/plain"]


@pytest.mark.parametrize("pids", ["host", "none"])
def test_a_gpu_that_a_stranger_fills_gets_no_row_and_no_chart(machine, start_kernel, pids):
    cuda_torch(machine.nvidia(2)).set("cuda", holds=1, pids=pids)
    machine.contain()
    machine.set("nvidia:0", used=70 * GIB, load=99)
    kernel = start_kernel()
    kernel.run("import accel_widget, time, torch")
    kernel.run("with accel_widget.measure() as usage: x = torch.empty(2**33, 'cuda:1'); time.sleep(2.1)")
    assert kernel.value("[row['device'] for row in usage.devices]") == ["nvidia:1", "cpu"]
    assert rows(kernel) == []
    assert "nvidia:0" not in kernel.run("%accel history").displays[0]["text/plain"]


def test_a_child_is_followed_through_the_pause_in_silence(torch_kernel):
    job = "import sys, torch; x = torch.empty(2**30); input(); x = torch.empty(70 * 2**30); sys.stdin.read()"
    torch_kernel.run(
        f"%accel\nimport subprocess, sys, threading\n"
        f"job = subprocess.Popen([sys.executable, '-c', {job!r}], stdin=subprocess.PIPE, bufsize=0)\n"
        "threading.Timer(3, job.stdin.write, [b'\\n']).start(); threading.Timer(4, job.stdin.close).start()\n"
        "time.sleep(0.5)\n%config Accel.pause_after = 0.5"
    )
    torch_kernel.listen(1.5)
    assert torch_kernel.listen(3) == []
    assert until(lambda: not torch_kernel.probes)
    assert max(sample["own"] for sample in samples(torch_kernel)) > 70 * GIB
