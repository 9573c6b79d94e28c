"""Against a real Jupyter server."""

import json
import re
import socket
import subprocess
from datetime import datetime

import psutil
import pytest

from accel_widget.holders.notebooks import Notebooks
from accel_widget.model import Holder
from accel_widget.probe.holders import Holders

from rig import until
from rig.holders import TOKEN
from rig.kernel import is_gone

pytestmark = pytest.mark.slow
FORK = "import signal\nworker = os.fork()\nif not worker: signal.pause()\nprint(worker)"
WITH_ITS_ARGUMENTS = """import subprocess, sys
open("train.py", "w").write("import signal; signal.pause()")
print(subprocess.Popen([sys.executable, "train.py", *sys.argv[1:]]).pid)"""
NESTED = """import jupyter_client
nested = jupyter_client.KernelManager(transport="ipc", ip="nested")
nested.start_kernel()
print(nested.provisioner.pid)"""
DEBUG = "import logging; logging.basicConfig(); logging.getLogger('accel_widget').setLevel(10)"


BURSTS = """import threading, time
def work():
    while True:
        end = time.thread_time() + 1
        while time.thread_time() < end: pass
        time.sleep({})
threading.Thread(target=work, daemon=True).start()"""


def row_of(holders, pid):
    return next(row for row in holders.ps()["holders"] if row["pid"] == pid)


def test_a_notebook_has_its_present_name_and_idle_time_and_looking_is_no_activity(holders, start_kernel):
    server = holders.server()
    notebook = server.open("Untitled.ipynb")
    worker = holders.adopt(int(notebook.run(FORK)))
    script = holders.adopt(int(notebook.run(WITH_ITS_ARGUMENTS)))
    notebook.run("%load_ext accel_widget\n%accel pin 1\n%unload_ext accel_widget")
    holders.hold(notebook.pid, 40), holders.hold(worker, 1)
    notebook.rename("sweep.ipynb")
    notebook.await_state("idle")
    activity = server.request("status")["last_activity"]
    last = server.request(f"kernels/{notebook.id}")["last_activity"]

    rows = {row["pid"]: row for row in holders.ps()["holders"]}
    row, child = rows[notebook.pid], rows[worker]
    assert (row["notebook"], row["child"], row["orphaned"]) == ("sweep.ipynb", False, False)
    assert row["idle_since"] == datetime.fromisoformat(last.replace("Z", "+00:00")).timestamp()
    assert (child["notebook"], child["child"], child["idle_since"]) == ("sweep.ipynb", True, None)
    # A proxy would get the token.
    kernel = start_kernel(http_proxy="http://127.0.0.1:9", HTTP_PROXY="http://127.0.0.1:9")
    pauses = "survey._WHILE_ONE_MAY_REST = survey._WHILE_ALL_WORK"
    kernel.run(f"from accel_widget.holders import survey; {pauses} = survey._TIME_SHARE = 1")
    cells = [kernel.run(code) for code in (DEBUG, "%accel info", "%accel ps", "%accel free", "%accel")]
    info = cells[1].displays[0]["text/plain"]
    assert ("pinned by sweep.ipynb" in info, "Child of sweep.ipynb" in info) == (True, True)
    assert "Your own sweep.ipynb" in cells[3].text
    assert "pinned by sweep.ipynb" in kernel.refusal("%accel pin auto")
    kernel.frame(lambda frame: any("idle" in h["status"] for h in frame["view"]["cards"][0]["holders"]), 40)
    assert server.request("status")["last_activity"] == activity
    assert not re.findall(f".{{0,200}}(?:{TOKEN}|Untitled)", str([cells, kernel.frames]))

    # Load beside an idle holder brings the next look forward.
    kernel.run(f"{pauses} = 1000")
    notebook.rename("again.ipynb")
    holders.set("nvidia:0", load=40)
    kernel.frame(lambda frame: frame["view"]["cards"][1]["remarks"] == ["pinned by again.ipynb"], 40)
    assert row_of(holders, notebook.pid)["idle_since"] is None
    holders.set("nvidia:0", load=0)
    spin = "import threading; go = True\ndef spin():\n  while go: pass\nthreading.Thread(target=spin).start()"
    notebook.run(spin)
    notebook.await_state("idle")
    assert row_of(holders, notebook.pid)["idle_since"] is None
    notebook.run("go = False")
    notebook.client.execute("import time; time.sleep(600)")
    notebook.await_state("busy")
    assert row_of(holders, notebook.pid)["idle_since"] is None

    # Both have the kernel's connection file in their command, and stopping them must leave the kernel alone.
    assert holders.command("stop", worker, "--yes").returncode == 0
    assert "It gets SIGTERM" in holders.command("stop", holders.hold(script, 1), "--yes").stdout
    assert len(server.request("kernels")) == 1
    reply = holders.command("stop", notebook.pid, "--yes")
    assert "All its variables are lost" in reply.stdout
    assert "A cell is running there now" in reply.stdout
    assert reply.stdout.endswith("nvidia:0 got 40.0 GiB back, and is free.\n")
    assert (server.request("kernels"), server.request("sessions")) == ([], [])
    assert "pinned by" not in holders.machine.text()


def test_a_server_that_hangs_refuses_or_has_ended_leaves_what_we_know(holders, caplog):
    caplog.set_level("DEBUG", "accel_widget")
    server = holders.server()
    notebook = server.open("Untitled.ipynb")
    holders.hold(holders.adopt(notebook.pid), 40)
    notebook.rename("sweep.ipynb")
    # As papermill's would, this kernel has the notebook's name in its environment.
    nested = Holders(0).describe(holders.adopt(int(notebook.run(NESTED))), None)
    assert (nested.notebook, nested.child) == ("Untitled.ipynb", True)
    at_launch = Holder(notebook.pid, notebook="Untitled.ipynb")

    def known(notebooks=None):
        notebooks = notebooks or Notebooks()
        statuses = notebooks.update([at_launch], ())
        return notebooks.renamed(at_launch).notebook, notebook.pid in statuses

    earlier = Notebooks()
    assert known(earlier) == ("sweep.ipynb", True)
    # A look at holders that have their present names already must not lose them.
    earlier.update([earlier.renamed(at_launch)], ())
    assert earlier.renamed(at_launch).notebook == "sweep.ipynb"
    psutil.Process(server.process.pid).suspend()
    assert known(earlier) == ("sweep.ipynb", False)
    psutil.Process(server.process.pid).resume()

    facts = json.loads(server.file.read_text())
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        stranger.setblocking(False)
        elsewhere = f"http://127.0.0.1:{stranger.getsockname()[1]}/"
        for text in (
            {**facts, "token": "wrong"},
            {**facts, "token": f"{TOKEN}\n"},
            {**facts, "url": elsewhere},
            [],
        ):
            server.file.write_text(json.dumps(text))
            assert known() == ("Untitled.ipynb", False)
        with pytest.raises(BlockingIOError):
            stranger.accept()
    assert ("it cannot be reached" in caplog.text, TOKEN in caplog.text) == (True, False)
    server.file.write_text(json.dumps(facts))
    server.file.chmod(0o666)
    assert known() == ("Untitled.ipynb", False)
    assert "No Jupyter server answers for this kernel" in holders.command("stop", notebook.pid).stdout

    server.file.chmod(0o600)
    process = psutil.Process(notebook.pid)
    process.suspend()  # So that it cannot end by itself.
    assert holders.command("stop", notebook.pid, "--yes", "--kill").returncode == 0
    assert is_gone(process)
    until(lambda: server.request("kernels") == [])


def test_a_server_with_no_token_and_its_own_certificate_shuts_down_a_kernel_that_has_no_notebook(holders):
    key, certificate = (holders.machine.root / name for name in ("key.pem", "certificate.pem"))
    openssl = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=box"]
    subprocess.run([*openssl, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    server = holders.server(f"--certfile={certificate}", f"--keyfile={key}", token="")
    server.request("kernels", "POST", {"name": "python3"})
    (kernel,) = until(psutil.Process(server.process.pid).children)
    reply = holders.command("stop", holders.hold(kernel.pid, 40), "--yes")
    assert "Its Jupyter server shuts the kernel down" in reply.stdout
    assert (reply.returncode, server.request("kernels")) == (0, [])


def test_work_in_bursts_or_in_a_child_is_no_idleness_and_the_question_names_it(holders):
    server = holders.server()
    often, seldom, parent, idle = (
        server.open(f"{name}.ipynb") for name in ("often", "seldom", "parent", "idle")
    )
    seldom.run(BURSTS.format(600))
    often.run(BURSTS.format(3))
    job = holders.hold(holders.adopt(int(parent.run(WITH_ITS_ARGUMENTS))), 20, "nvidia:1")
    holders.set("nvidia:1", load=97)
    for notebook in (often, seldom, parent, idle):
        holders.hold(notebook.pid, 3)
    until(lambda: max(t.user_time + t.system_time for t in psutil.Process(seldom.pid).threads()[1:]) > 0.9)
    often.run("pass")  # Its thread's work could now have been a cell's.
    assert [row["pid"] for row in holders.ps()["holders"] if row["idle_since"]] == [idle.pid]

    holders.adopt(int(parent.run("print(subprocess.Popen([sys.executable, '-c', 'while True: pass']).pid)")))
    question = holders.command("stop", parent.pid).stdout
    assert re.search(
        rf"Its child python\S* train.py \(PID {job}, working\) holds 20.0 GiB on nvidia:1", question
    )
    assert "Children that are working on the CPU: 1 × python" in question


ORPHAN = """import subprocess, sys
busy = "import time\\nwhile True: sum(range(10**5)); time.sleep(0.01)"
launch = f"import subprocess, sys; print(subprocess.Popen([sys.executable, '-c', {busy!r}], stdout=-3).pid)"
print(subprocess.run([sys.executable, "-c", launch], stdout=subprocess.PIPE, text=True).stdout)"""
ENDED_JOB = """import subprocess, sys
job = subprocess.Popen([sys.executable, "-c", "import time\\nwhile time.process_time() < 1: pass"])
print(job.pid)"""


def test_work_is_seen_behind_a_later_cell_and_in_an_orphan_but_not_in_a_job_that_has_ended(holders):
    server = holders.server()
    names = ("bursts", "launcher", "parent", "finished")
    bursts, launcher, parent, finished = notebooks = [server.open(f"{name}.ipynb") for name in names]
    bursts.run(BURSTS.format(600))
    orphan = holders.hold(holders.adopt(int(launcher.run(ORPHAN))), 20, "nvidia:1")
    holders.hold(holders.adopt(int(parent.run(WITH_ITS_ARGUMENTS))), 20)
    ended = psutil.Process(int(finished.run(ENDED_JOB)))
    for notebook in notebooks:
        holders.hold(notebook.pid, 3)
    holders.set("nvidia:0", load=97)
    until(lambda: max(t.user_time + t.system_time for t in psutil.Process(bursts.pid).threads()[1:]) > 0.9)
    until(lambda: is_gone(ended))
    bursts.run("pass")
    assert [row["pid"] for row in holders.ps()["holders"] if row["idle_since"]] == [finished.pid]
    assert re.search(
        rf"Its child .*PID {orphan}.* holds 20.0 GiB", holders.command("stop", launcher.pid).stdout
    )
