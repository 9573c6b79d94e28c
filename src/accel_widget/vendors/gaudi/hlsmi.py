"""Gaudi figures through the hl-smi command, where pyhlml is missing."""

from __future__ import annotations

import re
from collections.abc import Sequence

from accel_widget.model import Device, Memory
from accel_widget.system import pci_bus
from accel_widget.system.tools import ToolError, run
from accel_widget.text.outside import quoted
from accel_widget.wording import MIB

_QUERY = (
    "index,module_id,bus_id,uuid,name,memory.total,memory.used,memory.free,"
    "utilization.aip,temperature.aip,power.draw"
)
FIELDS = _QUERY.split(",")


def read(timeout: float) -> list[Device]:
    return parse(run("hl-smi", "-Q", _QUERY, "-f", "csv", timeout=timeout))


def parse(output: str, columns: Sequence[str] = FIELDS) -> list[Device]:
    """Read CSV output. A header, if there is one, says which column is which."""
    devices: dict[int, Device] = {}
    has_header = False
    for line in output.splitlines():
        cells = [cell.strip() for cell in line.split(",")]
        names = [cell.partition(" [")[0].lower() for cell in cells]
        if "index" in names:
            columns, has_header = names, True
            continue
        row = dict(zip(columns, cells, strict=False))
        if len(cells) == 1 or not re.fullmatch(r"[0-9]{1,4}", row.get("index", "")):
            continue  # A warning or a blank line.
        device = _device(row)
        if len(cells) != len(columns) or device.index in devices:
            raise ToolError(f"hl-smi printed a row that cannot be read ({quoted(line[:200])})")
        devices[device.index] = device
    if not devices and not has_header:
        raise ToolError(f"hl-smi printed no table ({quoted(output.strip()[:200])})")
    return [devices[index] for index in sorted(devices)]


def _device(row: dict[str, str]) -> Device:
    def figure(field: str, unit: str = "") -> float | None:
        # Anything else, N/A or another unit, is unknown.
        match = re.fullmatch(rf"([0-9]{{1,12}}(?:\.[0-9]+)?) *(?:{unit})?", row.get(field, ""), re.I)
        return float(match[1]) if match else None

    def whole(field: str, unit: str = "", scale: int = 1) -> int | None:
        value = figure(field, unit)
        return None if value is None else round(value * scale)

    def words(field: str) -> str | None:
        return None if row.get(field, "").strip("[]") in ("", "N/A") else row[field]

    index = int(row["index"])
    total, used, free = (whole(f"memory.{part}", "MiB", MIB) for part in ("total", "used", "free"))
    return Device(
        f"gaudi:{index}",
        "gaudi",
        index,
        module_id=whole("module_id"),
        name=words("name"),
        uuid=words("uuid"),
        pci=pci_bus.address(row.get("bus_id")),
        memory=Memory(total, used, free) if total else Memory(),
        utilization=whole("utilization.aip", "%"),
        temperature=whole("temperature.aip", "C"),
        power=figure("power.draw", "W"),
    )
