"""The one view model under the cards, the HTML table and the text. js/frame.ts mirrors it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from accel_widget.model import Device, Finding, Memory
from accel_widget.session.choices import about_the_code
from accel_widget.session.machine import Status
from accel_widget.session.selection import passed_over
from accel_widget.session.standing import Standing
from accel_widget.ui.buttons import Button, card_buttons, footer_buttons
from accel_widget.ui.shares import Share, shares
from accel_widget.vendors import VENDORS
from accel_widget.vendors.contract import Reading
from accel_widget.wording import GIB, listed, size


@dataclass(frozen=True)
class AfterRestart:
    state: Literal["pinned", "hidden", "not pinned"]
    code: str | None


@dataclass(frozen=True)
class Gauge:
    used: int | None
    total: int | None
    figure: str
    caption: str
    text: str


@dataclass(frozen=True)
class Card:
    id: str
    name: str
    tooltip: str
    state: str
    gauge: Gauge
    load: int | None
    metrics: tuple[str, ...] = ()
    shares: tuple[Share, ...] = ()
    pinned: bool = False
    # Held by this notebook and nobody else.
    own: bool = False
    outside: bool = False
    late: bool = False
    starting: bool = False
    buttons: tuple[Button, ...] = ()
    # What it will be then. Only once it is too late for the buttons to change it sooner.
    after_restart: AfterRestart | None = None
    # Who else has pinned it.
    remarks: tuple[str, ...] = ()
    code: str | None = None
    note: str = ""


@dataclass(frozen=True)
class View:
    summary: str
    ram: str
    simulated: bool
    # The line for a machine that has no accelerator and no fault, or whose driver has yet to list them.
    calm: str | None
    cards: tuple[Card, ...]
    findings: tuple[Finding, ...]
    magics: tuple[str, ...]
    # The lines for a first cell. Where a restart will change the pin, they are those of the new one.
    to_copy: tuple[str, ...]
    # What a restart will change.
    changes: tuple[str, ...]
    buttons: tuple[Button, ...]


def build_view(status: Status, cpu_load: int | None = None) -> View:
    snapshot, standings = status.snapshot, status.standings
    cards = [card for standing in standings for card in _cards(standing, status)]
    ram = snapshot.host_memory
    skipped = passed_over([standing.report for standing in standings])
    meant = [s for s in standings if any(device.id not in skipped for device in s.devices)]
    bare = (
        {device.id for device in meant[0].devices if device.id not in skipped} if len(meant) == 1 else set()
    )
    summary = [part for standing in standings for part in _summary(standing)]
    changing = [s for s in standings if status.wanted_pin(s) != s.pin]
    return View(
        summary=" · ".join([*summary, *([f"XLA device: {status.xla_type}"] if status.xla_type else [])]),
        ram=f"RAM {_used_of(ram)}",
        simulated=snapshot.simulated,
        calm=_calm(status),
        cards=tuple(cards if cards or status.survey.unheard else [_host_card(status, cpu_load)]),
        findings=snapshot.findings,
        magics=tuple(_magic(s.pin, s, bare) for s in standings if s.pin is not None),
        to_copy=tuple(_magic(pin, s, bare) for s in standings if (pin := status.wanted_pin(s)) is not None),
        changes=tuple(_change(s, status.after_restart[s.vendor.name]) for s in changing),
        buttons=footer_buttons(status, meant, will_change=bool(changing)),
    )


def _calm(status: Status) -> str | None:
    devices, findings = status.snapshot.devices, status.snapshot.findings
    if starting := sorted(status.survey.unheard):
        return " ".join(f"The {VENDORS[name].title} driver is starting…" for name in starting)
    if devices or any(finding.severity != "info" for finding in findings):
        return None
    return "No accelerator on this machine. Your code runs on the CPU."


def _change(standing: Standing, after_restart: tuple[str, ...] | None) -> str:
    change = "nothing is pinned" if after_restart is None else f"the pin is {listed(after_restart)}"
    return " ".join([f"After a restart, {change}.", *about_the_code(standing, after_restart)])


def _summary(standing: Standing) -> list[str]:
    boards = {device.index: device for device in reversed(standing.devices)}
    models = Counter(d.model or d.name or "unknown model" for d in reversed(boards.values()))
    return [*(f"{count} × {model}" for model, count in models.items()), *standing.report.versions]


def _magic(pin: tuple[str, ...], standing: Standing, bare: set[str]) -> str:
    """`bare` are the devices that a number alone names."""
    prefix = f"{standing.vendor.name}:"
    name_vendor = not (bare.issuperset(pin) if pin else bare & set(standing.readings))
    ids = pin or (f"{prefix}none",)
    force = any(device.id in pin and not device.allocated for device in standing.devices)
    named = ",".join(id_ if name_vendor else id_.removeprefix(prefix) for id_ in ids)
    return f"%accel pin {named}{' --force' if force else ''}"


def _used_of(memory: Memory) -> str:
    if not memory.total:
        return "unknown"
    used = "unknown" if memory.used is None else f"{memory.used / GIB:.1f}"
    return f"{used} / {memory.total / GIB:.1f} GiB"


def _gauge(memory: Memory) -> Gauge:
    shared = " shared" if memory.shared else ""
    if not memory.total:
        return Gauge(None, None, "Unknown", "memory", "unknown")
    if memory.free is None:
        figure, caption = "Unknown", f"use of {size(memory.total)}{shared}"
    else:
        same_unit = memory.free >= GIB
        total = f"{memory.total / GIB:.1f}" if same_unit else size(memory.total)
        figure, caption = size(memory.free), f"free of {total}{shared}"
    return Gauge(memory.used, memory.total, figure, caption, f"{_used_of(memory)}{shared}")


def _cards(standing: Standing, status: Status) -> Iterator[Card]:
    later = _after_restart(standing, status)
    for device in standing.devices:
        yield _card(device, standing, status, later.get(device.id))


def _after_restart(standing: Standing, status: Status) -> Mapping[str, AfterRestart]:
    if standing.vendor.name not in status.after_restart or not standing.vendor.variables:
        return {}
    pin = status.after_restart[standing.vendor.name]
    names = standing.torch_names_if_pinned(pin or ())
    return {
        id_: AfterRestart(
            "not pinned" if pin is None else "pinned" if id_ in pin else "hidden", names.get(id_)
        )
        for id_, reading in standing.readings.items()
        if not reading.split
    }


def _card(device: Device, standing: Standing, status: Status, later: AfterRestart | None) -> Card:
    reading, name = standing.readings[device.id], device.name or "Unknown model"
    if parent := standing.readings.get(device.parent or ""):
        name = name.removeprefix(f"{parent.device.name} ")
    name = re.sub(r"\((R|TM)\)", "", name).removeprefix(f"{standing.vendor.title} ")
    code, note = _in_code(device, reading, standing)
    is_wanted = device.pinned or (later is not None and later.state == "pinned")
    outside = device.allocated is False and not is_wanted and not device.visible
    remarks = [f"pinned by {', '.join(status.claims[device.id])}"] if device.id in status.claims else []
    return Card(
        id=device.id,
        name=name if device.module_id is None else f"{name} · module {device.module_id}",
        tooltip="\n".join(filter(None, (device.name, device.uuid, device.pci))),
        state="split" if reading.split else device.state,
        gauge=_gauge(device.memory),
        load=device.utilization,
        # A slice has no sensors of its own.
        metrics=() if parent else _metrics(device),
        shares=()
        if reading.split
        else shares(reading, status.observed.pools.get(device.id), status.snapshot.time),
        pinned=device.pinned,
        own=bool(device.holders)
        and all(h.own for h in device.holders or ())
        and not reading.has_unseen_holder,
        outside=outside,
        late=standing.vendor.name in status.survey.late,
        starting=standing.vendor.name in status.survey.starting,
        buttons=card_buttons(device, standing, status),
        after_restart=later,
        remarks=tuple(remarks),
        code=code,
        note="Outside this notebook's allocation" if outside else note,
    )


def _in_code(device: Device, reading: Reading, standing: Standing) -> tuple[str | None, str]:
    if reading.split:
        return None, f"Split into {sum(other.parent == device.id for other in standing.devices)} slices"
    if device.state == "unavailable":
        return None, "Cannot be used now"
    hint = "" if standing.latch else standing.current.hints.get(device.id, "")
    if device.torch_device or hint:
        return device.torch_device, hint
    if device.visible is None:
        return None, "Visibility unknown"
    if device.visible:
        return None, "Visible, in unknown order" if standing.in_torch else "Visible, but not to this torch"
    return None, "For launched ranks" if device.pinned else "Hidden from this notebook"


def _metrics(device: Device) -> tuple[str, ...]:
    limit = "" if device.power_limit is None else f" / {device.power_limit:.0f}"
    return (
        "load unknown" if device.utilization is None else f"{device.utilization}% load",
        "°C unknown" if device.temperature is None else f"{device.temperature} °C",
        "W unknown" if device.power is None else f"{device.power:.0f}{limit} W",
    )


def _host_card(status: Status, cpu_load: int | None) -> Card:
    host = status.survey.host
    fraction = (host.memory.used or 0) / (host.memory.total or 1)
    return Card(
        id="cpu",
        name=host.processor,
        tooltip=host.processor,
        state="host",
        gauge=_gauge(host.memory),
        load=cpu_load,
        # The load takes two readings, so a single snapshot has none.
        metrics=tuple(
            f"{figure}{unit}"
            for figure, unit in ((cpu_load, "% load"), (host.threads, " threads"))
            if figure is not None
        ),
        shares=(Share("other", "RAM in use", "", size(host.memory.used), round(fraction, 4)),),
        code="cpu",
    )
