"""Stand-in Intel machines, and reports of them for the tests of pure decisions."""

from dataclasses import dataclass, replace

from accel_widget.model import Device, Memory
from accel_widget.vendors.intel import layout
from accel_widget.vendors.readings import DeviceReading, DriverReport

from rig import MIB

LIBRARIES = ("libze_loader",)
SOURCES = (
    ("ze_loader.c", "intel/libze_loader.so.1", ()),
    # Only its name matters: it is what a started runtime has mapped.
    ("ze_loader.c", "intel/libze_intel_gpu.so.1", ()),
    ("ze_loader.c", "intel-old/libze_loader.so.1", ("-DOLD_LOADER",)),
)
START = "import ctypes; driver = ctypes.CDLL('libze_intel_gpu.so.1')"
IDLE = 28 * MIB


@dataclass(frozen=True)
class Model:
    name: str
    device_id: int
    # For each tile.
    size: int
    tiles: int = 1
    integrated: bool = False


ARC = Model("Intel(R) Arc(TM) A770 Graphics", 0x56A0, 16288 * MIB)
MAX = Model("Intel(R) Data Center GPU Max 1550", 0x0BD5, 65520 * MIB, tiles=2)
IGPU = Model("Intel(R) Arc(TM) 140V GPU", 0x64A0, 9000 * MIB, integrated=True)


def address(index, model=ARC):
    return "0000:00:02.0" if model.integrated else f"0000:{0x18 + 0x10 * index:02x}:00.0"


def on_bus(machine, index, model, bound=True, node=True):
    at = address(index, model)
    machine.pci(at, "0x8086", f"0x{model.device_id:04x}", "0x038000" if model.tiles > 1 else "0x030000")
    for name in (f"card{index}", f"renderD{128 + index}") if bound else ():
        machine.write(f"/sys/bus/pci/devices/{at}/drm/{name}/dev")
        if node:
            machine.write(f"/dev/dri/{name}")


def add_libraries(machine, folder="intel"):
    paths = [str(machine.libraries / folder), machine.env.get("LD_LIBRARY_PATH")]
    machine.env["LD_LIBRARY_PATH"] = ":".join(filter(None, paths))


def install(machine, *models):
    """Give the discrete GPUs first. Sysman finds them backwards, as it may in any order."""
    add_libraries(machine)
    machine.set("intel", order=",".join(map(str, reversed(range(len(models))))))
    for index, model in enumerate(models):
        on_bus(machine, index, model)
        card = f"intel:{index}"
        machine.set(
            card,
            name=model.name,
            type=1,
            device=model.device_id,
            flags=int(model.integrated),
            serial=index + 1,
            pci=address(index, model),
            tiles=model.tiles if model.tiles > 1 else 0,
            watts1=40,
            limit=190000,
        )
        for scope in [f"{card}.{tile}" for tile in range(model.tiles)] if model.tiles > 1 else [card]:
            machine.set(scope, size=model.size, free=model.size - IDLE, health=1, heat1=35, load4=0)
    return machine


def client(machine, index, fields, *, model=ARC, notebook=None, maps=""):
    """A process with a GPU open, whose fdinfo has these drm- fields. Returns its PID."""
    pid = machine.start(f"/dev/dri/renderD{128 + index}", notebook=notebook)
    fields = {"driver": "xe", "client-id": pid, "pdev": address(index, model), **fields}
    lines = "".join(f"drm-{key}:\t{value}\n" for key, value in fields.items() if value is not None)
    machine.write(f"/proc/{pid}/fdinfo/3", f"pos:\t0\nflags:\t02100002\n{lines}")
    machine.write(f"/proc/{pid}/maps", maps)
    return pid


def report(*models, doubt=None, **variables):
    """As the probe lists idle GPUs under these variables."""
    by_default = MAX in models
    shape, readings = layout.layout_of(variables, by_default), []
    for index, model in enumerate(models):
        card = Device(f"intel:{index}", "intel", index, pci=address(index, model), state="free")
        if shape.flat and model.tiles > 1:
            tile = replace(card, parent=card.id, memory=Memory(model.size))
            devices = [replace(tile, id=f"{card.id}.{at}") for at in range(model.tiles)]
        else:
            devices = [replace(card, memory=Memory(model.size * model.tiles, shared=model.integrated))]
        extra = layout.extra(model.tiles, shape, by_default, doubt)
        readings += [DeviceReading(device, integrated=model.integrated, extra=extra) for device in devices]
    return DriverReport("intel", tuple(readings))


def idle(machine):
    install(machine, ARC, ARC)
    return ["intel:0", "intel:1"]


def split(machine):
    """Two cards of two parts each."""
    install(machine, MAX, MAX)
    return ["intel:0.0", "intel:0.1", "intel:1.0", "intel:1.1"]


def start_on_last(machine):
    return START


def fail_first(machine, fault):
    machine.fail("intel:0", fault, "zesMemoryGetState")
