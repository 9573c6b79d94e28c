from accel_widget.system import descriptors
from accel_widget.vendors.pinning import Pinning, PinPlan, RuntimeStatus, Visibility

from . import MASK


class AcmePinning(Pinning):
    def visibility(self, mask, report):
        if mask[MASK] is None:
            return super().visibility(mask, report)
        ids = tuple(f"acme:{index}" for index in mask[MASK])
        return Visibility(ids, ids)

    def plan(self, chosen, inherited, report):
        return PinPlan({MASK: "".join(str(device.index) for device in chosen)})

    def runtime(self):
        return RuntimeStatus("started" if descriptors.own_nodes(r"/dev/acme\d") else "absent")


PINNING = AcmePinning
