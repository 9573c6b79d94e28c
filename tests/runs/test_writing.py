"""What a kernel writes, and how it fares on a disk that is full, read-only or hung."""

import os
import signal
import stat
import time

import psutil
import pytest

from rig import GIB, until
from rig.kernel import is_gone, writer_of
from rig.usage import row_of, samples

pytestmark = pytest.mark.slow
SLEEP = "import time; time.sleep(0.7)"


def files(machine):
    return list(machine.runs_folder.glob("*.jsonl"))


def the_file(machine):
    (file,) = until(lambda: files(machine))
    return file


def test_the_files_are_private_and_hold_no_secret_and_no_path(machine, start_kernel):
    state = machine.notebooks / "state"
    kernel = start_kernel(
        XDG_STATE_HOME=str(state), JPY_SESSION_NAME="/clients/hunter2/a.ipynb", KEY="hunter2"
    )
    kernel.run("import os; os.umask(0)")
    kernel.attempt(f"login = print\n{SLEEP}  # hunter2\nlogin('hunter2', 1 / 0)")
    kernel.run(f"!echo hunter2\n{SLEEP}")
    until(lambda: '"echo' in "".join(file.read_text() for file in state.rglob("*.jsonl")).replace("!", ""))
    for path in (state / "accel-widget").rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
        assert path.is_dir() or "hunter2" not in path.read_text()
    assert not machine.runs_folder.exists()


def test_the_file_is_the_one_store(machine, start_kernel):
    kernel = start_kernel()
    kernel.run("first = 1")
    kernel.run("%config Accel.pause_after = 0.3")
    process = psutil.Process(kernel.pid)
    until(lambda: not process.children())
    file = the_file(machine)
    file.write_text(file.read_text().replace("first = 1", "other = 2"))
    assert row_of(kernel, "first", "cpu")["source"] == "other = 2"


@pytest.mark.parametrize(
    ("arguments", "cells"),
    [
        (["--Accel.record=False"], ["%load_ext accel_widget", SLEEP]),
        ([], ["%load_ext accel_widget\n%config Accel.record = False", SLEEP]),
        ([], ["%load_ext accel_widget", "%config Accel.record = False", SLEEP]),
        ([], ["%load_ext accel_widget\n%accel", "%accel info"]),
    ],
)
def test_nothing_is_written_with_recording_off_or_by_a_notebook_that_only_looks(
    machine, start_kernel, arguments, cells
):
    kernel = start_kernel("--Accel.interval=0.1", *arguments, load=False)
    for cell in cells:
        kernel.run(cell)
    kernel.listen(1)
    kernel.manager.shutdown_kernel(restart=True)
    assert not (machine.runs_folder.parents[1]).exists()


@pytest.mark.parametrize("way", ["%config Accel.pause_after = 0.3", "%config Accel.record = False"])
def test_the_writer_ends_at_the_pause_or_with_recording_off_and_comes_back(machine, start_kernel, way):
    kernel = start_kernel()
    family = until(
        lambda: (writer := writer_of(kernel.pid)) and writer.children() and [writer, *writer.children()]
    )
    kernel.run(way)
    until(lambda: all(map(is_gone, family)))
    written = the_file(machine).stat()
    kernel.listen(2)
    assert the_file(machine).stat().st_mtime_ns == written.st_mtime_ns
    assert machine.history()["runs"][0]["status"] == ("running" if "pause" in way else "ended")
    kernel.run("%config Accel.record = True")
    kernel.begin("import os, time; time.sleep(0.5); os._exit(5)")
    until(lambda: machine.history()["runs"][0]["cause"] == "exited")


def test_a_kill_loses_no_more_than_two_samples(machine, start_kernel):
    kernel = start_kernel("--Accel.interval=1", load=False)
    kernel.run("%load_ext accel_widget")
    kernel.begin("while True: pass")
    until(lambda: files(machine) and the_file(machine).read_text().count('["cpu",') > 2)
    family = [psutil.Process(kernel.pid), *psutil.Process(kernel.pid).children(recursive=True)]
    killed_at = time.time()
    for process in reversed(family):
        process.kill()
    until(lambda: all(map(is_gone, family)))
    assert killed_at - machine.history("previous")["samples"][-1]["time"] < 3


def test_where_nothing_can_be_written_the_history_lasts_until_a_restart(machine, start_kernel):
    kernel = start_kernel(XDG_STATE_HOME="/proc/nowhere")
    assert kernel.run(SLEEP).text == ""
    assert row_of(kernel, "import time", "cpu")["seconds"] >= 0.7
    until(lambda: "cannot be written to /proc/nowhere" in kernel.run("%accel history").text)
    first = samples(kernel, "cpu")[0]
    kernel.run("import accel_widget.runs.outbox as outbox; outbox._MOST_UNWRITTEN = 12_000")
    kernel.run("while not accel_widget._session().run.outbox.has_dropped: time.sleep(0.1)")
    assert samples(kernel, "cpu")[0] == first
    assert row_of(kernel, "import time", "cpu")["seconds"] >= 0.7


def test_a_disk_that_fills_loses_nothing_once_it_has_room_and_makes_no_restart_a_death(machine, start_kernel):
    kernel = start_kernel()
    kernel.run("import accel_widget.runs.outbox as outbox; outbox._RETRY = 0.5")

    def fill():
        writer = until(lambda: files(machine) and writer_of(kernel.pid))
        room = the_file(machine).stat().st_size + 20
        for process in (psutil.Process(kernel.pid), writer):
            process.rlimit(psutil.RLIMIT_FSIZE, (room, -1))
        until(lambda: '"state":"full"' in the_file(machine).read_text())

    fill()
    psutil.Process(kernel.pid).rlimit(psutil.RLIMIT_FSIZE, (-1, -1))
    assert kernel.run("meanwhile = 1").text == ""
    until(lambda: [row["source"] for row in machine.history("kernel")["cells"]].count("meanwhile = 1") == 1)
    fill()
    kernel.restart()
    assert kernel.run("%load_ext accel_widget").displays == []
    assert machine.history()["runs"][-1]["status"] == "ended"


def test_a_writer_that_hangs_holds_up_no_cell_and_loses_nothing(machine, start_kernel):
    machine.nvidia(8)
    kernel = start_kernel()
    writer = until(lambda: files(machine) and writer_of(kernel.pid))
    writer.suspend()
    try:
        for number in range(300):  # Several times what a pipe takes.
            kernel.run(f"x = {number}")
        machine.set("nvidia:0", used=GIB, compute=f"{kernel.pid}:{GIB}")
        assert "1.0 GiB" in kernel.run("%%accel\nx = 300").displays[0]["text/plain"]
        mine = [
            row["source"] for row in kernel.value("accel_widget.history().cells") if row["device"] == "cpu"
        ]
    finally:
        writer.resume()
    assert mine[1:] == [f"x = {number}" for number in range(301)]
    until(lambda: "x = 300" in [row["source"] for row in machine.history("kernel")["cells"]])
    assert [row["source"] for row in machine.history("kernel")["cells"] if row["device"] == "cpu"][
        :302
    ] == mine


def test_a_killed_writer_is_replaced_and_a_deleted_file_is_begun_again(machine, start_kernel):
    kernel = start_kernel()
    os.kill(until(lambda: files(machine) and writer_of(kernel.pid)).pid, signal.SIGKILL)
    kernel.run("after_the_kill = 1")
    until(lambda: "after_the_kill = 1" in the_file(machine).read_text())
    the_file(machine).unlink()
    kernel.run("after_deleting = 1")
    until(lambda: files(machine) and "after_deleting = 1" in the_file(machine).read_text())
    assert machine.history()["runs"][0]["status"] == "running"


def test_interrupt_spares_the_writer_and_a_later_kill_is_still_a_death(machine, start_kernel):
    kernel = start_kernel()
    writer = until(lambda: writer_of(kernel.pid))
    for _ in range(20):
        kernel.manager.interrupt_kernel()
        time.sleep(0.02)
    until(lambda: files(machine))
    assert writer_of(kernel.pid) == writer
    os.kill(kernel.pid, signal.SIGKILL)
    until(lambda: is_gone(writer))
    assert machine.history()["runs"][0]["cause"] == "killed"


def test_a_long_run_is_thinned_as_it_goes(machine, start_kernel):
    kernel = start_kernel()
    kernel.run("first = 1")
    file = the_file(machine)
    with file.open("a") as opened:
        opened.write("a damaged line\n" * 100_000)
    until(lambda: file.stat().st_size < 100_000)
    kernel.run("second = 1")
    sources = [row["source"] for row in kernel.value("accel_widget.history().cells")]
    assert sources[1:] == ["first = 1", "second = 1"]
    times = [sample["time"] for sample in samples(kernel, "cpu")]
    assert times == sorted(set(times))
