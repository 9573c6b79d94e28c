"""The energy counters of Gaudi and Intel, as they reach the process that holds the device."""

import json
import time

from rig import GIB
from rig.vendors import intel

READ = """
import json
from accel_widget.session.kernel import session
[report] = session().supervisor.read(wait_for_hung_driver=True).reports
print(json.dumps([[reading.energy for reading in report.readings], [f.code for f in report.findings]]))
"""


def test_gaudi_counts_for_our_card_and_a_failure_is_no_finding(machine):
    machine.gaudi(3)
    for index in range(3):
        machine.set(f"gaudi:{index}", energy=2500 + index)
    machine.start("/dev/accel/accel2")
    code = f"card = open('{machine.root}/dev/accel/accel1')\n{READ}"
    assert json.loads(machine.python("-c", code)) == [[None, 2.501, None], []]
    machine.fail("gaudi:1", 49, "hlml_device_get_total_energy_consumption")
    assert json.loads(machine.python("-c", code)) == [[None] * 3, []]


def test_intel_counts_the_whole_card_of_a_busy_gpu(machine):
    intel.install(machine, intel.ARC, intel.ARC).set("intel:1", free=GIB, watts1=170, watts2=120)
    start = time.monotonic()
    (free, busy), findings = json.loads(machine.python("-c", READ))
    assert (free, findings) == (None, [])
    # The stand-in's counter has run at its present rate since the clock began.
    assert 170 * start < busy < 170 * time.monotonic()
