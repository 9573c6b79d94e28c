import time

import pytest

from accel_widget.demo.machine import DemoSession, simulations
from accel_widget.widget.cards import carry_out


@pytest.mark.parametrize("name", simulations())
def test_every_demo_has_a_possible_past_that_goes_on(name):
    demo = DemoSession(simulations()[name])
    record = demo.record
    before = record.timelines["cpu"].added
    machine = demo.refresh()
    assert record.timelines["cpu"].added == before + 1
    assert set(record.timelines) == {"cpu", *(device.id for device in machine.snapshot.devices)}
    for timeline in record.timelines.values():
        points = timeline.points()
        assert points[-1].time - points[0].start > 600
        assert all(0 <= (point.own or 0) <= (point.used or 0) <= (timeline.total or 0) for point in points)
    ((id_, highlights),) = (pair for pair in record.highlights.items() if pair[0] != "cpu")
    (device,) = (device for device in machine.snapshot.devices if device.id == id_)
    assert highlights.verdicts
    assert bool(highlights.peak) == (device.holders is not None)
    assert bool(highlights.energy) == (device.power is not None)


def test_the_claim_in_the_demo_acts_like_a_real_one():
    demo = DemoSession(simulations()["nvidia"])
    assert demo.refresh().claims == {"nvidia:3": ["eval.ipynb"]}
    assert carry_out(demo, "pin", "nvidia:3").warnings == ("nvidia:3 is also pinned by eval.ipynb.",)


def test_the_ram_of_the_rented_box_fills_and_then_stays_nearly_full(monkeypatch):
    demo = DemoSession(simulations()["t4"])
    demo.refresh()
    assert [(shortage.device, bool(shortage.growth)) for shortage in demo.record.shortages] == [("cpu", True)]
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    host = demo.refresh().probes.host
    assert host.own < host.memory.used < host.memory.total
    assert [shortage.growth for shortage in demo.record.shortages] == [None]
