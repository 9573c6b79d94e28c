"""Puts a real machine's nvidia-smi output into the stand-in NVML, libcuda and nvidia-smi.

It shares no code with verify's reader of the same output. Figures stay in the capture's units: MiB, %, °C, W.
"""

import re
from dataclasses import dataclass
from xml.etree import ElementTree

from rig import CAPTURES, MIB
from rig.machine import uuid_of

FOLDER = CAPTURES / "nvidia"
_MODES = {"Default": 0, "Prohibited": 2, "Exclusive_Process": 3}
# Where the XML's tag is not simply the label of `nvidia-smi -q` in lower case.
_TAGS = {
    "GPU UUID": "uuid",
    "Current": "current_mig",
    "GPU": "gpu_util",
    "GPU Current Temp": "gpu_temp",
    "Instantaneous Power Draw": "instant_power_draw",
    "Shared FB Memory Usage": "fb_memory_usage",
    "Process ID": "pid",
    "Used GPU Memory": "used_memory",
}


@dataclass
class Capture:
    # As `nvidia-smi -q -x` gives it.
    document: ElementTree.Element
    # What nvidia-smi prints, by its arguments.
    answers: dict


def names():
    """A file of the exporter has two states of its machine."""
    files = sorted(str(f.relative_to(FOLDER)) for f in FOLDER.rglob("*") if f.suffix in (".xml", ".txt"))
    return [file + state for file in files for state in ((":idle", ":load") if ".txt" in file else ("",))]


def read(name):
    file, _, state = name.partition(":")
    text = (FOLDER / file).read_text()
    if not state:
        return Capture(ElementTree.fromstring(text), {"-q -x": text})
    sections = re.findall(r"^# (\w+) :: .*\n# \$ nvidia-smi ?(.*)\n#+\n((?:(?!#{20}).*\n)*)", text, re.M)
    answers = {arguments: body for when, arguments, body in sections if when in (state, "capabilities")}
    document = _as_xml(answers["-q"])
    # The exporter ran no -x, so that answer is its -q in the other form.
    kept = {"-L": answers["-L"], "-q": answers["-q"], "-q -x": ElementTree.tostring(document, "unicode")}
    return Capture(document, kept)


def _as_xml(text):
    document = ElementTree.Element("nvidia_smi_log")
    parents = {-4: document}
    for indent, label, value in re.findall(r"^( *)([A-Za-z].*?)(?: +: (.*?))? *$", text, re.M):
        parent = parents[len(indent) - 4]
        tag = _TAGS.get(label) or re.sub(r"\W+", "_", label.lower()).strip("_")
        if not indent and label.startswith("GPU "):
            tag = "gpu"
        elif tag == "mig_device":
            parent = (
                parent.find("mig_devices")
                if parent.find("mig_devices/*") is not None
                else (ElementTree.SubElement(parent, "mig_devices"))
            )
        elif len(indent) == 8 and parent.tag == "processes":
            # A process has no heading, and begins with its instance.
            parent = (
                ElementTree.SubElement(parent, "process_info") if tag == "gpu_instance_id" else parent[-1]
            )
        element = ElementTree.SubElement(parent, tag, {"id": label[4:]} if tag == "gpu" else {})
        element.text = value
        parents[len(indent)] = parent if tag == "pid" else element
    return document


def _number(element, *paths):
    for path in paths:
        if match := re.match(r"[\d.]+", element.findtext(path) or ""):
            return float(match[0])
    return None


def _usage(gpu, part):
    """The memory and the processes of a GPU, or of one of its slices."""
    memory = {k: _number(part, f"fb_memory_usage/{k}") for k in ("total", "reserved", "used", "free")}
    place = ("gpu_instance_id", "compute_instance_id")
    processes = [
        (int(_number(process, "pid")), process.findtext("type"), _number(process, "used_memory"))
        for process in gpu.iterfind("processes/process_info")
        if all(_number(process, tag) == _number(part, tag) for tag in place)
    ]
    return {**memory, "processes": processes}


def devices(capture):
    """What the capture says of each GPU and slice, by our id."""
    found = {}
    slice_uuids = iter(re.findall(r"MIG-[\w-]+", capture.answers.get("-L", "")))
    for index, gpu in enumerate(capture.document.iterfind("gpu")):
        name, parts = gpu.findtext("product_name"), gpu.findall("mig_devices/mig_device")
        draws = ("power_draw", "average_power_draw", "instant_power_draw")
        found[f"nvidia:{index}"] = {
            "name": name,
            "uuid": gpu.findtext("uuid"),
            "pci": gpu.get("id"),
            "mode": _MODES[gpu.findtext("compute_mode")],
            "mig": {"Enabled": 1, "Disabled": 0}.get(gpu.findtext("mig_mode/current_mig")),
            "load": _number(gpu, "utilization/gpu_util"),
            "temperature": _number(gpu, "temperature/gpu_temp"),
            "power": _number(gpu, *(f"{s}power_readings/{tag}" for s in ("", "gpu_") for tag in draws)),
            "limit": _number(gpu, "power_readings/enforced_power_limit", "*/current_power_limit"),
            "ecc": _number(gpu, "ecc_errors/volatile/dram_uncorrectable"),
            **_usage(gpu, gpu),
        }
        for part in parts:
            id_ = f"nvidia:{index}.{part.findtext('index')}"
            found[id_] = {
                # The XML has neither a slice's name nor its UUID.
                "name": f"{name} MIG",
                "uuid": next(slice_uuids, uuid_of(id_)),
                "gi": _number(part, "gpu_instance_id"),
                "ci": _number(part, "compute_instance_id"),
                **_usage(gpu, part),
            }
    return found


def load(machine, capture):
    found = devices(capture)
    gpus = [id_ for id_ in found if "." not in id_]
    machine.nvidia(len(gpus)).nvidia_smi(capture.answers)
    if found[gpus[0]]["reserved"] is None:  # Drivers before 510 know of no reserved memory.
        machine.env["LD_LIBRARY_PATH"] = f"{machine.libraries / 'old'}:{machine.env['LD_LIBRARY_PATH']}"
    if driver := capture.document.findtext("driver_version"):
        major, minor = map(int, capture.document.findtext("cuda_version").split("."))
        machine.set("nvidia", version=driver, cuda=1000 * major + 10 * minor)
    scales = {"total": MIB, "reserved": MIB, "used": MIB, "power": 1000, "limit": 1000}
    for id_, device in found.items():
        values = {
            key: round(value * scales.get(key, 1)) if isinstance(value, float) else value
            for key, value in device.items()
            if key not in ("free", "processes")
        }
        for key, letter in (("compute", "C"), ("graphics", "G")):
            listed = (f"{pid}:{int(size) * MIB}" for pid, kind, size in device["processes"] if letter in kind)
            values[key] = " ".join(listed)
        machine.set(id_, **values)
    order = ",".join(found[id_]["uuid"] for id_ in sorted(gpus, key=lambda id_: found[id_]["pci"]))
    machine.set(
        "cuda", bus_order=order, fastest_first=order, uuids=",".join(d["uuid"] for d in found.values())
    )
    return found
