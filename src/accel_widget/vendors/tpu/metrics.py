"""The gRPC service that a workload's libtpu runs on loopback. The messages are too few to need protobuf."""

from __future__ import annotations

import importlib
import struct
import time
from collections.abc import Iterator
from pathlib import Path

from accel_widget import log, system
from accel_widget.system import processes

USED = "tpu.runtime.hbm.memory.usage.bytes"
TOTAL = "tpu.runtime.hbm.memory.total.bytes"
DUTY = "tpu.runtime.tensorcore.dutycycle.percent"
_METHOD = "/tpu.monitoring.runtime.RuntimeMetricService/GetRuntimeMetric"
_OPTIONS = (
    # gRPC has two kinds of proxy, and takes both from the environment even for loopback.
    ("grpc.enable_http_proxy", 0),
    ("grpc.address_http_proxy_enabled_addresses", ""),
    # Shared connections remember a refusal, and would miss a workload that has started since.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", 2**18),
)
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5

# A metric's values, by the runtime's device id.
Samples = dict[int, float]


class NoService(Exception):
    """Nothing answers on the port."""


def load() -> bool:
    try:
        importlib.import_module("grpc")
    except ImportError:
        log.swallowed()
        importlib.invalidate_caches()  # The next pass finds it, if it is installed meanwhile.
        return False
    return True


def ask(port: int, seconds: float) -> dict[str, Samples]:
    """The metrics that could be had within `seconds` in all."""
    import grpc

    found, deadline = {}, time.monotonic() + seconds
    silences = {
        grpc.StatusCode.UNAVAILABLE: f"no metrics service answers on port {port}",
        grpc.StatusCode.DEADLINE_EXCEEDED: f"the service on port {port} did not answer in {seconds:g} s",
    }
    # An address rather than a name, so that no resolver is asked.
    with grpc.insecure_channel(f"ipv4:127.0.0.1:{port}", _OPTIONS) as channel:
        call = channel.unary_unary(_METHOD)
        for name in (USED, TOTAL, DUTY):
            request = bytes([1 << 3 | _BYTES, len(name)]) + name.encode()
            try:
                found[name] = decode(call(request, timeout=max(deadline - time.monotonic(), 0.001)))
            except grpc.RpcError as error:
                if name == USED and error.code() in silences:
                    raise NoService(silences[error.code()]) from None
                log.swallowed()
            except ValueError:
                log.swallowed()
                continue
    return found


def serves(pid: int, port: int) -> bool:
    """Whether this process is the one that listens on the port."""
    tables = "\n".join(system.text(Path(f"/proc/net/{name}")) or "" for name in ("tcp", "tcp6"))
    rows = (line.split() for line in tables.splitlines())
    sockets = {f"socket:[{r[9]}]" for r in rows if r[9:] and r[1].endswith(f":{port:04X}") and r[3] == "0A"}
    return not sockets.isdisjoint(processes.open_files(pid))


def decode(response: bytes) -> Samples:
    """A MetricResponse of tpu-info's tpu_metric_service.proto. Raises ValueError for anything else."""
    samples: Samples = {}
    for number, kind, metric in _fields(_field(response, 1)):
        if (number, kind) != (3, _BYTES):
            continue
        device = _integer(_field(_field(_field(metric, 1), 2), 3, _VARINT))
        values = [
            _integer(data) if kind == _VARINT else struct.unpack("<d", data)[0]
            for number, kind, data in _fields(_field(metric, 3))
            if (number, kind) in ((1, _FIXED64), (2, _VARINT))
        ]
        if device in samples or not values:
            raise ValueError("a device is repeated, or has no value")
        samples[device] = values[-1]
    return samples


def _field(message: bytes, number: int, kind: int = _BYTES) -> bytes:
    found = [data for *key, data in _fields(message) if key == [number, kind]]
    if not found:
        raise ValueError(f"field {number} is missing")
    return found[-1]


def _fields(message: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each field's number, wire type and bytes."""
    end = 0
    while end < len(message):
        start = _varint_end(message, end)
        number, kind = divmod(_integer(message[end:start]), 8)
        if kind == _VARINT:
            end = _varint_end(message, start)
        elif kind == _BYTES:
            length = message[start : _varint_end(message, start)]
            start += len(length)
            end = start + _integer(length)
        elif kind in (_FIXED64, _FIXED32):
            end = start + (8 if kind == _FIXED64 else 4)
        else:
            raise ValueError(f"wire type {kind} is unknown")
        if not start <= end <= len(message):
            raise ValueError("a field runs past the end")
        yield number, kind, message[start:end]


def _varint_end(message: bytes, start: int) -> int:
    for end, byte in enumerate(message[start : start + 10], start + 1):
        if byte < 0x80:
            return end
    raise ValueError("a number does not end")


def _integer(varint: bytes) -> int:
    value = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(varint)) % 2**64
    return value - 2**64 if value >= 2**63 else value
