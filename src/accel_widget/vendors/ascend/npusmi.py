"""Reads the tables of npu-smi by their headers, since widths and columns differ with each family."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from accel_widget.model import Device, Memory
from accel_widget.system import pci_bus
from accel_widget.system.tools import ToolError
from accel_widget.text.outside import quoted
from accel_widget.wording import MIB

# A chip, as npu-smi's NPU and Chip columns name it.
Key = tuple[int, int]

_NUMBER = "[0-9]{1,9}"
_ABSENT = ("-", "NA", "N/A")
_LONGEST_LINE = 1000


@dataclass(frozen=True)
class Process:
    pid: int
    name: str | None
    memory: int | None
    # Its PID in its own container, which need not be ours.
    inner_pid: int | None = None


@dataclass(frozen=True)
class Chip:
    name: str | None = None
    health: str | None = None
    pci: str | None = None
    memory: Memory = field(default_factory=Memory)
    utilization: int | None = None
    temperature: int | None = None
    power: float | None = None
    # None where the table has no word on this chip's card.
    processes: tuple[Process, ...] | None = None

    def as_device(self, id_: str, index: int) -> Device:
        names = ("name", "pci", "memory", "utilization", "temperature", "power")
        return Device(id_, "ascend", index, **{name: getattr(self, name) for name in names})


@dataclass(frozen=True)
class Table:
    chips: Mapping[Key, Chip]
    version: str | None = None
    # Rows that cost a chip some of its figures or holders.
    unread: tuple[str, ...] = ()


@dataclass(frozen=True)
class ChipIds:
    """A chip's row in `npu-smi info -m`."""

    logical: int
    physical: int
    name: str


def parse_info(output: str) -> Table:
    rows = [_cells(line) for line in _lines(output) if line.startswith("|")]
    split = next((n for n, row in enumerate(rows) if "Process id" in row), len(rows))
    start = next((n for n, row in enumerate(rows[:split]) if "Health" in row), split)
    body = rows[start:split]
    if len(body) < 4:
        raise ToolError(f"npu-smi printed no table of chips ({_last_words(output)})")
    if len(body) % 2:
        raise ToolError("npu-smi printed a table in which a chip lacks one of its two rows")
    unread: list[str] = []
    pairs = list(zip(body[2::2], body[3::2], strict=True))
    keys = [_key(top, bottom, body[0]) for top, bottom in pairs]
    if len(set(keys)) < len(keys):
        raise ToolError("npu-smi listed a chip twice")
    processes = _processes(rows[split:], keys, unread)
    chips = {}
    for key, (top, bottom) in zip(keys, pairs, strict=True):
        figures = _figures(body[0], top, unread) | _figures(body[1], bottom, unread)
        chips[key] = _chip(top, bottom, figures, processes.get(key))
        if chips[key].memory.total is None:
            unread.append(f"{body[1][-1]}: {bottom[-1]}")
    versions = (re.search(r"Version: ?(\S{1,40})", row[0]) for row in rows[:start])
    return Table(chips, next((match[1] for match in versions if match), None), tuple(unread))


def parse_map(output: str) -> dict[Key, ChipIds]:
    columns: list[str] = []
    places: dict[Key, ChipIds] = {}
    for line in _lines(output):
        if line.startswith("NPU ID "):
            columns = re.split(r"(?<=ID) |(?<=Name) ", line)
        row = dict(zip(columns, line.split(" ", len(columns) - 1), strict=False))
        card = _integer(row.get("NPU ID"))
        chip = _integer(row.get("Chip ID"))
        name = row.get("Chip Name")
        # The 950 has no column of logical ids. A card's controller, the Mcu, has a dash there.
        logical = _integer(row.get("Chip Logic ID", row.get("NPU ID")))
        if card is None or chip is None or logical is None or name in (None, "Mcu"):
            continue
        if (card, chip) in places or len(places) > 1024 or any(p.logical == logical for p in places.values()):
            raise ToolError("npu-smi info -m does not give each chip one id of its own")
        physical = _integer(row.get("Chip Phy-ID"))
        places[card, chip] = ChipIds(logical, card if physical is None else physical, name or "")
    if not places:
        raise ToolError(f"npu-smi info -m printed no table of ids ({_last_words(output)})")
    return places


def _lines(output: str) -> list[str]:
    uncoloured = (re.sub(r"\x1b\[[0-9;]*m", "", line[:_LONGEST_LINE]) for line in output.splitlines())
    return [" ".join(line.split()) for line in uncoloured]


def _cells(line: str) -> list[str]:
    # A row that was cut short keeps a mark, so that its last number is never taken for the whole.
    return [cell.strip() for cell in (line[1:-1] if line.endswith("|") else f"{line[1:]}...").split("|")]


def _last_words(output: str) -> str:
    return quoted(" ".join(output.split())[-200:])


def _integer(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(_NUMBER, text) else None


def _key(top: list[str], bottom: list[str], header: list[str]) -> Key:
    if len(top) == len(bottom) == len(header) > 2:
        card = _integer(top[0].partition(" ")[0])
        # The 950 has one chip to a card, and leaves the cell empty.
        chip = _integer(bottom[0].partition(" ")[0] or ("0" if header[0] == "NPU ID" else ""))
        # A health has no digit and a bus id has, which shows a row that is paired with another chip's.
        paired = not re.search("[0-9]", top[-2]) and (bottom[-2] in _ABSENT or re.search("[0-9]", bottom[-2]))
        if card is not None and chip is not None and paired:
            return card, chip
    raise ToolError(f"npu-smi printed a chip in an unknown form ({_last_words(' | '.join(top + bottom))})")


def _figures(header: list[str], row: list[str], unread: list[str]) -> dict[str, str]:
    """The last cell holds several columns. The space before a pair's slash comes and goes."""
    names = [f"{name.strip()})" for name in header[-1].split(")")[:-1]]
    values = re.sub(" ?/ ?", "/", row[-1]).split()
    figure = rf"-?{_NUMBER}(\.{_NUMBER})?|{_NUMBER}/{_NUMBER}"
    if len(names) != len(values) or not all(v in _ABSENT or re.fullmatch(figure, v) for v in values):
        unread.append(row[-1])
    return dict(zip(names, values, strict=True)) if len(names) == len(values) else {}


def _chip(
    top: list[str], bottom: list[str], figures: dict[str, str], processes: tuple[Process, ...] | None
) -> Chip:
    has_hbm = any(name.startswith("HBM") for name in figures)
    # Beside HBM, Memory-Usage is another pool, which holds no tensors.
    pair = figures.get("HBM-Usage(MB)" if has_hbm else "Memory-Usage(MB)", "").partition("/")
    used = _integer(pair[0])
    total = _integer(pair[2])
    memory = Memory()
    if total and used is not None and used <= total:
        # A chip on no bus and with no HBM is the machine's own processor.
        shared = not has_hbm and bottom[-2] in _ABSENT
        memory = Memory(total * MIB, used * MIB, (total - used) * MIB, shared)
    load = _integer(figures.get("AICore(%)", figures.get("NPU Util(%)")))
    power = figures.get("Power(W)", "")
    return Chip(
        name=" ".join(top[:-2]).partition(" ")[2] or None,
        health=None if top[-2] in ("", *_ABSENT) else top[-2],
        pci=pci_bus.address(bottom[-2]),
        memory=memory,
        utilization=load if load is not None and load <= 100 else None,
        temperature=_integer(figures.get("Temp(C)")),
        # A running chip draws something: 0.0 is a board without the sensor.
        power=(float(power) or None) if re.fullmatch(rf"{_NUMBER}(\.{_NUMBER})?", power) else None,
        processes=processes,
    )


def _processes(rows: list[list[str]], keys: list[Key], unread: list[str]) -> dict[Key, tuple[Process, ...]]:
    """The processes of each chip for which the table answers."""
    found: dict[Key, list[Process]] = {}
    idle_cards, doubted = set(), False
    for row in rows[1:]:
        if match := re.fullmatch(f"No running processes found in NPU ({_NUMBER})", row[0]):
            idle_cards.add(int(match[1]))
            continue
        cells = dict(zip(rows[0], row, strict=True)) if len(row) == len(rows[0]) else {}
        place = [_integer(word) for word in row[0].split()] + [0] * (rows[0][0] == "NPU ID")
        key = next((key for key in keys if list(key) == place), None)
        pid = _integer(cells.get("Process id"))
        size = _integer(cells.get("Process memory(MB)"))
        if key is None or pid is None:
            unread.append(" | ".join(row))
            doubted = True
            continue
        inner_pid = _integer(cells.get("Process id in container"))
        process = Process(pid, cells.get("Process name") or None, size and size * MIB, inner_pid)
        found.setdefault(key, []).append(process)
    # A card with a process on one chip gets no line for its other.
    covered = set() if doubted else idle_cards | {card for card, _ in found}
    return {key: tuple(found.get(key, ())) for key in keys if key in found or key[0] in covered}
