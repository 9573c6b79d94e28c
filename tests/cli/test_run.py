import contextlib
import json
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
from itertools import combinations

import psutil
import pytest

from accel_widget.cli.run import CommandError, Messages, find, short_name
from accel_widget.cli.run import run as run_command
from accel_widget.vendors import VENDORS

from rig import GIB, column, until
from rig.kernel import is_gone, probes_of
from rig.machine import stand_in
from rig.terminal import Terminal

RUN = [sys.executable, "-m", "accel_widget", "run"]
SAY_MASK = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def run(machine, *arguments, **env):
    command, env = [*RUN, *arguments], {**machine.env, **env}
    return subprocess.run(command, env=env, cwd=machine.notebooks, capture_output=True, text=True, timeout=90)


@contextlib.contextmanager
def started(machine, *arguments, **env):
    with subprocess.Popen(
        [*RUN, *arguments], env={**machine.env, **env}, cwd=machine.notebooks, **PIPES
    ) as job:
        try:
            yield job
        finally:
            job.kill()


def test_a_claim_is_named_for_the_program_and_its_script_and_nothing_else(tmp_path):
    (script := tmp_path / "train.py").touch()
    assert short_name(["/env/bin/python", "-u", str(script), "--token", "hush"]) == "python train.py"
    assert short_name(["python3", "-m", "pkg.fit", str(script)]) == "python3 pkg.fit"
    assert short_name(["torchrun", "--standalone", str(script)]) == "torchrun train.py"
    assert short_name(["serve", "-m", "hush", "--key", "hush.sh"]) == "serve"


def test_a_claim_made_through_env_is_named_for_the_program_after_it():
    assert short_name(["env", "HF_TOKEN=hush", "python", "train.py"]) == "python train.py"


def test_a_wait_leaves_whole_lines_and_no_clock_in_a_log(capfd):
    for text in ("None is free.\nWaiting: 0:00", "", "\rWaiting: 0:01", "", "\n"):
        Messages().write(text)
    assert capfd.readouterr() == ("", "accel-widget: None is free.\nWaiting: 0:00\n")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("-n 2 --wait 1h sh -c hush", 125, ":\naccel-widget run -n 2 --wait 1h -- COMMAND\n"),
        ("nvidia:0 fit --token hush", 125, ":\naccel-widget run nvidia:0 -- COMMAND\n"),
        ("fit hush --key=hush -- sh", 125, ":\naccel-widget run -- COMMAND\n"),
        ("0 --", 125, ":\naccel-widget run 0 -- COMMAND\n"),
        ("--wiat 1h -- sh", 125, "There is no option --wiat."),
        ("--token=hush fit", 125, "There is no option --token."),
        ("-phush -- sh", 125, "There is no option -p."),
        (
            "-- HF_TOKEN=hush sh",
            125,
            "use env:\naccel-widget run -- env HF_TOKEN=… COMMAND\n",
        ),
        ("0 -- A=/hush B=hush sh", 125, "run 0 -- env A=… B=… COMMAND\n"),
        ("HF_TOKEN=hush -- sh", 125, "run -- env HF_TOKEN=… COMMAND\n"),
        ("--wait HF_TOKEN=hush sh", 125, "env HF_TOKEN=… COMMAND\n"),
        ("-- 'fit --token hush'", 127, "'fit …' cannot be run. Give the program and each argument"),
        ("-- ./no hush", 127, "'./no' was not found"),
        ("--wait 1h -- ./no", 127, "accel-widget: './no' was not found.\n"),
    ],
)
def test_a_mistake_is_refused_before_any_device_is_read(line, status, words, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # pytest keeps its Ctrl-C.
    assert run_command(shlex.split(line), {}) == status
    output, said = capsys.readouterr()
    assert (output, words in said, "hush" in said) == ("", True, False), said


def test_what_cannot_be_run_has_a_shells_status(tmp_path, monkeypatch):
    (tmp_path / "plain").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    for program, status in {"": 127, "no": 127, "./no": 127, "plain": 126, str(tmp_path): 126}.items():
        with pytest.raises(CommandError) as raised:
            find(program)
        assert raised.value.status == status


@pytest.mark.slow
def test_the_command_finds_everything_as_without_us_but_for_the_pin(machine):
    cat, ls = shutil.which("cat"), shutil.which("ls")
    machine.write(
        "/bin/look", f"{cat} /proc/$$/environ; {ls} /proc/$$/fd; {cat}; echo said >&2; exit 7"
    ).chmod(0o755)
    env = {name: value for name, value in machine.nvidia(2).env.items() if name != "LANG"}

    def inherited():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    def alone_and_pinned(*command, shell=()):
        with open(os.devnull) as extra:
            options = {"input": "typed", "capture_output": True, "text": True, "pass_fds": [extra.fileno()]}
            lines = [*shell, *command], [*RUN, "1", "--", *command]
            return [subprocess.run(line, env=env, preexec_fn=inherited, **options) for line in lines]

    alone, pinned = alone_and_pinned(machine.root / "bin/look", shell=["sh"])  # It has no #! line.
    pin = {"CUDA_VISIBLE_DEVICES=1", "CUDA_DEVICE_ORDER=PCI_BUS_ID"}
    assert set(pinned.stdout.split("\0")) == {*alone.stdout.split("\0"), *pin}
    assert (pinned.returncode, alone.stdout[-5:], pinned.stderr[-5:]) == (7, "typed", "said\n")
    assert pinned.stderr.startswith("accel-widget: Pinned nvidia:1 as cuda:0.\n")
    alone, pinned = alone_and_pinned(
        shutil.which("grep"), "-E", "^(Sig(Blk|Ign|Cgt)|Threads)", "/proc/self/status"
    )
    assert pinned.stdout == alone.stdout != ""


@pytest.mark.slow
def test_the_claim_lasts_as_long_as_the_command_whatever_that_pins(machine):
    machine.nvidia(2)
    script = "import accel_widget\naccel_widget.pin('auto'); accel_widget.unpin(); print(flush=True); input()"
    (machine.notebooks / "train.py").write_text(script)
    with started(machine, "-n", "2", "--", *RUN, "--", sys.executable, "train.py") as job:
        assert job.stdout.readline() == "\n"
        assert machine.text().count(f"pinned by {os.path.basename(sys.executable)} ") == 2
        assert f" train.py (PID {job.pid})\n" in machine.text()
        with started(machine, "--wait", "1m", "--", *SAY_MASK) as waiting:
            assert "You asked for 1 free device, but none is free" in waiting.stderr.readline()
            job.kill()  # It stays a zombie, since nobody waits for it yet.
            output, said = waiting.stdout.read(), waiting.stderr.read()
            waiting.wait()
    assert (waiting.returncode, output, said.count("Waiting for")) == (0, "0\n", 1)
    assert re.findall(r"%[a-z]|unpin\(|kernel", said) == []


@pytest.mark.slow
def test_no_probe_is_left_to_the_command_and_its_signals_are_its_own(machine):
    machine.nvidia(2).fail("nvidia:0", "hang")
    with started(
        machine, "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES; read x", ACCEL_WIDGET_TIMEOUT="1"
    ) as job:
        assert job.stdout.readline().strip()
        assert psutil.Process(job.pid).children() == []
        job.terminate()
        assert job.wait(20) == -signal.SIGTERM


@pytest.mark.slow
def test_ctrl_c_ends_a_wait_that_shows_its_clock(machine):
    machine.nvidia(1).set("nvidia:0", used=70 * GIB, compute=f"{machine.start('/dev/nvidia0')}:{70 * GIB}")
    with contextlib.closing(Terminal([*RUN, "--wait", "1h", "--", *SAY_MASK], machine.env)) as terminal:
        terminal.until(lambda text: "\rWaiting for 1 free device: 0 so far, 0:0" in text)
        probes = probes_of(terminal.process.pid)
        terminal.type("\x03")
        assert terminal.process.wait(20) == -signal.SIGINT
        assert ("Traceback" in terminal.read(), "%accel" in terminal.read()) == (False, False)
        until(lambda: all(map(is_gone, probes)))


@pytest.mark.slow
def test_twenty_at_once_on_eight_gpus_all_finish_and_never_share_one(machine):
    machine.nvidia(8)
    date = f"{shutil.which('date')} +%s.%N"
    work = ["sh", "-c", f"echo $CUDA_VISIBLE_DEVICES; {date}; {shutil.which('sleep')} 2; {date}"]
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(started(machine, "--wait", "3m", "--", *work)) for _ in range(20)]
        outputs = [job.communicate(timeout=200) for job in jobs]
    assert [job.returncode for job in jobs] == [0] * 20
    assert any("Waiting for" in said for _, said in outputs)
    turns = [(gpu, float(began), float(ended)) for gpu, began, ended in (o.split() for o, _ in outputs)]
    assert {gpu for gpu, *_ in turns} == set("01234567")
    assert [(a, b) for a, b in combinations(turns, 2) if a[0] == b[0] and a[1] < b[2] and b[1] < a[2]] == []


@pytest.mark.slow
def test_it_stays_within_the_pin_of_its_notebook_and_off_that_of_another(machine, start_kernel):
    machine.nvidia(4)
    kernel, line = start_kernel(), shlex.join(RUN)
    kernel.run(f"%accel pin 2,3\ninside = !{line} -n 2 -- sh -c 'set'\noutside = !{line} 0 -- sh -c set")
    assert "CUDA_VISIBLE_DEVICES='2,3'" in kernel.value("list(inside)")
    (refusal,) = kernel.value("list(outside)")
    assert refusal.startswith("accel-widget: nvidia:0 is outside this command's allocation")

    # From another shell, a job keeps off the notebook's devices, and the notebook off the job's.
    with started(machine, "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES; read x") as job:
        assert job.stdout.readline() == "0\n"
        assert f"pinned by sh (PID {job.pid})" in kernel.run("%accel info").displays[0]["text/plain"]
        assert "Pinned nvidia:1 as" in kernel.run("%accel pin auto -n 3").text


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, vendor in VENDORS.items() if vendor.variables])
def test_every_vendor_that_can_be_pinned(name, machine):
    last = stand_in(name).idle(machine)[-1]
    result = run(machine, last, "--", *RUN[:-1], "info", "--json")
    document = json.loads(result.stdout)
    assert [
        id_
        for id_, is_seen in zip(column(document, "id"), column(document, "visible"), strict=True)
        if is_seen
    ] == [last]
    assert (document["findings"], "notebook" in result.stderr, "kernel" in result.stderr) == (
        [],
        False,
        False,
    )


@pytest.mark.slow
def test_refusals_say_what_to_type_and_run_nothing(machine):
    assert run(machine, "--or-cpu", "--", "sh", "-c", "exit 3").returncode == 3
    assert "To carry on without one, add --or-cpu." in run(machine, "--", *SAY_MASK).stderr
    machine.nvidia(2)
    machine.write("/bin/lost", "#!/no/such/python\n").chmod(0o755)
    machine.write("/bin/foreign", "\x7fELF\0\0").chmod(0o755)
    for line, (status, words) in {
        "-n 3 --wait 1h -- sh": (125, "can never fit: this command's allocation is nvidia:0"),
        "cuda:1 -- sh x": (125, ":\naccel-widget run nvidia:1 -- COMMAND\n"),
        "fast -- sh": (125, "The ids on this machine are: nvidia:0, nvidia:1.\n"),
        "-- lost": (127, "'lost' or its interpreter was not found"),
        "-- foreign": (126, "'foreign' cannot be run: Exec format error"),
    }.items():
        result = run(machine, *line.split())
        assert (result.returncode, result.stdout, words in result.stderr) == (status, "", True), result.stderr


HOLD = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES; read x"]


def folder_name():
    return f"accel-widget-{os.getuid()}-{platform.node()}"


@pytest.mark.slow
def test_a_sweep_with_min_free_takes_turns(machine):
    machine.nvidia(2)
    date = f"{shutil.which('date')} +%s.%N"
    work = ["sh", "-c", f"echo $CUDA_VISIBLE_DEVICES; {date}; {shutil.which('sleep')} 0.7; {date}"]
    line = ["--min-free", "60GB", "--wait", "2m", "--", *work]
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(started(machine, *line, ACCEL_WIDGET_INTERVAL="0.2")) for _ in range(6)]
        outputs = [job.communicate(timeout=150)[0].split() for job in jobs]
    turns = [(gpu, float(began), float(ended)) for gpu, began, ended in outputs]
    assert {gpu for gpu, *_ in turns} == {"0", "1"}
    assert [(a, b) for a, b in combinations(turns, 2) if a[0] == b[0] and a[1] < b[2] and b[1] < a[2]] == []


@pytest.mark.slow
def test_a_job_that_has_taken_its_room_is_not_counted_twice(machine):
    machine.nvidia(1)
    with started(machine, "--min-free", "30g", "--", *HOLD) as job:
        assert job.stdout.readline() == "0\n"
        assert "30.0 GiB claimed but not yet" in run(machine, "--min-free", "55g", "--", *SAY_MASK).stderr
        machine.set("nvidia:0", used=30 * GIB, compute=f"{job.pid}:{30 * GIB}")
        assert run(machine, "--min-free", "45g", "--", *SAY_MASK).stdout == "0\n"


@pytest.mark.slow
def test_jobs_see_each_other_whatever_their_tmpdir_and_whoever_takes_our_folders_name(machine):
    machine.nvidia(4)
    taken = machine.root / "tmp" / folder_name()
    with contextlib.ExitStack() as stack:

        def next_job(temporary):
            return stack.enter_context(started(machine, "--", *HOLD, TMPDIR=temporary)).stdout.readline()

        taken.mkdir()
        taken.chmod(0o777)
        assert [next_job("/no/such"), next_job(str(machine.notebooks))] == ["0\n", "1\n"]
        taken.rmdir()
        assert [next_job(""), next_job("/proc/sys")] == ["2\n", "3\n"]


@pytest.mark.slow
def test_it_refuses_to_choose_where_claims_cannot_be_kept(machine):
    machine.nvidia(2).write(f"/tmp/{folder_name()}")
    for options in ([], ["--wait", "1h"], ["--or-cpu"]):
        result = run(machine, *options, "--", *SAY_MASK, HOME="/proc/sys")
        assert (result.returncode, result.stdout) == (125, "")
        assert result.stderr.startswith("accel-widget: Claims cannot be kept")
    named = run(machine, "1", "--", *SAY_MASK, HOME="/proc/sys")
    assert (named.stdout, named.stderr.endswith("Another job may choose the same device.\n")) == ("1\n", True)
    (machine.root / "dev/shm").mkdir()
    assert run(machine, "--", *SAY_MASK, HOME="/proc/sys").stdout == "0\n"


@pytest.mark.slow
def test_visitors_do_not_see_which_job_has_claimed_a_device(machine, start_kernel):
    machine.nvidia(1)
    with started(machine, "--", *HOLD) as job:
        assert job.stdout.readline() == "0\n"
        assert f"by sh (PID {job.pid})" in str(start_kernel().run("%accel info").displays)
        assert f"by PID {job.pid}" in str(start_kernel(VOILA_PREHEAT="False").run("%accel info").displays)


@pytest.mark.slow
def test_a_size_or_a_time_can_have_several_words(machine):
    done = run(machine.nvidia(1), "--min-free", "20", "GB", "--wait", "1h", "30m", "--", *SAY_MASK)
    assert (done.returncode, done.stdout) == (0, "0\n"), done.stderr
