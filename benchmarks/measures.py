"""One function for each measure. Times are in milliseconds, and memory is in MB."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from accel_widget.runs import folder
from accel_widget.runs.own import key_of

from rig import CHECKOUT
from rig.history import fine_tune, save
from rig.kernel import Kernel, probes_of, writer_of
from rig.terminal import HOME, Terminal

COMMANDS = {"nvitop": ("nvitop", "-1"), "gpustat": ("gpustat",)}
QUERIES = {"nvitop": "nvitop.take_snapshots().devices", "gpustat": "gpustat.new_query().gpus"}
# Prints the CPU time of a query at one a second, which is our own pace, and then its memory.
_POLLING = """
import time, psutil, {tool}
for frame in range(-2, {frames}):
    if frame == 0: start = time.process_time()
    began = time.monotonic()
    assert len({query}) == {count}
    time.sleep(max(began + 1 - time.monotonic(), 0))
print((time.process_time() - start) / {frames} * 1000, psutil.Process().memory_info().rss / 1e6)
"""


def _kernel(machine):
    return contextlib.closing(Kernel(machine))


def _children(kernel):
    """Its probes, and the writer of its run."""
    return [*kernel.probes, *filter(None, [writer_of(kernel.pid)])]


def _timed(action, *arguments):
    start = time.perf_counter()
    result = action(*arguments)
    return (time.perf_counter() - start) * 1000, result


def _cpu(processes):
    # Linux's clock of another process's CPU time, all threads included. /proc counts only in 10 ms ticks.
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes) * 1000


def _resident(process):
    return process.memory_info().rss / 1e6


def _command(machine, tool, seconds=60):
    command = [sys.executable, "-m", *COMMANDS.get(tool, ("accel_widget", "info"))]
    return subprocess.run(command, env=machine.env, capture_output=True, timeout=seconds)


def _await_frames(kernel, count):
    for _ in range(count):
        frame = kernel.frame()
        kernel.frames.clear()
    return frame


def first_answer(machine, count, repeats, tools=tuple(COMMANDS)):
    """In a kernel ("ours"), from the command line ("shell"), and of the other tools."""
    times = {tool: [] for tool in ("ours", "shell", *tools)}
    for _ in range(repeats):
        with _kernel(machine) as kernel:
            kernel.run("pass")
            took, cell = _timed(kernel.run, "%load_ext accel_widget\n%accel info")
        assert f"nvidia:{count - 1}" in cell.displays[0]["text/plain"]
        times["ours"].append(took)
        for tool in ("shell", *tools):
            took, result = _timed(_command, machine, tool)
            assert result.returncode == 0, result.stderr
            times[tool].append(took)
    return {tool: median(found) for tool, found in times.items()}


def later_answers(machines, repeats):
    """A further `%accel info` on each machine, by turns."""
    with contextlib.ExitStack() as stack:
        kernels = [stack.enter_context(_kernel(machine)) for machine in machines]
        for kernel in kernels:
            kernel.run("%load_ext accel_widget\n%accel info")
        rounds = [[_timed(kernel.run, "%accel info")[0] for kernel in kernels] for _ in range(6 * repeats)]
    return [median(times) for times in zip(*rounds, strict=True)]


def our_frames(machine, count, frames):
    """CPU time for a frame in the kernel and in its children, the kernel's added memory, and theirs."""
    with _kernel(machine) as kernel:
        kernel.run("pass")
        process = psutil.Process(kernel.pid)
        bare = _resident(process)
        kernel.run("%load_ext accel_widget\n%accel")
        kernel.run("pass")  # It starts the run.
        _await_frames(kernel, 3)
        # Halfway between two frames, so that each is counted whole.
        time.sleep(0.5)
        parts = ([process], _children(kernel))
        before = [_cpu(part) for part in parts]
        cards = _await_frames(kernel, frames)["view"]["cards"]
        time.sleep(0.5)
        assert len(cards) >= count
        assert not any(card["late"] for card in cards)
        cpu = [(_cpu(part) - earlier) / frames for part, earlier in zip(parts, before, strict=True)]
        return *cpu, _resident(process) - bare, sum(map(_resident, parts[1]))


def cluster_round(machine, nodes, rounds):
    """The kernel's CPU time for a round of `%accel cluster`, frames included, and the size of its view."""
    with _kernel(machine) as kernel:
        kernel.run(f"%load_ext accel_widget\nimport sys; sys.path.append({str(CHECKOUT / 'tests')!r})")
        kernel.run(f"from rig.engine import Engine; Engine({nodes}).join()\n%accel cluster")

        def await_rounds(count):
            wanted = _await_frames(kernel, 1)["viewSerial"] + count
            while (frame := _await_frames(kernel, 1))["viewSerial"] < wanted:
                pass
            return frame

        first, before = await_rounds(1), _cpu([psutil.Process(kernel.pid)])
        last = await_rounds(rounds)
        cpu = (_cpu([psutil.Process(kernel.pid)]) - before) / (last["viewSerial"] - first["viewSerial"])
        assert sum(len(node["cards"]) for node in last["view"]["cluster"]["nodes"]) == 8 * nodes
        return cpu, max(map(len, kernel.views.values())) / 1e6


def watch_frames(machine, count, frames):
    """CPU time for a frame of `accel-widget watch` in a terminal, and for one in its probe."""
    command = [sys.executable, "-m", "accel_widget", "watch"]
    with contextlib.closing(Terminal(command, machine.env, 120, 40)) as terminal:

        def await_frames(more):
            wanted = terminal.read().count(HOME) + more
            terminal.until(lambda text: text.count(HOME) >= wanted, 30 + more)
            time.sleep(0.5)  # Halfway between two frames, so that each is counted whole.

        await_frames(4)
        parts = [psutil.Process(terminal.process.pid)], probes_of(terminal.process.pid)
        before = [_cpu(part) for part in parts]
        await_frames(frames)
        assert any(line.startswith(f"nvidia:{count - 1}") for line in terminal.frame)
        return [(_cpu(part) - earlier) / frames for part, earlier in zip(parts, before, strict=True)]


def their_frames(machine, count, frames, tool):
    """CPU time for a query, and the process's memory."""
    code = _POLLING.format(tool=tool, query=QUERIES[tool], frames=frames, count=count)
    result = subprocess.run([sys.executable, "-c", code], env=machine.env, capture_output=True, check=True)
    return tuple(map(float, result.stdout.splitlines()[-1].split()))


def added_to_a_cell(machine, repeats):
    """Empty cells in two kernels by turns, one of which shows the widget."""

    def block(kernel):
        return _timed(lambda: [kernel.run("pass") for _ in range(30)])[0] / 30

    with _kernel(machine) as bare, _kernel(machine) as live:
        widget = live.run("%load_ext accel_widget\n%accel").widget
        # What a page says once a frame has reached it. Until then, each cell's start and end are sent too.
        live.send(widget, {"kind": "views", "page": "benchmark", "open": True, "hears": True})
        return median(block(live) - block(bare) for _ in range(3 * repeats))


def growth(machine, frames, cost):
    """Memory that the kernel and the probe gain over many frames. Back to back, one takes half its `cost`."""
    with _kernel(machine) as kernel:
        kernel.run(
            "from accel_widget.session.config import Accel; Accel.interval.min = 0\n"
            "%load_ext accel_widget\n"
            f"%config Accel.interval = {cost / 2 / 1000}\n%config Accel.pause_after = 0\n%accel"
        )
        _await_frames(kernel, 5000)  # Until the record is full, which has a measure of its own.
        processes = [psutil.Process(kernel.pid), *_children(kernel)]
        before = list(map(_resident, processes))
        _await_frames(kernel, frames)
        after = list(map(_resident, processes))
    return after[0] - before[0], sum(after[1:]) - sum(before[1:])


def paused(machine):
    """How many messages, probes and threads of ours there are in the seconds after the pause."""
    with _kernel(machine) as kernel:
        kernel.run("'.' * 2**17")  # pyzmq starts threads of its own for the first message above 64 KiB.
        process = psutil.Process(kernel.pid)
        threads = process.num_threads()
        kernel.run("%load_ext accel_widget\n%config Accel.pause_after = 1\n%accel")
        kernel.frame(lambda frame: frame["paused"])
        return len(kernel.listen(3)), len(process.children()), process.num_threads() - threads


def healthy_shown(machine, fault):
    """How many healthy GPUs each tool shows, within 7 s, when every query of one GPU meets a fault."""
    machine.fail("nvidia:3", fault)
    with _kernel(machine) as kernel:
        took, cell = _timed(kernel.run, "%load_ext accel_widget\n%accel info")
    outputs = {"ours": cell.displays[0]["text/plain"] if took < 7000 else ""}
    for tool in COMMANDS:
        try:
            outputs[tool] = _command(machine, tool, 7).stdout.decode()
        except subprocess.TimeoutExpired as error:
            outputs[tool] = (error.stdout or b"").decode()
    machine.fail("nvidia:3", None)
    # Each healthy GPU has one temperature.
    return took, {tool: len(re.findall(r"\b3\d ?°?C\b", text)) for tool, text in outputs.items()}


def recording(machine, samples):
    """CPU time for a sample of a cell, with no widget: what it adds to the kernel, and its children's."""
    with _kernel(machine) as bare, _kernel(machine) as loaded:
        loaded.run("%load_ext accel_widget\n%accel info")
        kernels = bare, loaded
        cells = [kernel.begin(f"import time; time.sleep({samples + 5})") for kernel in kernels]
        time.sleep(3.5 - time.monotonic() % 1)  # Halfway between two samples.
        parts = [[psutil.Process(bare.pid)], [psutil.Process(loaded.pid)], _children(loaded)]
        assert writer_of(loaded.pid)
        before = [_cpu(part) for part in parts]
        time.sleep(samples)
        idle, kernel, probe = ((_cpu(part) - was) / samples for part, was in zip(parts, before, strict=True))
        for one, cell in zip(kernels, cells, strict=True):
            one.finish(cell)
        taken = loaded.value("[row['device'] for row in accel_widget.history().samples]")
        assert taken.count("nvidia:0") >= samples
        return kernel - idle, probe


def week():
    """The growth of a process that records a week, its file's largest size, and whether the peak is kept."""
    script = Path(__file__).with_name("week.py")
    with tempfile.TemporaryDirectory() as state:
        env = os.environ | {"XDG_STATE_HOME": state}
        printed = subprocess.run([sys.executable, script], env=env, capture_output=True, check=True).stdout
    grown, file, has_peak = printed.split()
    return float(grown), float(file), has_peak == b"True"


def beside_old_runs(empty, crowded, count, repeats):
    """The first answer on each machine, by turns, and the time of `accel-widget history` on the second."""
    notebook = str(crowded.notebooks / "train.ipynb")
    first = save(crowded, fine_tune(), "00000000", keys=[key_of(notebook)])
    for number in range(1, count):
        first.with_stem(f"{number:08}").write_bytes(
            first.read_bytes().replace(b"00000000", b"%08d" % number, 1)
        )
    folder.make_folders(str(crowded.runs_folder))
    folder.set_latest(str(first), key_of(notebook))

    def answer(machine):
        with contextlib.closing(Kernel(machine, JPY_SESSION_NAME=notebook)) as kernel:
            kernel.run("pass")
            return _timed(kernel.run, "%load_ext accel_widget\n%accel info")[0]

    rounds = [(answer(empty), answer(crowded)) for _ in range(2 * repeats)]
    lists = [_timed(crowded.python, "-m", "accel_widget", "history") for _ in range(repeats)]
    assert lists[0][1].count("train.ipynb") == count
    return *(median(times) for times in zip(*rounds, strict=True)), median(took for took, _ in lists)
