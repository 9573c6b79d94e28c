"""Waiting for a Jupyter server that a test has started."""

import json
import socket
from urllib.parse import urlsplit

from rig import until


def url_once_listening(runtime, pattern="jpserver-*.json"):
    """A server writes its file in `runtime` a moment before it listens."""
    url = json.loads(until(lambda: "".join(file.read_text() for file in runtime.glob(pattern)), 90))["url"]
    until(lambda: _listens(urlsplit(url).port), 90)
    return url


def _listens(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0
