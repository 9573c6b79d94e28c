"""A simulated Gaudi machine for `%accel demo`."""

from __future__ import annotations

from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.simulation import idle, job, own_job, report, running
from accel_widget.wording import MIB

_MODULE_IDS = (0, 4, 1, 5, 2, 6, 3, 7)
_TOTAL, _IDLE = 98304 * MIB, 768 * MIB


def shared_host(now: float) -> DriverReport:
    cards = []
    for index, module in enumerate(_MODULE_IDS):
        card = idle(
            f"gaudi:{index}",
            _TOTAL,
            _IDLE,
            module_id=module,
            name="HL-225",
            model="gaudi2",
            uuid=f"01P0-HL2080A0-15-DEMO0{index}-00-00-00",
            pci=f"0000:{0x33 + 0x10 * index:02x}:00.0",
            exclusive=True,
            temperature=24,
            power=84.0,
            power_limit=600.0,
        )
        if module in (4, 5):
            card = running(card, now, 85, job(now, 7300 + index, "pretrain.ipynb", 90, 26))
        elif module == 0:
            card = running(card, now, 68, own_job(now, 50))
        cards.append(card)
    return report(cards, "driver 1.20.0", baseline=_IDLE)


SIMULATIONS = {"gaudi": shared_host}
