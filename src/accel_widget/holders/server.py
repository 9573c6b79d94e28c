"""Talks to the user's own Jupyter server, on this machine alone. Its token never leaves this module."""

from __future__ import annotations

import http.client
import ipaddress
import json
import os
import socket
import ssl
import threading
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import psutil

from accel_widget import log
from accel_widget.holders.kernels import Server
from accel_widget.system.threads import leave_signals_to_the_user
from accel_widget.text.outside import printable

_LARGEST_ANSWER = 4 * 2**20


class ServerError(Exception):
    """It has not answered in time, or has refused."""


class KernelStatus(NamedTuple):
    server: Server
    id: str
    notebook: str | None
    # As in idle and busy.
    state: str
    last_activity: float


def kernels_of(server: Server, *, wanted: set[str], seconds: float) -> dict[str, KernelStatus]:
    """By id. A kernel that belongs to no notebook takes a second request, so it is only found if `wanted`."""
    try:
        found = {}
        for session in _request(server, "GET", "api/sessions", seconds):
            id_, name = session["kernel"]["id"], os.path.basename(session["path"])
            if name.endswith(".ipynb"):
                found[id_] = _status(server, printable(name), session["kernel"])
        for kernel in _request(server, "GET", "api/kernels", seconds) if wanted - found.keys() else ():
            found.setdefault(kernel["id"], _status(server, None, kernel))
    except (TypeError, KeyError, ValueError, AttributeError):
        raise ServerError("its answer made no sense") from None
    return found


def _status(server: Server, notebook: str | None, kernel: Any) -> KernelStatus:
    last_activity = datetime.fromisoformat(kernel["last_activity"].replace("Z", "+00:00"))
    id_ = str(kernel["id"])
    state = str(kernel["execution_state"])
    return KernelStatus(server, id_, notebook, state, last_activity.timestamp())


def shut_down(kernel: KernelStatus, seconds: float) -> None:
    _request(kernel.server, "DELETE", f"api/kernels/{quote(kernel.id)}", seconds)


def _request(server: Server, method: str, route: str, seconds: float) -> Any:
    """In a thread, so that the deadline covers all of it, and no traceback of the user's has the token."""
    outcome: dict[str, Any] = {}

    def exchange() -> None:
        leave_signals_to_the_user()
        try:
            outcome["answer"] = _exchange(server, method, route, seconds)
        except Exception as error:
            # Only our own words are passed on: those of a library can quote a header.
            outcome["fault"] = str(error) if isinstance(error, ServerError) else "it cannot be reached"
            log.swallowed(ServerError(f"{server.file}: {outcome['fault']} ({type(error).__name__})"))

    thread = threading.Thread(target=exchange, name="accel_widget server", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        raise ServerError("this process may start no further thread") from None
    thread.join(seconds)
    if "answer" not in outcome:
        raise ServerError(outcome.get("fault", f"it did not answer in {seconds:g} s"))
    return outcome["answer"]


def _exchange(server: Server, method: str, route: str, seconds: float) -> Any:
    """http.client uses no proxy, and follows no redirect."""
    with open(server.file, "rb") as file:
        facts = json.load(file)
    url = urlsplit(facts["url"])
    family, address = _listener(server.pid, facts.get("sock") or url.port)
    connection = http.client.HTTPConnection("localhost")
    try:
        connection.sock = socket.socket(family)
        connection.sock.settimeout(2 * seconds)
        connection.sock.connect(address)
        if url.scheme == "https":
            # The socket is known to be the server's own, which is all that a certificate could tell.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            connection.sock = context.wrap_socket(connection.sock)
        headers = {"Authorization": f"token {facts['token']}"} if facts.get("token") else {}
        if method != "GET":
            # A server that has no token wants a cookie and a header that agree.
            headers |= {"Cookie": "_xsrf=00", "X-XSRFToken": "00"}
        # Without that argument, the request would put off the server's idle shutdown.
        connection.request(method, f"{url.path.rstrip('/')}/{route}?no_track_activity=1", headers=headers)
        with connection.getresponse() as response:
            if response.status not in (200, 204):
                raise ServerError(f"it refused, with status {response.status}")
            return json.loads(response.read(_LARGEST_ANSWER) or "null")
    finally:
        connection.close()


def _listener(pid: int, where: str | int | None) -> tuple[socket.AddressFamily, Any]:
    """The socket of this very process, by its path or its port. The host in its URL could be any machine."""
    process: Any = psutil.Process(pid)
    sockets = process.net_connections if psutil.version_info >= (6,) else process.connections
    if isinstance(where, str) and any(found.laddr == where for found in sockets("unix")):
        return socket.AF_UNIX, where
    for found in sockets("tcp"):
        if found.status == psutil.CONN_LISTEN and found.laddr.port == where:
            loopback = "127.0.0.1" if found.family == socket.AF_INET else "::1"
            is_any = ipaddress.ip_address(found.laddr.ip).is_unspecified
            return found.family, (loopback if is_any else found.laddr.ip, where)
    raise ServerError("it does not listen where its file says")
