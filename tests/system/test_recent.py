"""Live frames reuse what seldom changes, and commands never do."""

import json

from rig import codes

SCANS = """
import json, os, sys
from accel_widget.system import descriptors, processes, recent
descriptors._SHARE = 1
late, leaving = map(int, sys.argv[1:])
def scan(live):
    recent.begin_pass(live=live)
    return descriptors.scan("{root}/dev/card").holders("{root}/dev/card")
def signal(pid, holds):
    os.kill(pid, 10)
    while ("{root}/dev/card" in processes.open_files(pid)) != holds: pass
seen = [scan(False)]
signal(leaving, False)
seen.append(scan(True))
signal(late, True)
while not scan(True): pass
seen.append(scan(True))
signal(late, False)
scan(False)
signal(late, True)
seen.append(scan(False))
print(json.dumps(seen))
"""


def test_live_scans_lose_a_holder_at_once_and_find_one_in_turn_and_a_command_at_once(machine):
    card = machine.write("/dev/card")
    toggle = f"files.pop().close() if files else files.append(open('{card}'))"
    code = f"import signal; signal.signal(10, lambda *_: {toggle})"
    late, leaving = machine.start(code=code), machine.start("/dev/card", code=code)
    output = machine.python("-c", SCANS.format(root=machine.root), str(late), str(leaving))
    assert json.loads(output) == [[leaving], [], [late], [late]]


def test_a_command_beside_a_live_widget_reads_everything_afresh(machine, start_kernel):
    machine.nvidia(1)
    kernel = start_kernel()
    kernel.run("%accel")
    kernel.frame()
    machine.set("nvidia:0", ecc=1, limit=300000)
    document = kernel.snapshot()
    assert (codes(document), document["devices"][0]["power_limit"]) == (["nvidia.ecc-errors"], 300)


def test_a_live_frame_reuses_an_answer_only_for_a_while(machine):
    code = """
import itertools
from accel_widget.system import recent
count = itertools.count()
def ask(live):
    recent.begin_pass(live=live)
    return recent.cached("key", count.__next__)
seen = [recent.cached("key", count.__next__) for _ in range(2)]
recent._SECONDS = 1000
seen += [ask(False), ask(True), ask(False)]
recent._SECONDS = 0
print(*seen, ask(True))"""
    assert machine.python("-c", code).split() == ["0", "1", "2", "2", "3", "4"]
