"""Real processes on a stand-in NVIDIA machine, whose memory comes back when they end."""

import json
import os
import signal
import ssl
import subprocess
import sys
import threading
import urllib.request

import psutil
from jupyter_client import BlockingKernelClient

from rig import GIB, until
from rig.kernel import is_gone
from rig.servers import url_once_listening

SLEEP = "import time; time.sleep(600)"
TOKEN = "s3cret-of-the-server"


class Holders:
    def __init__(self, machine):
        self.machine = machine.nvidia(2)
        self._held, self._started, self._servers = [], [], []
        self._lock, self._done = threading.Lock(), threading.Event()
        self._driver = threading.Thread(target=self._follow)
        self._driver.start()

    def hold(self, pid, gib, device="nvidia:0", *, kept_by=None, listed_as=None):
        """The driver lists `pid` while it lives. The memory stays while any of `kept_by` does."""
        keepers = [psutil.Process(each) for each in kept_by or [pid]]
        self._held.append((device, listed_as or pid, pid and psutil.Process(pid), keepers, int(gib * GIB)))
        self.update()
        return pid

    def update(self):
        with self._lock:
            for device in {held[0] for held in self._held}:
                here = [held for held in self._held if held[0] == device and not all(map(is_gone, held[3]))]
                listed = [
                    f"{pid}:{size}" for _, pid, process, _, size in here if process and not is_gone(process)
                ]
                values = {"used": sum(held[4] for held in here), "compute": " ".join(listed) or None}
                if any(self.machine.values.get(f"{device}.{key}") != values[key] for key in values):
                    self.machine.set(device, **values)

    def set(self, device, **values):
        with self._lock:
            self.machine.set(device, **values)

    def _follow(self):
        while not self._done.wait(0.05):
            self.update()

    def start(self, *arguments, code=SLEEP, first="", node="nvidia0", orphan=False, wrapper=(), env=None):
        """Runs train.py with these arguments, in the folder `sweep`. Returns its PID."""
        folder = self.machine.notebooks / "sweep"
        folder.mkdir(exist_ok=True)
        (folder / "train.py").write_text(
            f"import os, signal\nnode = open('{self.machine.root}/dev/{node}')\n"
            f"if {orphan} and os.fork(): os._exit(0)\n{first}\nprint(os.getpid(), flush=True)\n{code}"
        )
        process = subprocess.Popen(
            [*wrapper, sys.executable, "train.py", *arguments],
            cwd=folder,
            env=env or {},
            stdout=subprocess.PIPE,
            start_new_session=orphan,
        )
        with process.stdout:
            pid = int(process.stdout.readline())
        # A process that nobody waits for stays a zombie.
        threading.Thread(target=process.wait, daemon=True).start()
        if orphan:
            process.wait()
        return self.adopt(process.pid if wrapper else pid)

    def adopt(self, pid):
        """Have it ended after the test."""
        self._started.append(psutil.Process(pid))
        return pid

    def server(self, *options, token=TOKEN):
        self._servers.append(Server(self.machine, options, token))
        return self._servers[-1]

    def command(self, *arguments, **env):
        """Runs accel-widget with nobody to ask."""
        return subprocess.run(
            [sys.executable, "-m", "accel_widget", *map(str, arguments)],
            env={**self.machine.env, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )

    def ps(self):
        return json.loads(self.machine.python("-m", "accel_widget", "ps", "--json"))

    def close(self):
        self._done.set()
        self._driver.join()
        for server in self._servers:
            server.close()
        for process in self._started:
            if not is_gone(process):
                for each in (*process.children(recursive=True), process):
                    each.kill()
        until(lambda: all(map(is_gone, self._started)))


class Server:
    """A real Jupyter server, with no page."""

    def __init__(self, machine, options, token):
        self.token = token
        self.runtime = machine.notebooks.parent / "runtime"
        self.process = subprocess.Popen(
            [
                *(sys.executable, "-m", "jupyter_server", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
                *("--port=0", f"--IdentityProvider.token={token}", "--ServerApp.base_url=/user/me/"),
                *("--ServerApp.jpserver_extensions={}", "--KernelManager.transport=ipc", *options),
            ],
            env={**machine.env, "JUPYTER_RUNTIME_DIR": str(self.runtime)},
            cwd=machine.notebooks,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.file = self.runtime / f"jpserver-{self.process.pid}.json"
        self.url = url_once_listening(self.runtime, self.file.name)
        self._clients = []

    def request(self, route, method="GET", body=None):
        request = urllib.request.Request(
            f"{self.url}api/{route}?no_track_activity=1",
            body and json.dumps(body).encode(),
            {"Authorization": f"token {self.token}", "Cookie": "_xsrf=00", "X-XSRFToken": "00"},
            method=method,
        )
        any_certificate = urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), any_certificate).open(
            request, timeout=60
        ) as answer:
            return json.load(answer)

    def open(self, name):
        notebook = Notebook(
            self, self.request("sessions", "POST", {"path": name, "name": name, "type": "notebook"})
        )
        self._clients.append(notebook.client)
        return notebook

    def close(self):
        for client in self._clients:
            client.stop_channels()
        if self.process.poll() is None:
            os.kill(self.process.pid, signal.SIGCONT)
            self.process.terminate()
        self.process.wait(60)


class Notebook:
    def __init__(self, server, session):
        self.server, self.session, self.id = server, session["id"], session["kernel"]["id"]
        self.client = BlockingKernelClient(connection_file=str(server.runtime / f"kernel-{self.id}.json"))
        self.client.load_connection_file()
        self.client.start_channels(hb=False)  # A slow start misses a heartbeat, which counts as death.
        self.client.wait_for_ready(60)
        self.pid = int(self.run("import os; print(os.getpid())"))
        self.await_state("idle")

    def run(self, code):
        text = []
        reply = self.client.execute_interactive(
            code, timeout=60, output_hook=lambda message: text.append(message["content"].get("text", ""))
        )
        assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(text)

    def await_state(self, state):
        until(lambda: self.server.request(f"kernels/{self.id}")["execution_state"] == state)

    def rename(self, name):
        self.server.request(f"sessions/{self.session}", "PATCH", {"path": name, "name": name})
