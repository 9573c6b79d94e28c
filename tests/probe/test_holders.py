import os
import pwd
import shutil
import subprocess
import time
from dataclasses import replace

import pytest

from accel_widget.probe.holders import Holders, _from_psutil

from rig import GIB


@pytest.mark.slow
def test_holders_show_process_user_age_and_notebook_and_mark_our_own(machine, start_kernel):
    machine.nvidia(1)
    ours, theirs = start_kernel(), start_kernel(load=False, JPY_SESSION_NAME="/home/x/sft/llama.ipynb")
    child = ours.value("__import__('subprocess').Popen(['sh', '-c', 'read line'], stdin=-1).pid")
    gone = 2**22 + 1
    machine.set(
        "nvidia:0", used=4 * GIB, compute=" ".join(f"{p}:{GIB}" for p in (ours.pid, child, theirs.pid, gone))
    )
    holders = ours.snapshot()["devices"][0]["holders"]
    assert [(h["own"], h["notebook"]) for h in holders] == [
        (True, None),
        (True, None),
        (False, "llama.ipynb"),
        (False, None),
    ]
    assert (holders[2]["user"], holders[3]["name"]) == (pwd.getpwuid(os.getuid()).pw_name, None)
    assert holders[2]["name"].startswith("python")
    assert -2 < time.time() - holders[2]["started"] < 120
    text = ours.run("%accel info").displays[0]["text/plain"]
    for title in (
        "This notebook (",
        "Started by this notebook (",
        "llama.ipynb (",
        f"Unidentified process (PID {gone})",
    ):
        assert title in text


def test_proc_and_psutil_describe_a_holder_alike(machine):
    """psutil stands in for /proc on macOS and Windows."""
    program = machine.root / "a-name-longer-than-linux-keeps"
    program.symlink_to(shutil.which("cat"))
    with subprocess.Popen(
        [program], stdin=-1, stdout=-1, bufsize=0, env={"JPY_SESSION_NAME": "a.ipynb"}
    ) as cat:
        cat.stdin.write(b"\n")
        cat.stdout.readline()
        ours, theirs = Holders(os.getppid()).describe(cat.pid, None), _from_psutil(cat.pid, os.getppid())
    assert ours == replace(theirs, started=pytest.approx(theirs.started, abs=2))
    assert (ours.name, ours.notebook, ours.own) == (program.name, "a.ipynb", True)
