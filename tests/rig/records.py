"""Reports built by hand, for the tests of pure decisions."""

from dataclasses import replace

from accel_widget.model import Device, Memory
from accel_widget.pinning.active import ActivePins
from accel_widget.pinning.pins import Pins
from accel_widget.pinning.request import parse
from accel_widget.pinning.store import Store
from accel_widget.vendors.readings import DeviceReading, DriverReport

from rig import GIB
from rig.machine import MODULE_IDS, uuid_of


def gpu(index, name="NVIDIA H100", state="free", split=False, bus=None, **extra):
    id_ = f"nvidia:{index}"
    pci = f"0000:{0x10 + index if bus is None else bus:02x}:00.0"
    device = Device(id_, "nvidia", index, name=name, uuid=uuid_of(id_), pci=pci, state=state)
    return DeviceReading(device, split=split, extra=extra)


def unreachable(index, access):
    return DeviceReading(
        Device(f"nvidia:{index}", "nvidia", index, state="unavailable"), extra={"access": access}
    )


def sliced(index, slots, driver=550):
    parent = gpu(index, state="unavailable", split=True)
    return [parent] + [
        DeviceReading(
            Device(
                id_ := f"nvidia:{index}.{n}",
                "nvidia",
                index,
                parent.device.id,
                uuid=uuid_of(id_),
                state="free",
            ),
            extra={"driver": driver, "alias": f"MIG-{parent.device.uuid}/{n + 7}/0"},
        )
        for n in range(slots)
    ]


def used(index, gib, *holders, state=None, total=80, **fields):
    """A GPU with some of its memory in use."""
    reading = gpu(index, state=state or ("busy" if holders else "free"))
    memory = Memory(total * GIB, int(gib * GIB), int((total - gib) * GIB))
    return replace(reading, device=replace(reading.device, memory=memory, holders=holders, **fields))


def nvidia(*readings):
    return DriverReport("nvidia", readings or tuple(map(gpu, range(4))))


def gaudi(modules=MODULE_IDS):
    devices = (Device(f"gaudi:{i}", "gaudi", i, module_id=m, state="free") for i, m in enumerate(modules))
    return DriverReport("gaudi", tuple(map(DeviceReading, devices)))


class Desk:
    """The real pin rules over a dict in place of the environment."""

    def __init__(self, *reports, **launch):
        self.reports, self.environ = reports, dict(launch)
        self.pins = Pins(ActivePins(self.environ, launch, real=False), Store(None))

    def pin(self, devices, force=False, **options):
        return self.pins.pin(parse(devices, force=force, **options), self.reports)

    def unpin(self):
        return self.pins.unpin(self.reports)

    def states(self, reports=None):
        return self.pins.active.states(self.reports if reports is None else reports)

    def ids(self, field):
        return [device.id for state in self.states() for device in state.devices if getattr(device, field)]
