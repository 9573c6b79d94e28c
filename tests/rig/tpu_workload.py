"""Holds TPU chips and serves their figures through tpu-info's protobufs, while a command runs.

Arguments: the chips' nodes, joined by commas, then the command. Run it only under `unshare -n`.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from tpu_info.metrics import MetricName
from tpu_info.proto import tpu_metric_service_pb2 as messages
from tpu_info.proto import tpu_metric_service_pb2_grpc as service

GIB = 2**30
# Out of order, and with the zeros that protobuf leaves out wherever it may.
GAUGES = {
    MetricName.MEMORY_USAGE.value: {device: {"as_int": device * GIB} for device in (3, 0, 2, 1)},
    MetricName.TOTAL_MEMORY.value: {device: {"as_int": 31 * GIB} for device in range(4)},
    MetricName.DUTY_CYCLE_PCT.value: {device: {"as_double": device * 30.1} for device in range(4)},
}
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


class Metrics(service.RuntimeMetricServiceServicer):
    def GetRuntimeMetric(self, request, context):
        metrics = [
            {
                "attribute": {"key": "device-id", "value": {"int_attr": device}},
                "timestamp": {"seconds": 1_700_000_000},
                "gauge": gauge,
            }
            for device, gauge in GAUGES[request.metric_name].items()
        ]
        return messages.MetricResponse(metric={"name": request.metric_name, "metrics": metrics})


def main():
    with socket.socket() as control:  # A new network namespace has its loopback down.
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    for node in sys.argv[1].split(","):
        os.open(node, os.O_RDONLY)
    server = grpc.server(ThreadPoolExecutor(2))
    service.add_RuntimeMetricServiceServicer_to_server(Metrics(), server)
    server.add_insecure_port("127.0.0.1:8431")
    server.start()
    status = subprocess.run(sys.argv[2:]).returncode
    server.stop(0).wait()
    return status


if __name__ == "__main__":
    sys.exit(main())
