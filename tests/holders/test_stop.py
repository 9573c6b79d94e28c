import os
import pty
import shutil
import subprocess
import sys

import psutil
import pytest

from accel_widget.holders.survey import why_not_to_stop

from rig import until
from rig.kernel import is_gone

pytestmark = pytest.mark.slow
as_root = pytest.mark.skipif(os.getuid() != 0, reason="needs root")
ASK = """
from accel_widget.holders.stopping import ask_to_stop, stop
from accel_widget.session.kernel import session
others = session().others
"""


def is_alive(pid):
    return psutil.pid_exists(pid) and not is_gone(psutil.Process(pid))


def refusal(holders, pid, *options):
    reply = holders.command("stop", pid, "--yes", *options)
    assert (reply.returncode, is_alive(pid)) == (1, True), reply
    return reply.stderr


def answering(kernel, code, answer, meanwhile=lambda: None):
    request = kernel.begin(code, allow_stdin=True)
    prompt = kernel.client.get_stdin_msg(timeout=30)["content"]["prompt"]
    meanwhile()
    kernel.client.input(answer)
    return prompt, kernel.finish(request)


def test_it_says_what_will_be_lost_asks_and_reports_the_memory_back(holders, start_kernel):
    pid = holders.hold(holders.start("--token", "hunter2", first="os.fork() or signal.pause()"), 40)
    holders.adopt(psutil.Process(pid).children()[0].pid)
    holders.hold(holders.start(), 5)
    kernel = start_kernel()
    prompt, declined = answering(kernel, f"%accel stop {pid}", "")
    assert (prompt, declined.status, is_alive(pid)) == (f"Stop PID {pid}? [y/N] ", "ok", True)
    for words in (
        "holds 40.0 GiB on nvidia:0",
        "--token …",
        "SIGTERM",
        "not written to disk is lost",
        "1 child",
    ):
        assert words in declined.text
    assert f"(PID {os.getpid()}), may start it again" in declined.text

    asking = kernel.begin(f"%accel stop {pid}", allow_stdin=True)
    kernel.client.get_stdin_msg(timeout=30)
    kernel.manager.interrupt_kernel()
    assert kernel.finish(asking).error["traceback"] == ["StopError: Nothing was stopped."]

    unasked = kernel.finish(kernel.begin(f"%accel stop {pid}", allow_stdin=False))
    assert unasked.error["evalue"].endswith(f"nobody to ask. To go ahead:\n%accel stop {pid} --yes")
    assert (len(unasked.error["traceback"]), is_alive(pid)) == (1, True)
    for line in ("", "0", "-1", "1 2", "python", "1" * 30):
        assert "stop takes one PID" in kernel.refusal(f"%accel stop {line}")

    kernel.run(f"holder = accel_widget.snapshot().devices[0].holders[0]; assert holder.pid == {pid}")
    _, agreed = answering(kernel, "%accel stop {holder}", "y")
    assert agreed.text.endswith("nvidia:0 got 40.0 GiB back, and has 74.2 GiB free of 79.6 GiB.\n")
    assert not is_alive(pid)


def test_a_shell_asks_on_its_terminal_and_refuses_without_one(holders):
    pid = holders.hold(holders.start(first="signal.signal(signal.SIGTERM, lambda *_: os._exit(0))"), 40)
    psutil.Process(pid).suspend()  # As by Ctrl-Z.
    unasked = holders.command("stop", pid)
    assert (unasked.returncode, is_alive(pid)) == (1, True)
    assert unasked.stderr.endswith(f"\naccel-widget stop {pid} --yes\n")
    assert holders.command("stop", "all").returncode == 2
    for answer, status in ((b"n\n", 1), (b"yes\n", 0)):
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        command = [sys.executable, "-m", "accel_widget", "stop", str(pid)]
        result = subprocess.run(command, env=holders.machine.env, stdin=theirs, stdout=theirs, timeout=60)
        assert f"Stop PID {pid}? [y/N]" in os.read(ours, 9999).decode()
        os.close(ours), os.close(theirs)
        assert (result.returncode, is_alive(pid)) == (status, bool(status))


def test_one_that_ignores_sigterm_is_killed_only_when_that_is_chosen(holders):
    pid = holders.hold(holders.start(first="signal.signal(signal.SIGTERM, signal.SIG_IGN)"), 40)
    impatient = (
        "from accel_widget.holders import stopping; stopping._TO_END = 0.3\n"
        f"try: stop(ask_to_stop({pid}, others, kill=False), others)\n"
        "except stopping.StopError as error: print(error)"
    )
    assert holders.machine.python("-c", ASK + impatient).endswith(
        f"In a terminal:\naccel-widget stop {pid} --kill\n"
    )
    assert is_alive(pid)
    killed = holders.command("stop", pid, "--kill", "--yes")
    assert (killed.returncode, is_alive(pid)) == (0, False)
    assert "SIGKILL, and cannot save" in killed.stdout
    assert killed.stdout.endswith("nvidia:0 got 40.0 GiB back, and is free.\n")


def test_memory_that_a_forked_worker_keeps_is_not_called_back(holders):
    pid = holders.start(first="os.fork() or signal.pause()")
    worker = holders.adopt(psutil.Process(pid).children()[0].pid)
    holders.hold(pid, 40, kept_by=[pid, worker])
    reply = holders.command("stop", pid, "--yes")
    assert (reply.returncode, is_alive(pid), "Stopped" in reply.stdout) == (1, False, False)
    assert "has ended, but the memory of nvidia:0 is not back" in reply.stderr
    assert f"(PID {worker}, parent has ended): a suspect" in reply.stderr
    assert holders.command("stop", worker, "--yes").stdout.endswith("got 40.0 GiB back, and is free.\n")


def test_memory_that_cannot_be_read_is_not_called_back(holders):
    pid, _ = holders.hold(holders.start(), 40), holders.hold(holders.start(), 5)
    holders.set("nvidia:0", nvmlDeviceGetMemoryInfo=3, nvmlDeviceGetMemoryInfo_v2=3)
    reply = holders.command("stop", pid, "--yes")
    assert (reply.returncode, is_alive(pid), "Stopped" in reply.stdout) == (1, False, False)
    assert "the memory of nvidia:0 is not known to be back" in reply.stderr


def test_the_question_about_a_server_says_that_its_kernels_end_too(holders):
    server = holders.server()
    server.open("train.ipynb")
    asked = holders.command("stop", holders.hold(server.process.pid, 1))
    assert "It has started a Jupyter kernel, which ends with it." in asked.stdout
    assert server.process.poll() is None


def test_what_is_no_holder_a_display_server_this_kernel_and_its_ancestors_are_refused(holders, start_kernel):
    assert "is not listed" in refusal(holders, holders.start())
    desktop = holders.start(first="import ctypes; ctypes.CDLL(None).prctl(15, b'gnome-shell')")
    assert "display server" in refusal(holders, holders.hold(desktop, 1), "--kill")
    mps = holders.start(first="import ctypes; ctypes.CDLL(None).prctl(15, b'nvidia-cuda-mps-server')")
    assert "MPS server" in why_not_to_stop(mps, own_ancestors=())
    assert "started from it" in refusal(holders, holders.hold(os.getpid(), 1))
    kernel = start_kernel()
    holders.hold(kernel.pid, 1)
    assert "it is this kernel" in kernel.refusal(f"%accel stop {kernel.pid} --yes")
    line = f"!{sys.executable} -m accel_widget stop {kernel.pid} --yes"
    assert "started from it" in kernel.run(line).text
    zombie = subprocess.Popen([sys.executable, "-c", ""])
    until(lambda: not is_alive(zombie.pid))
    holders.hold(desktop, 1, listed_as=zombie.pid)
    assert "already ended" in holders.command("stop", zombie.pid, "--yes").stderr
    zombie.wait()


@as_root
@pytest.mark.parametrize("change", ["os.setuid(65534)", "os.seteuid(65534)", "os.setreuid(65534, 0)"])
def test_another_users_process_is_refused_even_to_root(holders, change):
    assert "another user's" in refusal(holders, holders.hold(holders.start(first=change), 40), "--kill")


@as_root
def test_a_process_in_another_pid_namespace_is_refused(holders):
    outer = holders.start(wrapper=[shutil.which("unshare"), "--pid", "--fork", "--kill-child"])
    inner = psutil.Process(outer).children()[0].pid
    assert "another container" in refusal(holders, holders.hold(inner, 40))


def test_in_a_container_the_hosts_pid_never_reaches_its_namesake(holders):
    holders.machine.contain()
    real = holders.start()
    no_gpu, other_gpu = holders.start(node="../driver"), holders.start(node="nvidia1")
    for namesake in (no_gpu, other_gpu):
        holders.hold(real, 20, listed_as=namesake)
        assert "outside this container" in refusal(holders, namesake)
    document = holders.ps()
    assert [(row["name"], row["command"]) for row in document["holders"]] == [(None, None)] * 2
    assert [row["pid"] for row in document["suspects"]] == [real]
    assert holders.command("stop", real, "--yes").stdout.endswith("got 40.0 GiB back, and is free.\n")


REUSE = """
import os, subprocess, sys, time
from accel_widget.holders.stopping import StopError
def start():
    return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
first = start()
with open(os.environ["ACCEL_WIDGET_TEST_ROOT"] + "/driver", "r+") as driver:
    rest = driver.read().replace("nvidia:0.used=0", f"nvidia:0.used={2**30}")
    driver.seek(0)
    driver.write(f"nvidia:0.compute={first.pid}:{2**30}\\n{rest}")
question = ask_to_stop(first.pid, others, kill=True)
first.kill(), first.wait()
with open("/proc/sys/kernel/ns_last_pid", "w") as last:
    last.write(str(first.pid - 1))
second = start()
assert second.pid == first.pid
try:
    stop(question, others)
except StopError as error:
    print(error, second.poll())
"""


@as_root
def test_a_yes_does_not_reach_the_next_process_with_that_pid(holders):
    # In a namespace of its own, the test can say which PID comes next.
    wrapper = [shutil.which("unshare"), "--pid", "--fork", "--mount-proc"]
    said = holders.machine.python("-c", ASK + REUSE, wrapper=wrapper)
    assert said.endswith("has ended, so nothing was stopped. None\n")


def test_a_yes_expires_and_is_void_once_the_process_has_let_go(holders, start_kernel):
    pid, kernel = holders.start(), start_kernel()
    holders.set("nvidia:0", used=2**30, compute=f"{pid}:{2**30}")
    kernel.run(f"{ASK}question = ask_to_stop({pid}, others, kill=False)")
    late = "stop(question._replace(asked_at=question.asked_at - 61), others)"
    assert "over 60 s old" in kernel.refusal(late)
    _, cell = answering(
        kernel, f"%accel stop {pid}", "y", lambda: holders.set("nvidia:0", used=0, compute=None)
    )
    assert ("is not listed" in cell.error["evalue"], is_alive(pid)) == (True, True)


def test_the_button_asks_and_only_the_answer_to_its_last_question_counts(holders, start_kernel):
    pid, kernel = holders.hold(holders.start(), 40), start_kernel()
    holders.hold(kernel.pid, 1)
    widget = kernel.run("%accel").widget
    frame = kernel.frame(lambda frame: len(frame["view"]["cards"][0]["holders"]) == 2)
    targets = {holder["pid"]: holder["stop"] for holder in frame["view"]["cards"][0]["holders"]}
    assert targets[kernel.pid] is None

    def click(kind, target):
        return kernel.click(widget, kind, target)["answer"]

    assert "has ended" in click("stop", f"{pid}:1")["text"]
    first, second = click("stop", targets[pid]), click("stop", targets[pid])
    assert "not written to disk is lost" in second["text"]
    for void in (first["confirm"], targets[pid], str(pid)):
        assert "no longer open" in click("confirm-stop", void)["text"]
    assert is_alive(pid)
    assert "nvidia:0 got 40.0 GiB back" in click("confirm-stop", second["confirm"])["text"]
    assert "no longer open" in click("confirm-stop", second["confirm"])["text"]

    other = holders.hold(holders.start(), 40)
    widget = kernel.run("%accel demo").widget
    answer = click("stop", f"{other}:{int(psutil.Process(other).create_time())}")
    assert (answer["confirm"], "simulation" in answer["text"], is_alive(other)) == (None, True, True)
