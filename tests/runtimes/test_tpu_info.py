"""Our decoder against a server made from Google's protobufs."""

import json

import pytest

from rig import GIB, makers

pytestmark = pytest.mark.runtimes

THEIR_CLIENT = """
import json
from tpu_info import device, metrics
chips = metrics.get_chip_usage(device.TpuChip.V6E, "127.0.0.1:8431")
print(json.dumps([[chip.memory_usage, chip.total_memory, round(chip.duty_cycle_pct)] for chip in chips]))
"""


def test_we_read_the_figures_that_tpu_info_reads(machine):
    wrapper = makers.tpu_info(machine)
    devices = json.loads(makers.command(machine, wrapper, "info", "--json").stdout)["devices"]
    ours = [[d["memory"]["used"], d["memory"]["total"], d["utilization"]] for d in devices]
    python = makers.installed("tpu-info") / "bin/python"
    theirs = json.loads(machine.python("-I", "-c", THEIR_CLIENT, wrapper=wrapper, python=python))
    assert ours == theirs == [[chip * GIB, 31 * GIB, chip * 30] for chip in range(4)]
