"""A vendor's probes through each of their states, on a fake clock and with no process."""

import json
import math
import os
from dataclasses import asdict
from types import SimpleNamespace

import pytest

from accel_widget.model import Device
from accel_widget.probe.vendor_probes import VendorProbes
from accel_widget.probe.wire import GREETING
from accel_widget.vendors import Vendor
from accel_widget.vendors.readings import DeviceReading, DriverReport

ACME = Vendor("acme", "Acme", lambda: True, "acme")
TIMEOUT, MOMENT = 5, 0.5
HANG, CRASH = math.inf, "crash"
LIBRARY = -1
FREE = ["free"] * 4


class FakeProbe:
    """Stands in for a Launch. It says what worker.py would, at the times that the script gives."""

    def __init__(self, bench):
        self._bench = bench
        self._reading, self._writing = os.pipe()
        self.answers = SimpleNamespace(fileno=lambda: self._reading)
        self.requests = SimpleNamespace(write=self._answer)
        self.stderr = SimpleNamespace(closed=True)
        self.status, self.is_outdated, self.ended = None, False, False
        self.asked = []
        self._lines = []  # Each with its time. None closes the channel.
        self._busy_until = bench.now
        self._take("boot")
        self._say(GREETING)

    @property
    def speaks_at(self):
        return self._lines[0][0] if self._lines else math.inf

    def speak(self):
        _, line = self._lines.pop(0)
        if line is None:
            self.die(-11)
        else:
            os.write(self._writing, line + b"\n")

    def die(self, status):
        self.status, self._lines, self._busy_until = status, [], math.inf
        os.close(self._writing)

    def freeze(self):
        self._busy_until = math.inf

    def end(self):
        if not self.ended:
            self.ended = True
            os.close(self._reading)
            if self.status is None:
                self.die(None if self._bench.unkillable and self._busy_until == HANG else -9)

    def _answer(self, line):
        request = json.loads(line)
        self.asked.append(request)
        self._busy_until = max(self._busy_until, self._bench.now)
        self._send(0, device=None)
        took = self._take("start" if len(self.asked) == 1 else "driver")
        for index in self._bench.steps:
            self._send(took, device=None if index in request["skip"] else index)
            took = 0 if index in request["skip"] else self._take(index)
        devices = [
            Device(f"acme:{i}", "acme", i, state="unavailable" if i in request["skip"] else "free")
            for i in self._bench.steps
            if i != LIBRARY
        ]
        report = asdict(DriverReport("acme", tuple(map(DeviceReading, devices))))
        self._send(took, report=report, asked=True, times=[self._busy_until] * 2, samples=[])

    def _take(self, step):
        seconds = self._bench.script.get(step, 0)
        if seconds == CRASH:
            self._say(None)
            return 0
        self._busy_until += seconds
        return seconds

    def _send(self, after, **message):
        self._say(json.dumps(message | {"after": after}).encode())

    def _say(self, line):
        self._lines.append((self._busy_until, line))


class Bench:
    """The clock, the machine, and the reader thread's loop around one VendorProbes."""

    def __init__(self):
        self.now = 0.0
        self.steps = [0, 1, 2, 3]
        # Seconds, HANG or CRASH. By device index, or for "boot", "start" (a first pass) or "driver" (others).
        self.script = {}
        self.unkillable = False
        self.launch_error = None
        self.probes = []
        self.round = 0
        self.child = VendorProbes(ACME, None)

    def launch(self, _vendor=None):
        if self.launch_error:
            raise self.launch_error
        self.probes.append(FakeProbe(self))
        return self.probes[-1]

    def read(self):
        """Ask as a command does, and return the seconds until the answer."""
        began = self.now
        self.ask()
        self.wait(1000, until=lambda: self.child.served >= self.round)
        assert self.child.served == self.round
        return self.now - began

    def ask(self):
        self.round += 1

    def wait(self, seconds, until=lambda: False):
        end = self.now + seconds
        while True:
            self.child.advance(self.round, self.round, TIMEOUT)
            if until():
                return
            process = min(self.child.processes, key=lambda p: p.launch.speaks_at, default=None)
            speaks_at = process.launch.speaks_at if process else math.inf
            next_event = min(speaks_at, self.child.deadline)
            self.now = max(self.now, min(next_event, end))
            if next_event > end:
                return
            if speaks_at <= self.now:
                process.launch.speak()
                self.child.receive(process)

    @property
    def states(self):
        return [device.state for device in self.child.report.devices]

    @property
    def messages(self):
        return [finding.message for finding in self.child.report.findings]

    @property
    def running(self):
        return [probe for probe in self.probes if not probe.ended]


@pytest.fixture
def bench(monkeypatch):
    bench = Bench()
    clock = SimpleNamespace(monotonic=lambda: bench.now)
    monkeypatch.setattr("accel_widget.probe.vendor_probes.time", clock)
    monkeypatch.setattr("accel_widget.probe.process.time", clock)
    monkeypatch.setattr("accel_widget.probe.vendor_probes.Launch", bench.launch)
    monkeypatch.setattr("accel_widget.system.installation.has_changed", lambda: False)
    yield bench
    bench.child.stop()
    assert bench.running == []


@pytest.fixture
def warm(bench):
    """After one healthy pass."""
    bench.read()
    return bench


def test_one_probe_serves_every_healthy_pass_and_has_no_deadline_between_them(bench):
    assert (bench.read(), bench.states, bench.messages) == (0, FREE, [])
    assert (bench.child.deadline, bench.child.is_starting) == (math.inf, False)
    bench.wait(1000)
    assert (bench.read(), [len(probe.asked) for probe in bench.probes]) == (0, [2])


def test_a_slow_boot_is_not_charged_to_the_driver(bench):
    bench.script = {"boot": 14, "start": 4}
    bench.ask()
    bench.wait(17)
    assert (bench.child.is_starting, bench.child.is_slow_to_start) == (True, False)
    bench.wait(1)
    assert (bench.states, bench.messages, len(bench.probes)) == (FREE, [], 1)


def test_a_probe_that_never_boots_is_given_up(bench):
    bench.script = {"boot": HANG}
    assert (bench.read(), bench.messages) == (TIMEOUT + 10, ["The Acme driver did not answer in 5 s."])
    assert (bench.running, bench.child.overdue) == ([], False)


def test_a_crash_while_booting_is_not_blamed_on_the_driver(warm):
    warm.child.stop()
    warm.script = {"boot": CRASH}
    warm.read()
    assert warm.states == ["unknown"] * 4
    assert warm.messages == ["Reading the Acme devices failed (status -11)."]


def test_a_probe_that_could_not_load_for_a_sample_is_tried_again_for_a_command(bench):
    bench.launch_error = OSError("being installed")
    bench.ask()
    bench.child.advance(bench.round, 0, TIMEOUT)
    assert bench.messages == ["Reading the Acme devices could not start (being installed)."]
    bench.launch_error = None
    assert (bench.read(), bench.states) == (0, FREE)


def test_a_probe_that_cannot_be_launched_is_a_finding(bench):
    bench.launch_error = OSError("no files")
    assert (bench.read(), bench.messages) == (0, ["Reading the Acme devices could not start (no files)."])


def test_a_slow_driver_start_is_no_fault(bench):
    bench.script = {"start": 24}
    bench.ask()
    bench.wait(TIMEOUT)
    assert (bench.child.is_slow_to_start, bench.child.overdue, bench.child.served) == (True, False, 0)
    bench.wait(19)
    assert (bench.states, bench.messages, bench.child.is_starting) == (FREE, [], False)


def test_a_start_that_never_ends_is_overdue_and_then_given_up(bench):
    bench.script = {"start": HANG}
    assert (bench.read(), bench.messages) == (5 * TIMEOUT, ["The Acme driver did not answer in 25 s."])
    assert (bench.child.overdue, bench.child.is_starting, len(bench.running)) == (True, False, 1)
    assert bench.read() == 0
    bench.wait(1000, until=lambda: not bench.running)
    assert (bench.now, bench.child.overdue) == (13 * TIMEOUT, False)


def test_an_overdue_driver_that_answers_is_healthy_at_once(bench):
    bench.script = {"start": 60}
    bench.read()
    bench.wait(35)
    assert (bench.states, bench.messages, bench.child.overdue, len(bench.probes)) == (FREE, [], False, 1)


def test_a_driver_that_has_hung_gets_no_allowance_for_its_next_start(bench):
    bench.script = {"start": HANG}
    bench.read()
    bench.wait(100)
    assert (bench.read(), bench.child.overdue) == (TIMEOUT, True)


def test_a_driver_that_falls_silent_is_overdue_after_one_timeout_and_left_running(warm):
    warm.script = {"driver": HANG}
    assert (warm.read(), warm.states, warm.child.overdue) == (TIMEOUT, ["unavailable"] * 4, True)
    warm.wait(1000, until=lambda: not warm.running)
    assert warm.now == 13 * TIMEOUT


def test_an_overdue_driver_stays_so_until_a_whole_pass_is_read(bench):
    bench.script = {"start": 30, 1: HANG}
    bench.read()
    bench.script["start"] = 0
    bench.wait(5 + 2 * MOMENT)
    assert (bench.child.overdue, len(bench.running), bench.states) == (True, 2, [])
    bench.wait(TIMEOUT)
    assert (bench.child.overdue, bench.states) == (False, ["free", "unavailable", "free", "free"])


def test_a_hung_device_costs_one_timeout_and_the_others_are_read_meanwhile(warm):
    warm.script = {1: HANG}
    warm.ask()
    warm.wait(MOMENT)
    assert (warm.states, warm.messages, warm.child.served) == (["free", "unknown", "free", "free"], [], 1)
    warm.wait(TIMEOUT - MOMENT)
    assert (warm.states, warm.child.served) == (["free", "unavailable", "free", "free"], 2)
    assert (warm.messages, warm.running) == (["acme:1 did not answer in 5 s."], [warm.probes[1]])


def test_several_hung_devices_cost_one_timeout_in_all(warm):
    warm.script = {0: HANG, 1: HANG, 3: HANG}
    assert (warm.read(), warm.states) == (TIMEOUT, ["unavailable", "unavailable", "free", "unavailable"])
    assert warm.messages[1:] == ["acme:1 did not answer in 0.5 s.", "acme:3 did not answer in 0.5 s."]


def test_a_device_that_is_only_slow_is_no_fault(warm):
    warm.script = {1: 4}
    assert (warm.read(), warm.states, warm.messages, warm.running) == (4, FREE, [], [warm.probes[0]])


def test_a_machine_that_is_always_slow_gets_no_relief_probe_at_each_pass(warm):
    warm.script = dict.fromkeys(warm.steps, 1)
    warm.read()
    launched = len(warm.probes)
    assert (warm.read(), len(warm.probes)) == (4, launched)


def test_a_slow_device_beside_a_hung_one_is_retried_first_with_the_whole_timeout(warm):
    warm.script = {0: HANG, 2: 2}
    warm.read()
    assert warm.states == ["unavailable", "free", "unavailable", "free"]
    warm.ask()
    warm.wait(2)
    assert warm.states == ["unavailable", "free", "free", "free"]


def test_a_library_gets_the_whole_timeout_and_is_then_left_out(bench):
    bench.steps, bench.script = [LIBRARY, 0], {LIBRARY: HANG}
    bench.ask()
    bench.wait(TIMEOUT - 1)
    assert (len(bench.probes), bench.child.is_starting) == (1, True)
    bench.wait(1)
    assert (bench.states, bench.probes[-1].asked[0]["skip"]) == (["free"], [LIBRARY])


def test_a_crash_costs_its_device_and_no_wait(warm):
    warm.script = {2: CRASH}
    assert (warm.read(), warm.states) == (0, ["free", "free", "unavailable", "free"])
    assert warm.messages == ["Reading acme:2 crashed (status -11)."]


@pytest.mark.parametrize("step", ["start", 1])
def test_retries_back_off_to_a_minute_and_end_with_the_fault(bench, step):
    bench.script = {step: CRASH}
    bench.read()
    for wait in (2, 4, 8, 16, 32, 60, 60):
        launched = len(bench.probes)
        bench.wait(wait - 0.25)
        bench.read()
        assert len(bench.probes) == launched
        bench.wait(0.25)
        bench.read()
        assert len(bench.probes) == launched + 1
    bench.script = {}
    bench.wait(60)
    bench.read()
    assert (bench.states, bench.messages, len(bench.running)) == (FREE, [], 1)


def test_a_retry_that_hangs_holds_each_command_up_for_a_moment_at_most(warm):
    warm.script = {1: HANG}
    warm.read()
    warm.wait(2)
    assert (warm.read(), warm.read(), len(warm.running)) == (MOMENT, 0, 2)
    warm.wait(TIMEOUT)
    assert (warm.states, warm.running) == (["free", "unavailable", "free", "free"], [warm.probes[1]])


def test_a_retry_that_never_starts_is_no_fault_of_a_driver_that_still_answers(warm):
    warm.script = {1: CRASH}
    warm.read()
    warm.script = {"start": HANG}
    warm.wait(2)
    assert (warm.read(), warm.child.is_starting) == (TIMEOUT, False)
    warm.wait(4 * TIMEOUT)
    assert (warm.messages, warm.child.overdue) == (["Reading acme:1 crashed (status -11)."], False)
    assert warm.running == [warm.probes[1]]


def test_a_probe_killed_between_passes_is_replaced_without_a_finding(warm):
    warm.probes[0].die(-9)
    warm.child.receive(*warm.child.processes)
    assert (warm.read(), warm.states, warm.messages, len(warm.probes)) == (0, FREE, [], 2)


def test_a_probe_found_dead_only_when_asked_is_replaced_without_a_finding(warm):
    warm.probes[0].die(-9)
    warm.ask()
    warm.wait(0)
    warm.child.receive(*warm.child.processes)
    warm.wait(0)
    assert (warm.child.served, warm.messages, len(warm.probes)) == (2, [], 2)


def test_a_probe_stopped_between_passes_is_replaced_after_one_timeout(warm):
    warm.probes[0].freeze()
    assert (warm.read(), warm.states, warm.messages, len(warm.probes)) == (TIMEOUT, FREE, [], 2)


def test_a_device_is_not_retried_while_its_probe_cannot_be_killed(warm):
    warm.script, warm.unkillable = {1: HANG}, True
    warm.read()
    warm.script = {}
    warm.wait(1000)
    warm.read()
    assert (warm.states[1], len(warm.probes)) == ("unavailable", 2)
    warm.probes[0].status = -9
    warm.read()
    assert warm.states == FREE


def test_no_probe_joins_one_that_is_stuck_in_the_drivers_start(bench):
    bench.script, bench.unkillable = {"start": HANG}, True
    bench.read()
    bench.wait(1000)
    assert (bench.read(), len(bench.probes)) == (0, 1)
    assert bench.messages == ["The process that reads the Acme driver is stuck, and cannot be killed."]


def test_at_most_four_unkillable_probes_are_left(bench):
    bench.steps, bench.unkillable = range(8), True
    bench.script = dict.fromkeys(bench.steps, HANG)
    for _ in range(3):
        bench.read()
        bench.wait(1000)
    assert (len(bench.probes), "cannot be killed" in bench.messages[0]) == (4, True)


@pytest.mark.parametrize("head_start", [0, 1000], ids=["booting", "booted"])
def test_an_early_probe_has_no_deadline_until_it_gets_the_first_question(bench, head_start):
    bench.script = {"boot": 1, "start": 20}
    bench.child.adopt(bench.launch())
    bench.wait(head_start)
    assert (bench.child.deadline, bench.child.is_starting, bench.probes[0].asked) == (math.inf, False, [])
    bench.read()
    assert (bench.states, len(bench.probes)) == (FREE, 1)


@pytest.mark.parametrize("head_start", [0, 1000], ids=["booting", "booted"])
def test_an_outdated_early_probe_is_replaced_unasked(bench, head_start):
    bench.script = {"boot": 1}
    bench.child.adopt(early := bench.launch())
    bench.wait(head_start)
    early.is_outdated = True
    bench.read()
    assert (bench.states, early.asked, bench.running) == (FREE, [], [bench.probes[1]])


def test_a_probe_that_has_answered_is_kept_though_outdated(warm):
    warm.probes[0].is_outdated = True
    assert (warm.read(), len(warm.probes)) == (0, 1)
