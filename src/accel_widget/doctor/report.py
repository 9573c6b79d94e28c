"""A diagnosis as Markdown for a bug report. It holds chosen fields, and outside text only redacted."""

from __future__ import annotations

import platform
import re
from collections.abc import Collection, Mapping, Sequence

from accel_widget.doctor import examine, redaction
from accel_widget.doctor.installed import versions
from accel_widget.frameworks import all_frameworks, torch_tpu, torch_xla
from accel_widget.model import Device, Finding, Snapshot
from accel_widget.system import container, packages
from accel_widget.text.advice import Action, Advice
from accel_widget.text.commands import spell
from accel_widget.text.outside import outside, printable
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport
from accel_widget.wording import size

_PACKAGES = ("accel-widget", "ipython", "ipykernel", "ipywidgets", "anywidget")
# The frameworks' own.
_VARIABLES = (
    *("LOCAL_RANK", "JAX_PLATFORMS", "JAX_PLATFORM_NAME", "BNB_CUDA_VERSION", torch_tpu.AUTOLOAD),
    *(torch_xla.DEVICE, torch_xla.GPU_COUNT, torch_xla.CPU_COUNT),
)
_READ_IT = "An ellipsis (…) stands for words that are left out, since they could be private."


def markdown(
    snapshot: Snapshot, reports: Sequence[DriverReport], environ: Mapping[str, str], *phrases: str
) -> str:
    """`phrases` are further words that are known to be public."""
    names = [name for vendor in VENDORS.values() for name in vendor.variables]
    names += [*_VARIABLES, *(name for vendor in VENDORS.values() for name in vendor.software.variables)]
    variables = {name: environ[name] for name in names if name in environ}
    installed = _versions(reports)
    published = {*_published(snapshot, installed), *phrases}

    def clean(text: str) -> str:
        return printable(redaction.redact(text, published))

    findings = [line for finding in snapshot.findings for line in _finding(finding, published)]
    parts = {
        "System": operating_system(),
        "RAM": size(snapshot.host_memory.total),
        "Python": platform.python_version(),
        **{name: printable(redaction.public(version, published)) for name, version in installed.items()},
    }
    sections = {
        "Findings": findings,
        "Frameworks": _table(examine.use_rows(snapshot)),
        "Versions": _table([{"Part": part, "Version": version} for part, version in parts.items()]),
        "Devices": _table([_device(device) for device in snapshot.devices]),
        "Variables": _table([{"Name": name, "Value": clean(repr(v))} for name, v in variables.items()]),
    }
    texts = [f"#### {title}\n\n" + "\n".join(lines or ["None."]) for title, lines in sections.items()]
    return "\n\n".join(["### accel-widget doctor", *texts, _READ_IT])


def _finding(finding: Finding, published: Collection[str]) -> list[str]:
    actions = [_public_action(action, published) for action in finding.advice.actions]
    sentence = redaction.public(finding.advice.sentence, published)
    fix, commands = spell(Advice(sentence, *actions), with_paths=False)
    message = printable(redaction.public(finding.marked_message, published))
    prose = _escaped(f"{message} {fix}")
    return [f"- **{finding.severity}** `{finding.code}`: {prose}", *_as_code(commands)]


def _public_action(action: Action, published: Collection[str]) -> Action:
    words = list(action.words)
    if action.kind == "variable":  # Its new value is often made from the old one.
        words[1:] = map(outside, words[1:])
    return action._replace(words=tuple(redaction.public(word, published) for word in words))


def _published(snapshot: Snapshot, installed: Mapping[str, str]) -> set[str]:
    """What the report is there to show. Of a version only the numbers, since its builder can add anything."""
    numbers = [n for version in installed.values() for n in re.findall(r"\d+(?:\.\d+)+", version)]
    models = [name for device in snapshot.devices for name in (device.name, device.model) if name]
    words = [word for model in models for word in model.split()]
    return {
        *installed,
        *all_frameworks(),
        *numbers,
        *models,
        *words,
        *(device.id for device in snapshot.devices),
    }


def _as_code(commands: Sequence[str]) -> list[str]:
    """A block within a list's item. Nothing in it is escaped, so that it can be pasted."""
    longest = max((len(run) for command in commands for run in re.findall("`+", command)), default=0)
    fence = "`" * max(3, longest + 1)
    return [f"  {line}" for line in (fence, *commands, fence)] if commands else []


def _versions(reports: Sequence[DriverReport]) -> dict[str, str]:
    bindings = (name for vendor in VENDORS.values() for name in vendor.software.bindings)
    found = {name: version for name in (*_PACKAGES, *bindings) if (version := packages.version(name))}
    drivers = {VENDORS[r.vendor].title: ", ".join(r.versions) for r in reports if r.versions}
    return found | versions() | drivers


def _device(device: Device) -> dict[str, str]:
    def figure(value: float | None, unit: str) -> str:
        return "unknown" if value is None else f"{value:.0f}{unit}"

    memory, visible = device.memory, {True: "yes", False: "no", None: "unknown"}[device.visible]
    return {
        "Device": device.id,
        "Name": printable(device.name or "unknown"),
        "State": device.state,
        "Visible": f"{visible}, pinned" if device.pinned else visible,
        "In torch": device.torch_device or "",
        "Memory used": f"{size(memory.used)} of {size(memory.total)}{' shared' if memory.shared else ''}",
        "Load": figure(device.utilization, "%"),
        "Heat": figure(device.temperature, " °C"),
        "Power": figure(device.power, " W"),
        "Holders": figure(None if device.holders is None else len(device.holders), ""),
    }


def _table(rows: Sequence[Mapping[str, str]]) -> list[str]:
    body = [f"| {' | '.join(map(_escaped, row.values()))} |" for row in rows]
    return [f"| {' | '.join(rows[0])} |", f"|{'---|' * len(rows[0])}", *body] if rows else []


def _escaped(text: str) -> str:
    return re.sub(r"([\\|<*`])", r"\\\1", text)


def operating_system() -> str:
    # A kernel that was built by hand has its builder's words after the number.
    release = packages.dotted(packages.release(platform.release()))
    where = ", in a container" if container.in_pid_namespace() else ""
    return f"{platform.system()} {release} {platform.machine()}{where}"
