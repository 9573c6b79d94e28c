"""A simulated Intel machine for `%accel demo`: two Max 1550 cards, whose tiles are the devices."""

from __future__ import annotations

from accel_widget.vendors.intel import layout
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.simulation import idle, job, own_job, report, running
from accel_widget.wording import MIB

_TOTAL, _IDLE = 65520 * MIB, 28 * MIB
_MODEL = {"name": "Intel(R) Data Center GPU Max 1550", "model": "Intel-GPU-Max-1550"}


def shared_host(now: float) -> DriverReport:
    tiles = []
    for index, tile in ((0, 0), (0, 1), (1, 0), (1, 1)):
        pci = f"0000:{0x18 + 0x2A * index:02x}:00.0"
        tiles.append(idle(f"intel:{index}.{tile}", _TOTAL, _IDLE, pci=pci, temperature=33 + tile, **_MODEL))
    for tile in (0, 1):
        holder = job(now, 6100 + tile, "climate.ipynb", 47, 5)
        tiles[tile] = running(tiles[tile], now + tile, 88 - 30 * tile, holder)
    tiles[2] = running(tiles[2], now, 68, own_job(now, 33))
    extra = layout.extra(2, layout.Layout(flat=True, by_address=False), flat_by_default=True)
    return report(tiles, "driver 1.3.30872", baseline=_IDLE, extra=extra)


SIMULATIONS = {"intel": shared_host}
