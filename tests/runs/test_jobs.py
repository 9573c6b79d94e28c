"""A job of `accel-widget run` is a run too."""

import contextlib
import shutil
import subprocess
import sys

import psutil
import pytest

from rig import GIB, MIB, until
from rig.frameworks import cuda_torch
from rig.kernel import role_of

pytestmark = pytest.mark.slow
RUN = [sys.executable, "-m", "accel_widget", "run", "0", "--"]
WORK = "import sys, time, torch; x = torch.empty(int(sys.argv[2]) * 2**30); y = b'1' * 2**28; time.sleep(3)"


def start(machine, *command, wrapper=(), **env):
    env = machine.env | {"ACCEL_WIDGET_INTERVAL": "0.2"} | env
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([*wrapper, *RUN, *command], env=env, cwd=machine.notebooks, **pipes)


def helpers(machine):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if role_of(process) and process.environ().get("HOME") == machine.env["HOME"]:
                found.append(process)
    return found


def await_the_recorder(machine):
    until(lambda: not helpers(machine))


@pytest.mark.parametrize("pids", ["own", "host", "none", "zero"])
def test_a_sweep_can_be_compared_by_peak_and_load(machine, pids):
    cuda_torch(machine.nvidia(1)).set("cuda", holds=1, pids=None if pids == "own" else pids)
    machine.contain(pids != "own")
    (machine.notebooks / "train.py").write_text(WORK)
    for size, load in ((4, 30), (9, 80)):
        machine.set("nvidia:0", load=load)
        with start(machine, sys.executable, "train.py", "--size", str(size), "--token", "hunter2") as job:
            assert job.wait(60) == 0
        await_the_recorder(machine)
    large, small = machine.history()["runs"]
    assert [(run["status"], run["utilization"]) for run in (small, large)] == [("ended", 30), ("ended", 80)]
    assert [run["peak"] - 300 * MIB for run in (small, large)] == [4 * GIB, 9 * GIB]
    assert 256 * MIB < large["peak_ram"] < 320 * MIB
    assert large["command"].endswith("train.py --size 9 --token …")
    assert not any("hunter2" in file.read_text() for file in machine.runs_folder.glob("*.jsonl"))
    rows = machine.history("train.py")["cells"]
    assert [(row["device"], row["status"]) for row in rows] == [("nvidia:0", "ok"), ("cpu", "ok")]
    assert rows[0]["peak"] == large["peak"]


@pytest.mark.parametrize(
    ("ending", "kills", "status", "outcome"),
    [
        ("exit 0", 0, 0, ("ended", None, None, "ok")),
        ("exit 3", 0, 3, ("died", "exited", None, "error")),
        ("kill -INT $$", 0, -2, ("ended", None, 2, "interrupted")),
        ("kill -TERM $$", 0, -15, ("died", "killed", 15, "died")),
        ("sh -c 'kill -KILL $$'; exit $?", 1, 137, ("died", "out-of-memory", None, "error")),
        ("kill -KILL $$", 1, -9, ("died", "out-of-memory", 9, "died")),
    ],
)
def test_its_end_is_recorded_and_nothing_of_ours_is_its_child_or_outlasts_it(
    machine, ending, kills, status, outcome
):
    machine.nvidia(1).limit_ram(8 * GIB, GIB)
    with start(machine, "sh", "-c", f"echo $$; read x; {ending}") as job:
        assert int(job.stdout.readline()) == job.pid
        assert psutil.Process(job.pid).children() == []
        until(lambda: [run["status"] for run in machine.history()["runs"]] == ["running"])
        machine.limit_ram(8 * GIB, GIB, kills=kills)
        job.stdin.close()
        assert job.stdout.read() == b""  # Nothing of ours holds it open.
        await_the_recorder(machine)  # Before it is reaped, since an older Linux forgets the status then.
        assert job.wait() == status
    (run,) = machine.history()["runs"]
    (row,) = machine.history(run["id"])["cells"]
    assert (run["status"], run["cause"], run["signal"], row["status"]) == outcome


def test_a_job_runs_without_a_record_where_that_is_off_or_cannot_be_written(machine):
    machine.nvidia(1)
    for env in ({"ACCEL_WIDGET_RECORD": "false"}, {"XDG_STATE_HOME": "/proc/nowhere"}):
        with start(machine, "sh", "-c", "exit 7", **env) as job:
            assert job.wait(60) == 7
        await_the_recorder(machine)
    assert not machine.runs_folder.exists()


def test_a_containers_first_process_adopts_no_recorder(machine):
    wrapper = [shutil.which("unshare"), "--pid", "--fork", "--mount-proc"]
    if not wrapper[0] or subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("no PID namespace can be made")
    code = "import os, psutil; print(os.getpid(), psutil.Process().children())"
    with start(machine.nvidia(1), sys.executable, "-c", code, wrapper=wrapper) as job:
        assert job.stdout.read() == b"1 []\n"
