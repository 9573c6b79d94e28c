"""The gRPC service that a workload's libtpu runs on loopback. The messages are too few to need protobuf."""

from __future__ import annotations

import importlib
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from accel_widget import log, system
from accel_widget.system import processes
from accel_widget.vendors.tpu.sysfs import Generation
from accel_widget.wording import GIB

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
# More than any chip has, which catches a value that is no size at all.
_MOST_BYTES = 4096 * GIB

# A metric's values, by the runtime's device id.
Samples = dict[int, float]


class NoService(Exception):
    """Nothing answers on the port."""


@dataclass(frozen=True)
class Usage:
    total: int | None = None
    used: int | None = None
    load: int | None = None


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
    return found


def serves(pid: int, port: int) -> bool:
    """Whether this process is the one that listens on the port."""
    tables = "\n".join(system.text(f"/proc/net/{name}") or "" for name in ("tcp", "tcp6"))
    rows = (line.split() for line in tables.splitlines())
    sockets = {f"socket:[{r[9]}]" for r in rows if r[9:] and r[1].endswith(f":{port:04X}") and r[3] == "0A"}
    return not sockets.isdisjoint(processes.open_files(pid))


def share(
    answers: Mapping[str, Samples], generation: Generation, groups: Sequence[Sequence[int]]
) -> dict[int, Usage]:
    """By chip index. `groups` are the sets of chips that the service may speak for, likeliest first.

    The service numbers devices across the whole pod, so its ids name no chip. They are matched by position,
    and only to a group of chips that has exactly as many devices.
    """
    each = generation.xla_devices or 0
    widths = {USED: each, TOTAL: each, DUTY: generation.duty_cycles}
    first = next((name for name in widths if answers.get(name)), None)
    if first is None or not each:
        return {}
    chips = next((group for group in groups if len(group) * widths[first] == len(answers[first])), ())

    def values(name: str, position: int, most: float) -> list[float] | None:
        samples, width = answers.get(name, {}), widths[name]
        if len(samples) != len(chips) * width or (name == TOTAL and samples.keys() != answers[first].keys()):
            return None
        own = [samples[device] for device in sorted(samples)[position * width :][:width]]
        return own if all(0 <= value <= most for value in own) else None

    found = {}
    for position, index in enumerate(chips):
        totals, useds = (values(name, position, _MOST_BYTES) for name in (TOTAL, USED))
        duties = values(DUTY, position, 100)
        total = int(sum(totals)) if totals and min(totals) >= 1 else None
        limit = total or (generation.memory_gib or 0) * GIB
        used = int(sum(useds)) if useds and sum(useds) <= limit else None
        found[index] = Usage(total, used, round(sum(duties) / len(duties)) if duties else None)
    return found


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
