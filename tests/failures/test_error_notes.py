import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accel_widget.doctor import errors
from accel_widget.doctor.errors import FailedAllocation
from accel_widget.failures import device_notes, launcher_command, out_of_memory
from accel_widget.failures.note import Note, Surroundings
from accel_widget.model import Holder, Memory, Snapshot
from accel_widget.state import StartedRuntime
from accel_widget.text.html import note_as_html
from accel_widget.text.reply import as_text

from rig import GIB, MIB
from rig.frameworks import IMPORT_TORCH, THIS_KERNEL, cuda_torch, needs_torch
from rig.records import Desk, gaudi, nvidia

OTHER = Holder(4121, "python", "ada", notebook="train.ipynb", memory=60 * GIB)


def status(report, pin=None, runtime=None, changes=(), claimed=(), **launch):
    """`changes` has the fields of each busy device, by index."""
    readings = [
        replace(r, device=replace(r.device, memory=Memory(80 * GIB, 0, 80 * GIB))) for r in report.readings
    ]
    for index, fields in dict(changes).items():
        readings[index] = replace(readings[index], device=replace(readings[index].device, **fields))
    desk = Desk(replace(report, readings=tuple(readings)), **launch)
    if pin is not None:
        desk.pin(pin)
    (state,) = (s._replace(runtime=runtime) for s in desk.states())
    snapshot = Snapshot("box", 0, False, Memory(), state.devices, ())
    return SimpleNamespace(snapshot=snapshot, vendors=(state,), claims=dict.fromkeys(claimed, ("b.ipynb",)))


def held(*holders, exclusive=False):
    used = sum(holder.memory or 0 for holder in holders)
    memory = Memory(80 * GIB, used, 80 * GIB - used)
    return {"state": "busy", "holders": holders, "memory": memory, "exclusive": exclusive}


def notes(cell):
    """Without the last line that they gain when the machine that runs the tests is slow."""
    return [output["text/plain"].partition("\nThe driver was slow")[0] for output in cell.displays]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 1 has a total capacity", ("cuda", 1, 2 * GIB)),
        ("HIP out of memory. Tried to allocate 20.00 MiB (GPU 0; 15.98 GiB total", ("cuda", 0, 20 * MIB)),
        ("CUDA error: out of memory", ("cuda", None, None)),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling", ("cuda", None, None)),
        ("DataLoader worker (pid 7) is killed by signal: Killed.", ("cpu", None, None, False)),
        ("XPU out of memory. Tried to allocate 1.00 GiB. GPU 0 has a total", ("xpu", 0, GIB)),
        ("NPU out of memory. Tried to allocate 178.00 MiB (NPU 3; 60.96 GiB", ("npu", 3, 178 * MIB)),
        ("MPS backend out of memory (MPS allocated: 9 GB). Tried to allocate 256 bytes", ("mps", None, 256)),
        ("FATAL ERROR :: MODULE:PT_DEVMEM Allocation failed for size::1024", ("hpu", None, None)),
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4096 bytes.", (None, None, 4096)),
        (
            "RESOURCE_EXHAUSTED: Error allocating device buffer: Attempting to allocate 4.00G.",
            (None, None, 4 * GIB),
        ),
        ("DefaultCPUAllocator: can't allocate memory: you tried to allocate 99 bytes.", ("cpu", None, 99)),
        ("MemoryError: ", ("cpu", None, None)),
    ],
)
def test_out_of_memory_is_recognised(text, expected):
    assert errors.failed_allocation(text) == FailedAllocation(*expected)


@pytest.mark.parametrize(
    ("text", "vendor"),
    [
        ("synStatus=8 [Device not found] Device acquire failed.", "gaudi"),
        ("ABORTED: The TPU is already in use by process with pid 13.", "tpu"),
        ("TPU initialization failed: open(/dev/vfio/1): Device or resource busy", "tpu"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "nvidia"),
        ("Logical Neuron Core(s) not available - Requested:2 Available:0", "neuron"),
    ],
)
def test_a_taken_device_is_recognised(text, vendor):
    assert errors.busy_vendor(text) == vendor


@pytest.mark.parametrize(
    "text",
    [
        "RESOURCE_EXHAUSTED: Quota exceeded for requests per minute",
        "OSError: [Errno 16] Device or resource busy: '/mnt/data'",
        "OSError: [Errno 98] Address already in use",
        "TPU initialization failed: open(/dev/accel0): Permission denied",
        "NameError: name 'OutOfMemoryError' is not defined",
        "OperationalError: out of memory",
        "CUDA error: an illegal memory access was encountered",
    ],
)
def test_near_misses_are_not(text):
    assert (errors.failed_allocation(text), errors.busy_vendor(text), errors.is_bad_ordinal(text)) == (
        None,
        None,
        False,
    )


def test_the_cause_counts_unless_it_was_suppressed_and_so_does_the_end_of_a_long_message():
    error = ValueError("the step failed")
    error.__context__ = cause = RuntimeError("frame\n" * 10**5 + "CUDA out of memory")
    cause.__context__ = error
    assert errors.failed_allocation(errors.text_of(error))
    error.__suppress_context__ = True
    assert errors.text_of(error) == "ValueError: the step failed"


@pytest.mark.parametrize(
    ("command", "count"),
    [
        ("torchrun --standalone --nproc_per_node=4 train.py", 4),
        ("cd x && /env/bin/torchrun --nproc-per-node {n} train.py | tee log", 3),
        ("python -m torch.distributed.run \\\n --nproc_per_node $n -m train", 3),
        ("accelerate launch --multi_gpu --num_processes 2 train.py --cpu", 2),
        ("deepspeed --num_gpus=8 train.py", 8),
        ("mpirun --allow-run-as-root -np 8 python train.py", 8),
        ("python ../gaudi_spawn.py --world_size 8 --use_mpi run_glue.py", 8),
        ("torchrun --nproc_per_node=gpu train.py", None),
        ("torchrun --nproc_per_node={count()} train.py", None),
        ("torchrun train.py --nproc_per_node 4", None),
        ("accelerate launch --num_processes 16 --num_machines 2 train.py", None),
        ("accelerate launch --cpu --num_processes 4 train.py", None),
        ("mpirun -np 16 --hostfile hosts python train.py", None),
        ("mpirun -np 16 ./weather", None),
        ("pip install accelerate deepspeed", None),
        ("echo torchrun --nproc_per_node 4; false", None),
        ("torchrun --nproc_per_node 4 'train.py", None),
    ],
)
def test_a_launchers_count_is_read_only_where_it_is_plain(command, count):
    launch = launcher_command.parse(command, {"n": 3})
    assert (launch and launch.processes) == count


@settings(max_examples=100)
@given(
    st.lists(
        st.sampled_from(["torchrun", "--nproc_per_node", "=", " ", "9" * 30, "2", "'", ";", "$n", "\\"])
        | st.text()
    )
)
def test_any_text_is_read_without_an_error(parts):
    text = "".join(parts)
    launch = launcher_command.parse(text, {"n": 10**40})
    assert launch is None or 0 < launch.processes < 10**6
    assert errors.failed_allocation(f"CUDA out of memory. Tried to allocate {text}").kind == "cuda"


@pytest.mark.parametrize(
    ("cell", "command"),
    [
        ("!ls\n!torchrun \\\n  a.py", "torchrun    a.py"),
        ("%%time\nfor n in (1, 2):\n    !torchrun a.py", "torchrun a.py"),
        ("if wanted:\n    !torchrun a.py", "torchrun a.py"),
        ("!torchrun a.py\n!false", None),
        ("!false\nif never:\n    !torchrun a.py", None),
        ("# !torchrun a.py\nprint('!torchrun')", None),
    ],
)
def test_only_the_command_behind_the_exit_code_counts(cell, command):
    assert launcher_command.last_command(cell) == command


def test_a_checked_subprocess_gives_its_command():
    error = subprocess.CalledProcessError(1, ["torchrun", "--nproc_per_node", 2, "my train.py"])
    assert errors.failed_command(error) == ("torchrun --nproc_per_node 2 'my train.py'", 1)


def launched(command, state):
    note = device_notes.too_few(launcher_command.parse(command, {}), state)
    return note and str(note).splitlines()


def test_a_launcher_is_told_what_the_pin_and_the_holders_leave():
    state = status(nvidia(), pin="0-2", changes={1: held(OTHER), 2: held(replace(OTHER, memory=GIB))})
    assert launched("torchrun --nproc_per_node 4 a.py", state) == [
        "accel_widget: torchrun asked for 4 devices, and 2 are left for it.",
        "  The pin allows nvidia:0, nvidia:1, nvidia:2",
        "  nvidia:1: train.ipynb (python, PID 4121, ada): 60.0 GiB",
        "To run on what is left, use `--nproc_per_node 2`.",
        "This gets 4 devices:",
        "%accel pin auto -n 4 --wait 10m",
    ]
    assert launched("torchrun --nproc_per_node 2 a.py", state) is None
    assert "pin auto" not in launched("torchrun --nproc_per_node 5 a.py", state)[-1]


def test_a_launchers_own_mask_replaces_the_pin():
    state = status(nvidia(), pin=0)
    assert launched("CUDA_VISIBLE_DEVICES=2,3 torchrun --nproc_per_node 2 a.py", state) is None
    lines = launched("CUDA_VISIBLE_DEVICES=3 torchrun --nproc_per_node 2 a.py", state)
    assert lines[1:] == [
        "  The command's mask allows nvidia:3",
        "To run on what is left, use `--nproc_per_node 1`.",
    ]


def test_a_busy_card_names_its_holder_and_the_way_to_another():
    def busy(vendor, machine):
        others = SimpleNamespace(advice=lambda reports, ids: (f"About {', '.join(ids)}.",))
        machine.probes = SimpleNamespace(reports={})
        return device_notes.busy(vendor, machine, Surroundings(others=others))

    taken = held(replace(OTHER, memory=None), exclusive=True)
    assert str(busy("gaudi", status(gaudi((0, 1)), pin=0, changes={0: taken}))).splitlines()[:5] == [
        "accel_widget: gaudi:0 serves one process at a time, and is taken.",
        "  gaudi:0: train.ipynb (python, PID 4121, ada)",
        "About gaudi:0.",
        "gaudi:1 is free. To use it:",
        "%accel pin gaudi:1",
    ]
    full = str(busy("gaudi", status(gaudi((0, 1)), changes={0: taken, 1: held(exclusive=True)})))
    assert "gaudi:1: a process that cannot be seen from here" in full
    assert "This waits for a free device:\n%accel pin auto --wait 10m" in full
    assert busy("gaudi", status(gaudi())) is None
    assert busy("tpu", status(gaudi())) is None


def test_out_of_memory_points_elsewhere_only_where_that_would_help():
    def advice(request, *holders, spare=True, **launch):
        changes = {0: held(*holders), **({} if spare else dict.fromkeys((1, 2, 3), held(OTHER)))}
        state = status(nvidia(), pin=0, runtime=StartedRuntime(("nvidia:0",)), changes=changes, **launch)
        note = out_of_memory.out_of_memory_note(FailedAllocation("cuda", 0, request), state)
        return [as_text([advice]) for advice in note.advice]

    mine = replace(THIS_KERNEL, memory=19 * GIB)
    assert advice(4 * GIB, mine, OTHER)[-1] == (
        "nvidia:1 has 80.0 GiB free. To use it, run this and restart the kernel:\n"
        "%accel pin nvidia:1 --on-restart"
    )
    assert advice(4 * GIB, mine, OTHER, claimed=["nvidia:1"])[-1].startswith("nvidia:2 has")
    wait = (
        "This waits for room, as the first line after a restart:\n%accel pin auto --min-free 23GiB --wait 10m"
    )
    assert advice(4 * GIB, mine, OTHER, spare=False)[-1] == wait
    assert advice(4 * GIB, mine, OTHER, CUDA_VISIBLE_DEVICES="0")[-1] == wait
    assert "%accel pin" not in str(advice(4 * GIB, replace(mine, memory=79 * GIB)))
    hopeless = advice(200 * GIB, mine, OTHER)
    assert hopeless[0].startswith("The request for 200.0 GiB can never fit.")
    assert "%accel pin" not in str(hopeless)


def test_no_device_is_blamed_where_the_error_could_mean_several():
    assert out_of_memory.out_of_memory_note(
        FailedAllocation("cuda", None, None), status(nvidia())
    ).headline == ("Out of device memory.")


def test_outside_text_is_escaped():
    note = Note("<i>", ("<script>\x1b[2J",), ("Run `a <b>`.",))
    assert "&lt;i&gt;</b><br>&lt;script&gt;\ufffd[2J<br>Run <code>a &lt;b&gt;</code>." in note_as_html(
        note.paragraphs()
    )
    assert "\x1b" not in str(note)


def patient(kernel):
    """A note waits only a second for the probe, so the probe must have read the machine as it is now."""
    kernel.run("%accel info")
    return kernel


@pytest.mark.slow
def test_out_of_memory_and_a_bad_ordinal_get_a_note_under_an_untouched_traceback(machine, start_kernel):
    cuda_torch(machine.nvidia(3))
    kernel = start_kernel()
    other = machine.start(notebook="train.ipynb")
    machine.set("nvidia:1", used=75 * GIB, compute=f"{other}:{60 * GIB} {kernel.pid}:{15 * GIB}")
    kernel.run("%accel pin 1\nimport torch\ntorch.capacity = 16 * 2**30\nmodel = torch.empty(10 * 2**30)")
    kernel.run("def step():\n    batch = torch.empty(4 * 2**30)\n    torch.empty(8 * 2**30)")
    failed = patient(kernel).attempt("step()")
    (note,) = notes(failed)
    headline, mine, theirs, cells, largest, *advice = note.splitlines()
    assert (
        headline
        == "accel_widget: Out of memory on nvidia:1 (cuda:0), which now has 4.2 GiB free of 79.6 GiB."
    )
    assert mine == "  This kernel: 14.0 GiB in tensors, 0 MiB cached"
    assert theirs.startswith("  Child of train.ipynb (")
    assert cells.startswith("  Cells that took it: [2] model = torch.empty(10 * 2 ** 30) +10.0 GiB; ")
    assert largest == "  Largest found: model 10.0 GiB"
    assert "To release the 4.0 GiB that the failed call holds:" in advice
    assert advice[1::2] == ["%accel ps", "%accel free", "%accel vars", "%accel pin nvidia:0 --on-restart"]
    assert kernel.run("%accel free").text.startswith("Regained 4.0 GiB on nvidia:1.")

    (note,) = notes(kernel.attempt("torch.empty(1, 'cuda:1')"))
    assert "nvidia:1 is cuda:0 in your code" in note
    assert notes(kernel.attempt("1 / 0")) == notes(kernel.attempt("%accel pin 0")) == []

    kernel.run("%config Accel.explain_errors = False")
    plain = kernel.attempt("step()")
    assert notes(plain) == []
    assert (plain.error["evalue"], plain.error["traceback"][-2:]) == (
        failed.error["evalue"],
        failed.error["traceback"][-2:],
    )
    kernel.run("%config Accel.explain_errors = True\n%reload_ext accel_widget")
    assert len(notes(kernel.attempt("get_ipython().run_cell('step()').raise_error()"))) == 1
    (machine.notebooks / "train.py").write_text("import torch; torch.empty(2**40)")
    for code in ("%%time\nstep()", "%run train.py", "import asyncio\nawait asyncio.sleep(0)\nstep()"):
        assert len(notes(kernel.attempt(code))) == 1, code
        assert notes(kernel.run("pass")) == []
    assert kernel.run("%accel free").text.startswith("Regained 4.0 GiB on nvidia:1.")
    kernel.run("%unload_ext accel_widget")
    assert notes(kernel.attempt("step()")) == []


@pytest.mark.slow
def test_other_errors_start_no_probe_and_a_fault_in_the_hook_stays_unseen(machine, start_kernel):
    machine.nvidia(2)
    kernel = start_kernel()
    probes = kernel.probes
    assert notes(kernel.attempt("{}['cuda']")) == []
    assert kernel.probes == probes
    kernel.run("class Odd(Exception):\n    def __str__(self): raise ValueError")
    for code in (
        "raise Odd",
        "!torchrun --nproc_per_node 9 a.py\n)",
        "raise RuntimeError('invalid device ordinal')",
    ):
        cell = kernel.attempt(code)
        assert (notes(cell), "callback" in cell.text) == ([], False)


@pytest.mark.slow
def test_a_note_does_not_wait_for_a_hung_driver_and_says_that_its_figures_are_old(machine, start_kernel):
    machine.nvidia(1)
    kernel = patient(start_kernel())
    kernel.run("%config Accel.timeout = 600")
    machine.fail("nvidia:0", "hang")
    (note,) = kernel.attempt("raise RuntimeError('CUDA error: out of memory')").displays
    assert "Out of memory on nvidia:0" in note["text/plain"]
    assert "any figures from it are old" in note["text/plain"]


def test_another_error_gets_the_doctors_finding(machine, start_kernel):
    machine.nvidia(1).torch("2.9.1+cpu")
    kernel = patient(start_kernel())
    (note,) = notes(kernel.attempt("raise AssertionError('Torch not compiled with CUDA enabled')"))
    finding = next(f for f in kernel.snapshot()["findings"] if f["code"] == "torch.cpu-build")
    assert note == f"accel_widget: {finding['message']}\n{finding['fix']}"


@pytest.mark.slow
def test_a_failed_launcher_learns_that_this_kernel_holds_a_card(machine, start_kernel):
    machine.gaudi(2).tool("mpirun", "import sys; sys.exit(int(sys.argv[-1]))")
    kernel = start_kernel()
    launch = "!mpirun -n 2 python train.py"
    assert notes(patient(kernel).run(f"{launch} 1")) == [], "it had its two cards"
    kernel.run(f"card = open('{machine.root}/dev/accel/accel1')")
    for _ in range(2):  # The same exit code twice is not a stale one.
        (note,) = notes(patient(kernel).run(f"{launch} 1"))
        assert "mpirun asked for 2 devices, and 1 is left for it.\n  gaudi:1: This kernel" in note
        assert "Only a restart releases gaudi:1." in note
    assert notes(kernel.run(f"if _exit_code != 1:\n    {launch} 1")) == []
    assert notes(kernel.run(f"for rate in []:\n    {launch} 1")) == []
    other_child = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'sum(range(10**7))'])"
    assert notes(kernel.run(f"{other_child}\nif False:\n    {launch} 1")) == []
    assert len(notes(patient(kernel).run(f"for rate in [1]:\n    {launch} 1"))) == 1
    assert kernel.value("(_exit_code, type(_exit_code).__name__)") == (1, "int")
    assert notes(kernel.run(f"{launch} 0")) == []
    assert len(notes(kernel.attempt(f"%%sh\n{launch[1:]} 1"))) == 1

    (note,) = notes(
        kernel.attempt("raise RuntimeError('synStatus=8 [Device not found] Device acquire failed.')")
    )
    assert "gaudi:1: This kernel" in note


@pytest.mark.slow
@needs_torch
def test_a_real_host_allocation_failure_gets_a_note(machine, start_kernel):
    machine.real_torch()
    kernel = start_kernel()
    kernel.run(IMPORT_TORCH + "def step(batch):\n    torch.empty(2**50, dtype=torch.uint8)")
    (note,) = notes(patient(kernel).attempt("step(mib(8))"))
    assert note.startswith("accel_widget: Out of host memory, which now has 100.0 GiB free of 128.0 GiB.")
    assert "can never fit" in note
    assert "To release the 8 MiB that the failed call holds:\n%accel free\n" in note
    assert note.endswith("\n%accel vars --device cpu")


def test_a_command_that_only_quotes_an_error_gets_no_note(machine, start_kernel):
    machine.nvidia(1)
    kernel = start_kernel()
    kernel.run("%accel pin 0")
    for quoted in ("CUDA out of memory", "invalid device ordinal"):
        cell = kernel.attempt(f"%%sh\nexit 1 # {quoted}")
        assert (cell.error["ename"], cell.displays) == ("CalledProcessError", [])


@pytest.mark.slow
def test_a_device_error_gets_a_note_even_where_our_own_code_cannot_load(machine, start_kernel):
    machine.nvidia(1)
    kernel = start_kernel()
    kernel.run("import sys; sys.modules['accel_widget.failures.choice'] = None")
    assert notes(kernel.attempt("raise ValueError('unrelated')")) == []
    (note,) = notes(kernel.attempt("raise RuntimeError('No CUDA GPUs are available')"))
    assert "the machine could not be read" in note
    assert note.endswith("\n%accel doctor")
