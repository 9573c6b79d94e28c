from accel_widget.model import Device, Memory
from accel_widget.vendors.readings import DeviceReading, DriverReport

from . import nodes


class AcmeReader:
    def read(self, probe):
        """Each node has the bytes that are in use."""
        readings = []
        for index, node in enumerate(nodes()):
            used = int(node.read_text())
            memory, state = Memory(2**34, used, 2**34 - used), "busy" if used else "free"
            device = Device(
                f"acme:{index}", "acme", index, name="A1", state=state, exclusive=True, memory=memory
            )
            readings.append(DeviceReading(device))
        return DriverReport("acme", tuple(readings))


READER = AcmeReader
