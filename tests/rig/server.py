"""A real Jupyter server on a stand-in machine, with no browser. It restarts kernels that die."""

import json
import subprocess
import sys
import urllib.request

import psutil
from jupyter_client import BlockingKernelClient

from rig import until
from rig.kernel import Kernel, is_gone
from rig.servers import url_once_listening

TOKEN = "stand-in"
LOAD = "%load_ext accel_widget\n%config Accel.interval = 0.2"


class Server:
    def __init__(self, machine):
        self.runtime = machine.notebooks.parent / "runtime"
        self.machine, self.kernels, self.process = machine, [], None

    def _start(self, machine):
        with (machine.notebooks.parent / "server.log").open("w") as log:
            self.process = subprocess.Popen(
                [
                    *(sys.executable, "-m", "jupyter_server", "--allow-root", "--ip=127.0.0.1", "--port=0"),
                    f"--IdentityProvider.token={TOKEN}",
                    "--ServerApp.jpserver_extensions=jupyterlab=False",
                    "--KernelRestarter.time_to_dead=0.5",
                    "--KernelRestarter.random_ports_until_alive=False",
                ],
                env={**machine.env, "JUPYTER_RUNTIME_DIR": str(self.runtime)},
                cwd=machine.notebooks,
                stdout=log,
                stderr=log,
            )
        self.url = url_once_listening(self.runtime)

    def ask(self, method, path, body=None):
        data = json.dumps(body or {}).encode()
        request = urllib.request.Request(f"{self.url}api/{path}?token={TOKEN}", data, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
            return json.loads(answer.read() or "null")

    def open(self, name="train.ipynb"):
        if self.process is None:  # Only now is the machine's environment whole.
            self._start(self.machine)
        session = self.ask("POST", "sessions", {"path": name, "name": name, "type": "notebook", "kernel": {}})
        self.kernels.append(ServedKernel(self, session))
        return self.kernels[-1]

    def close(self):
        for kernel in self.kernels:
            kernel.client.stop_channels()
        if self.process:
            self.process.terminate()
            self.process.wait(60)


class ServedKernel(Kernel):
    def __init__(self, server, session):
        self._server, self._session, self._id = server, session["id"], session["kernel"]["id"]
        self._attach()

    @property
    def pid(self):
        return self.process.pid

    def _attach(self):
        def is_it(process):
            try:
                return not is_gone(process) and any(self._id in word for word in process.cmdline())
            except psutil.Error:
                return False

        self.process = until(
            lambda: next(filter(is_it, psutil.Process(self._server.process.pid).children()), None)
        )
        client = BlockingKernelClient()
        client.load_connection_file(str(self._server.runtime / f"kernel-{self._id}.json"))
        self.connect(client)

    def come_back(self):
        """Wait until this process has gone, and the server has started the next."""
        until(lambda: is_gone(self.process), 60)
        self.client.stop_channels()
        self._attach()

    def restart(self):
        self._server.ask("POST", f"kernels/{self._id}/restart")
        self.come_back()

    def shut_down(self):
        self._server.ask("DELETE", f"sessions/{self._session}")
