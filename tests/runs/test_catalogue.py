"""Reading, listing and deleting runs, from a terminal and from another notebook."""

import csv
import json
import os
import re
import subprocess
import sys
import time

import nbformat
import pytest

from accel_widget.runs import catalogue, folder
from accel_widget.runs.run import thin
from accel_widget.usage.record import UsageRecord, history_of

from rig import CHECKOUT, GIB, until
from rig.history import HOSTILE, START, fine_tune, save, week


def history(machine, *arguments):
    command = [sys.executable, "-m", "accel_widget", "history", *arguments]
    return subprocess.run(command, env=machine.env, cwd=machine.notebooks, capture_output=True, text=True)


def loaded(file):
    return history_of(catalogue.load(str(file)).run.record)


def test_a_record_comes_back_from_its_file_as_it_was(machine):
    back, original = loaded(save(machine, fine_tune())), history_of(fine_tune())
    assert back.samples == original.samples
    assert back.cells[:-1] == original.cells[:-1]
    assert back.cells[-1]["source"].isprintable()


def test_a_file_of_the_first_format_opens_whole(machine):
    listed = catalogue.load(str(CHECKOUT / "tests/runs/format_1.jsonl"))
    row, rows = listed.row(), history_of(listed.run.record).cells
    assert (row["name"], row["status"], row["cause"], row["signal"]) == (
        "train.ipynb",
        "died",
        "out-of-memory",
        9,
    )
    assert [(row["cell"], row["device"], row["status"]) for row in rows[-4:]] == [
        (2, "nvidia:0", "ok"),
        (2, "cpu", "ok"),
        (3, "nvidia:0", "died"),
        (3, "cpu", "died"),
    ]
    assert (row["peak"], rows[-4]["kept"], listed.run.seen.line) == (9 * GIB, 6 * GIB, 2)


def test_a_torn_end_or_a_damaged_line_costs_only_itself(machine):
    file = save(machine, fine_tune())
    whole, lines = loaded(file), file.read_bytes().splitlines(keepends=True)
    cell = next(n for n, line in enumerate(lines) if b"len(data)" in line)
    junk = [
        b"\0" * 99 + b"\n",
        b"\xff\n",
        b"[" * 10**5 + b"\n",
        b'[0,"cell",7]\n',
        b'[0,"new",1]\n',
        b"null\n",
    ]
    file.write_bytes(b"".join([*lines[:cell], lines[cell][:30], b"\n", *junk, *lines[cell + 1 :]])[:-9])
    assert loaded(file).samples == whole.samples
    assert [row["cell"] for row in loaded(file).cells] == [3, 5, 6]


@pytest.mark.slow
def test_a_damaged_file_and_a_later_format_cost_only_themselves(machine):
    save(machine, fine_tune())
    for name, content in (
        ("a", b""),
        ("b", os.urandom(999)),
        ("c", b'{"format":1}\n'),
        ("d", b'{"format":2}\n'),
    ):
        (machine.runs_folder / f"{name}.jsonl").write_bytes(content)
    os.mkfifo(machine.runs_folder / "e.jsonl")
    listed = history(machine)
    assert re.search(
        r"^0123abcd +train.ipynb .* 1 min 0 s +64.0 GiB +41% +2.0 GiB +ended$", listed.stdout, re.M
    )
    assert "cannot be read: 3.\nRuns that only a later accel_widget can read: 1." in listed.stdout
    assert history(machine, "--clear").stdout.startswith("Deleted 4 runs. Kept 1")


@pytest.mark.slow
def test_a_run_is_found_by_its_id_its_name_or_its_path(machine):
    for number, (name, place) in enumerate((("a.ipynb", "one"), ("a.ipynb", "two"), (HOSTILE, ""))):
        key = catalogue.key_of(str(machine.notebooks / place / name))
        save(machine, UsageRecord(), f"{number}" * 8, name, START + number, keys=[key])
    assert [run["id"][0] for run in machine.history()["runs"]] == ["2", "1", "0"]
    assert "\x1b" not in history(machine).stdout
    for word, number in (("a.ipynb", 1), ("a", 1), ("one/a.ipynb", 0), ("0000", 0), ("previous", 2)):
        assert f"run {str(number) * 8}" in history(machine, word).stdout
    missing = history(machine, "three/a.ipynb")
    assert (missing.returncode, missing.stderr.splitlines()[-1]) == (2, "accel-widget history --list")
    for mistake in (
        ("--csv",),
        ("a", "--list"),
        ("a", "--clear"),
        ("a", "--json", "--csv"),
        ("a", "--json", "-o", "a.csv"),
    ):
        refusal = history(machine, *mistake)
        assert (refusal.returncode, refusal.stdout, "Traceback" in refusal.stderr) == (2, "", False)
    assert len(machine.history()["runs"]) == 3


@pytest.mark.slow
def test_a_history_too_large_for_a_cell_goes_to_a_file(machine, start_kernel):
    save(machine, week(), started=time.time())
    kernel = start_kernel()
    kernel.run("import accel_widget.commands.history as shown; shown._MOST_PRINTED //= 2")  # For the CSV too.
    for kind in ("csv", "json"):
        refusal = kernel.refusal(f"%accel history train.ipynb --{kind}")
        assert refusal.endswith(f"run:\n%accel history train.ipynb -o history.{kind}\n")
        kernel.run(refusal.partition("run:\n")[2])
    with (machine.notebooks / "history.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 35_100
    assert len(json.loads((machine.notebooks / "history.json").read_text())["samples"]) == 35_100
    assert len(kernel.run("%accel history train").displays[0]["text/html"]) < 300_000

    (machine.notebooks / "train.ipynb").write_text("mine")
    assert "replaces only a .json" in kernel.refusal("%accel history -o train.ipynb")
    assert (machine.notebooks / "train.ipynb").read_text() == "mine"
    assert "cannot be written: No such file" in kernel.refusal("%accel history -o no/such.json")
    kernel.run("name = 'my runs.json'\n%accel history --list -o {name}")
    assert len(json.loads((machine.notebooks / "my runs.json").read_text())["runs"]) == 2
    assert "%accel history --json" in kernel.refusal("%accel history json")
    assert kernel.attempt("accel_widget.history('previous')").error["ename"] == "LookupError"


@pytest.mark.slow
def test_a_terminal_sees_a_live_run_and_clearing_spares_it(machine, start_kernel):
    save(machine.nvidia(1), fine_tune(), name="old.ipynb")
    kernel = start_kernel(JPY_SESSION_NAME=str(machine.notebooks / "train.ipynb"))
    machine.set("nvidia:0", used=9 * GIB, compute=f"{kernel.pid}:{9 * GIB}", load=70)
    kernel.begin("import time; time.sleep(60)")
    until(lambda: len(machine.history()["runs"]) == 2)
    until(
        lambda: re.search(
            r"\[2\] time.sleep.* at least 9.0 GiB .* 70%.* Running", history(machine, "train").stdout
        )
    )
    assert history(machine, "--clear").stdout == "Deleted 1 run. Kept 1 that may still be running.\n"
    (run,) = machine.history()["runs"]
    assert run["utilization"] == 70
    assert (run["name"], run["status"], run["ended"], run["peak"]) == (
        "train.ipynb",
        "running",
        None,
        9 * GIB,
    )


@pytest.mark.slow
@pytest.mark.parametrize("last_cell", ["1 / 0", "import os; os._exit(4)"])
def test_a_notebook_that_a_tool_ran_has_its_cost_under_its_own_name(machine, last_cell):
    cells = ["%load_ext accel_widget", "held = b'1' * 2**28", last_cell]
    nbformat.write(
        nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))),
        machine.notebooks / "night.ipynb",
    )
    command = [sys.executable, "-m", "nbconvert", "--to=notebook", "--execute", "night.ipynb"]
    env = machine.env | {"JPY_SESSION_NAME": "/the/notebook/that/launched/it.ipynb"}
    assert subprocess.run(command, env=env, cwd=machine.notebooks, capture_output=True).returncode
    cells = {row["cell"]: row for row in machine.history("night.ipynb")["cells"]}
    assert cells[3]["status"] == ("error" if last_cell == "1 / 0" else "died")
    assert cells[2]["status"] == "ok"
    assert cells[2]["peak"] > 2**28


@pytest.mark.slow
def test_a_run_that_paused_on_another_host_can_be_read_and_is_not_deleted(machine):
    file = save(machine, fine_tune(), state="open", host="another", pid_space="another")
    folder.add_note(str(file), "paused", START + 60)
    assert "paused or ended" in history(machine, "previous").stdout
    assert history(machine, "--clear").stdout.startswith("Deleted 0 runs. Kept 1")


def test_thinning_bounds_a_file_and_keeps_its_peak_its_cells_and_its_end(machine):
    file = save(machine, fine_tune())
    with file.open("ab") as opened:
        for second in range(20_000, 60_000):
            own = 75 * GIB if second == 21_000 else GIB
            times = (START + second) * 1000, (START + second + 1) * 1000
            opened.write(
                folder.as_line([second, "samples", [["nvidia:1", 80 * GIB, *times, 7, own, own, 5, 9, 9]]])
            )
    before, size = loaded(file), file.stat().st_size
    thin(str(file))
    assert file.stat().st_size < size / 8
    assert (loaded(file), folder.state_of(str(file))) == (before, "over")
    assert max(sample["own"] for sample in before.samples) == 75 * GIB
    assert [path.name for path in machine.runs_folder.iterdir()] == [file.name]


@pytest.mark.slow
@pytest.mark.parametrize("bound", ["age", "size", "number"])
def test_a_new_run_deletes_the_oldest_beyond_a_bound_but_none_that_is_running(machine, start_kernel, bound):
    resting = start_kernel("--Accel.pause_after=0.3")
    (its_file,) = until(lambda: list(machine.runs_folder.glob("*.jsonl")))
    until(lambda: not resting.probes and "paused" in its_file.read_text())
    count = folder.MOST_RUNS + 2 if bound == "number" else 4
    files = [save(machine, UsageRecord(), f"{number:08}") for number in range(count)]
    for place, file in enumerate([*files, its_file]):
        if bound == "size" and file != its_file:
            os.truncate(file, folder.MOST_BYTES // 2 - 9)
        age = place + (31 * 86400 if bound == "age" and place >= 2 else 0)
        os.utime(file, (time.time() - age,) * 2)
    start_kernel()
    until(lambda: not files[-1].exists() and not files[-2].exists())
    assert all(file.exists() for file in (*files[:-2], its_file))
