"""Why the last kernel died, with real kernels under a real Jupyter server."""

import json
import os
import re
import signal
import time

import psutil
import pytest

from rig import GIB, until
from rig.kernel import Kernel, writer_of
from rig.server import LOAD

pytestmark = pytest.mark.slow
TRAIN = (
    "\nimport time\ntrainer = type('Trainer', (), {'train': lambda self: time.sleep(600)})()\ntrainer.train()"
)
# A call into C that keeps Python's lock, so that the kernel can neither answer nor record.
HOLD_THE_LOCK = "import ctypes\nwhile True: ctypes.PyDLL(None).system(b': > begun; exec /bin/sleep 600')"
STUBBORN = "import time; open('begun', 'w').close()\nwhile 1:\n try: time.sleep(9)\n except: pass"
DEAF = (
    "import ctypes, signal\nfor number in (2, 15): signal.signal(number, signal.SIG_IGN)\n"
    "open('begun', 'w').close(); ctypes.PyDLL(None).sleep(600)"
)


def notice(kernel):
    return "".join(data["text/plain"] for data in kernel.run(LOAD).displays)


def outcomes(machine):
    return [(run["status"], run["cause"], run["signal"]) for run in machine.history()["runs"]]


def await_samples(machine, count=3):
    """Until the run's file has so many more of the host."""

    def written():
        return sum(file.read_text().count('["cpu",') for file in machine.runs_folder.glob("*.jsonl"))

    wanted = written() + count
    until(lambda: written() >= wanted)


def training(server, machine, code=TRAIN):
    kernel = server.open()
    assert notice(kernel) == ""
    kernel.begin(code)
    await_samples(machine, 5)
    return kernel


def kill_with_its_children(kernel):
    """As the end of a container does. They are stopped first, so that none outlives another's death."""
    family = [kernel.process, *kernel.process.children(recursive=True)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in family:
            process.send_signal(number)


@pytest.mark.parametrize("version", [1, 2])
def test_a_kernel_that_ran_out_of_ram_is_explained_once_and_by_the_doctor(machine, server, version):
    machine.nvidia(1).limit_ram(12 * GIB, 11 * GIB, kills=3, version=version)
    kernel = training(server, machine)
    machine.limit_ram(12 * GIB, 11 * GIB, kills=4, version=version)
    kernel.process.kill()
    kernel.come_back()
    assert re.fullmatch(
        r"The last kernel ran out of RAM at \d\d:\d\d \w+, .* into \[2\] `trainer.train\(\)`, near line 3\. "
        r"It held \d+ MiB of the container's 12.0 GiB.* To see its cells:\n    %accel history previous",
        notice(kernel),
    )
    assert outcomes(machine)[-1] == ("died", "out-of-memory", 9)
    shown = kernel.run("%accel history previous").displays[0]["text/plain"]
    assert re.search(r"^\[2\] trainer.train\(\) +cpu .* Died$", shown, re.M)
    assert kernel.value("accel_widget.history('previous').cells[-1]['status']") == "died"
    findings = json.loads(kernel.run("%accel doctor --json").text)["findings"]
    (died,) = [finding for finding in findings if finding["code"] == "kernel.died"]
    assert died["message"].startswith("The last kernel ran out of RAM at ")
    assert died["command"] == "%accel history previous"
    assert "The last run of train.ipynb ran out of RAM" in machine.python("-m", "accel_widget", "doctor")

    assert kernel.run("%reload_ext accel_widget").displays == []
    kernel.restart()
    assert notice(kernel) == ""
    assert "kernel.died" not in kernel.run("%accel doctor").text


@pytest.mark.parametrize(
    ("code", "words", "outcome"),
    [
        ("import ctypes; ctypes.string_at(0)", "crashed with SIGSEGV", ("crashed", 11)),
        ("import os; os.abort()", "crashed with SIGABRT", ("crashed", 6)),
        ("import os; os._exit(3)", "exited with status 3", ("exited", None)),
        ("import os; os._exit(0)", "exited with status 0", ("exited", None)),
        ("import os; os.kill(os.getpid(), 9)", "was killed by SIGKILL", ("killed", 9)),
        ("import os; os.kill(os.getpid(), 15)", "was killed by SIGTERM", ("killed", 15)),
    ],
)
def test_a_death_in_a_cells_first_instant_is_told_apart_and_has_its_cell(
    machine, server, code, words, outcome
):
    kernel = server.open()
    kernel.run(f"{LOAD}\nimport resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))")
    await_samples(machine)
    kernel.begin(code)
    kernel.come_back()
    assert re.match(rf"The last kernel {words} at .* into \[2\] `(ctypes|os)\.", notice(kernel))
    assert outcomes(machine)[-1] == ("died", *outcome)


def test_another_processs_kill_for_ram_is_not_blamed_for_a_later_one(machine, server):
    machine.limit_ram(12 * GIB, 2 * GIB)
    kernel = training(server, machine)
    machine.limit_ram(12 * GIB, 2 * GIB, kills=1)
    (file,) = machine.runs_folder.glob("*.jsonl")
    until(lambda: 'memory.events",1]' in file.read_text())
    kernel.process.kill()
    kernel.come_back()
    assert notice(kernel).startswith("The last kernel was killed by SIGKILL")


@pytest.mark.parametrize(
    ("used", "kills", "words", "cause"),
    [
        (11.8, 0, "probably ran out of RAM at", "out-of-memory"),
        (2, 1, "probably ran out of RAM at", "out-of-memory"),
        (2, 0, r"died at .*near line 3\. The cause is unknown\. It held", "unknown"),
    ],
)
def test_with_the_probe_and_the_writer_killed_too_it_says_no_more_than_is_known(
    machine, server, used, kills, words, cause
):
    machine.nvidia(1).limit_ram(12 * GIB, round(used * GIB))
    kernel = training(server, machine)
    kill_with_its_children(kernel)
    machine.limit_ram(12 * GIB, GIB, kills=kills)
    kernel.come_back()
    assert re.match(f"The last kernel {words}", notice(kernel))
    machine.limit_ram(12 * GIB, GIB, kills=7)  # What happens later changes nothing.
    assert outcomes(machine)[-1] == ("died", cause, None)


def test_with_the_probe_alone_killed_too_the_cause_is_still_known(machine, server):
    kernel = training(server, machine.nvidia(1))
    for process in (*kernel.probes, kernel.process):
        process.kill()
    kernel.come_back()
    assert notice(kernel).startswith("The last kernel was killed by SIGKILL")


def test_what_a_call_did_while_it_held_pythons_lock_outlasts_the_container(machine, server):
    machine.nvidia(1).limit_ram(12 * GIB, 2 * GIB)
    kernel = training(server, machine, HOLD_THE_LOCK)
    until((machine.notebooks / "begun").exists)
    machine.limit_ram(12 * GIB, 12 * GIB - 1)
    machine.set("nvidia:0", used=33 * GIB, compute=f"{kernel.pid}:{33 * GIB}")
    await_samples(machine)
    kill_with_its_children(kernel)
    kernel.come_back()
    assert notice(kernel).startswith("The last kernel probably ran out of RAM")
    history = kernel.value("accel_widget.history('previous').to_dict()")
    assert [(row["device"], row["used"], row["cell"]) for row in history["samples"][-2:]] in (
        [("nvidia:0", 33 * GIB, 2), ("cpu", 12 * GIB - 1, 2)],
        [("cpu", 12 * GIB - 1, 2), ("nvidia:0", 33 * GIB, 2)],
    )
    assert [(row["device"], row["status"]) for row in history["cells"][-2:]] == [
        ("nvidia:0", "died"),
        ("cpu", "died"),
    ]
    assert history["cells"][-2]["peak"] == machine.history()["runs"][-1]["peak"] == 33 * GIB


@pytest.mark.parametrize("ending", ["restart", "shutdown"])
@pytest.mark.parametrize(
    "code",
    [
        "open('begun', 'w').close()",
        STUBBORN,
        "import itertools; open('begun', 'w').close(); sum(itertools.repeat(1))",
        DEAF,
    ],
    ids=["idle", "ignoring Interrupt", "holding the lock", "deaf to all but SIGKILL"],
)
def test_a_restart_or_a_shutdown_is_no_death_even_with_ram_nearly_full(machine, server, code, ending):
    machine.limit_ram(12 * GIB, 12 * GIB - 1)
    kernel = training(server, machine, code)
    until((machine.notebooks / "begun").exists)
    if ending == "restart":
        kernel.restart()
    else:
        kernel.shut_down()
        kernel = server.open()
    assert notice(kernel) == ""
    assert outcomes(machine)[-1][:2] == ("ended", None)


def test_after_the_pause_a_restart_is_no_death_and_a_kill_has_no_known_cause(machine, server):
    kernel = server.open()
    for end, words in (
        (kernel.restart, ""),
        (lambda: kernel.process.kill(), "The last kernel died some time"),
    ):
        kernel.run(f"{LOAD}\n%config Accel.pause_after = 0.3")
        await_samples(machine, 1)
        until(lambda: not kernel.process.children())
        end()
        if words:
            kernel.come_back()
        said = notice(kernel)
        assert said[: len(words) or None] == words
    assert "while no cell was running. The cause is unknown." in said


def test_a_new_kernel_of_the_notebook_is_told_and_its_neighbour_is_not(machine, server):
    kernel = training(server, machine)
    neighbour = server.open("other.ipynb")
    assert notice(neighbour) == ""
    kernel.process.kill()
    kernel.come_back()
    kernel.shut_down()
    neighbour.restart()
    assert notice(neighbour) == ""
    assert notice(server.open()).startswith("The last kernel was killed")


def test_a_manager_that_restarts_at_once_causes_no_death(machine, start_kernel):
    kernel = start_kernel()
    kernel.begin(DEAF)
    until((machine.notebooks / "begun").exists)
    await_samples(machine)
    writer = writer_of(kernel.pid)
    kernel.restart()  # With SIGKILL, and no request to shut down.
    assert notice(kernel) == ""
    assert outcomes(machine)[-1][:2] == ("ended", None)
    assert not writer.is_running() or writer.status() == psutil.STATUS_ZOMBIE


def test_a_manager_that_restarts_a_paused_kernel_at_once_causes_no_death(machine, start_kernel):
    kernel = start_kernel("--Accel.pause_after=0.3")
    await_samples(machine, 1)
    until(lambda: not psutil.Process(kernel.pid).children())
    kernel.restart()
    assert notice(kernel) == ""
    assert outcomes(machine)[-1] == ("ended", "unknown", None)


def test_another_kernel_of_the_notebook_hides_no_death(machine, start_kernel):
    notebook = {"JPY_SESSION_NAME": str(machine.notebooks / "train.ipynb")}
    kernel = start_kernel(**notebook)
    kernel.run("mine = 1")
    start_kernel(**notebook).manager.shutdown_kernel(restart=True)
    os.kill(kernel.pid, signal.SIGKILL)
    until(lambda: outcomes(machine) == [("ended", None, None), ("died", "killed", 9)])
    kernel.restart()
    assert notice(kernel).startswith("The last kernel was killed")
    assert kernel.value("accel_widget.history('previous').cells[-1]['source']") == "mine = 1"


def test_neither_a_reload_nor_a_comment_turns_the_watch_off(machine, start_kernel):
    kernel = start_kernel(load=False)
    kernel.run(f"{LOAD}\n# %config Accel.record = False")
    await_samples(machine, 1)
    kernel.run("%reload_ext accel_widget")
    until(lambda: outcomes(machine) == [("running", None, None)])
    os.kill(kernel.pid, signal.SIGKILL)
    until(lambda: outcomes(machine) == [("died", "killed", 9)])


def test_growth_before_the_death_is_named(machine, start_kernel):
    kernel = start_kernel()
    kernel.begin("import time\nheld = []\nwhile True: held.append(b'1' * 2**20); time.sleep(0.03)")
    await_samples(machine, 30)
    os.kill(kernel.pid, signal.SIGKILL)
    until(lambda: outcomes(machine) == [("died", "killed", 9)])
    kernel.restart()
    assert re.search(r"of the machine's 128.0 GiB, and had grown by [\d.]+ [MG]iB a minute\.", notice(kernel))


def test_a_new_container_finds_the_run_by_its_notebook(machine, start_kernel):
    notebook = {"JPY_SESSION_NAME": str(machine.notebooks / "train.ipynb")}
    machine.limit_ram(12 * GIB, 12 * GIB - 1)
    kernel = start_kernel(**notebook)
    kernel.begin(TRAIN)
    await_samples(machine)
    kernel.process = psutil.Process(kernel.pid)
    kill_with_its_children(kernel)
    (file,) = machine.runs_folder.glob("*.jsonl")
    file.write_text(file.read_text().replace("pid:[", "pid:[9", 1))  # Its PID means nothing any more.
    assert notice(start_kernel(load=False, **notebook)).startswith("The last kernel probably ran out of RAM")


def test_a_kernel_that_is_alive_in_another_container_has_not_died(machine, start_kernel):
    notebook = {"JPY_SESSION_NAME": str(machine.notebooks / "train.ipynb")}
    start_kernel(**notebook).begin(TRAIN)
    await_samples(machine)
    (file,) = machine.runs_folder.glob("*.jsonl")
    with file.open("r+b") as opened:
        opened.seek(file.read_bytes().index(b"pid:["))
        opened.write(b"PID")
    assert notice(start_kernel(load=False, **notebook)) == ""
    assert outcomes(machine)[-1][0] == "running"


def test_an_extension_that_loads_with_the_kernel_tells_the_first_cell(machine):
    kernel = Kernel(machine, "--ext=accel_widget")
    try:
        kernel.run("import os")
        await_samples(machine, 1)
        kernel.begin("os._exit(2)")
        until(lambda: outcomes(machine) == [("died", "exited", None)])
        kernel.restart()
        assert kernel.finish(kernel.begin("1", silent=True)).displays == []
        assert "exited with status 2" in kernel.run("pass").displays[0]["text/plain"]
        assert kernel.run("pass").displays == []
    finally:
        kernel.close()


def test_vs_code_ends_a_kernel_without_asking_and_that_is_no_death(machine, start_kernel):
    kernel = start_kernel(file="kernel-v3abc.json")
    await_samples(machine)
    os.kill(kernel.pid, signal.SIGTERM)
    until(lambda: outcomes(machine) == [("ended", None, 15)])
    assert time.time() - machine.history()["runs"][0]["ended"] < 60
