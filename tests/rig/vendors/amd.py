"""KFD's and amdgpu's sysfs trees."""

import hashlib
from dataclasses import dataclass

from rig import GIB, MIB

LIBRARIES = ()
KFD = "/sys/class/kfd/kfd"


@dataclass(frozen=True)
class Product:
    device: int = 0x740F
    name: str = "AMD Instinct MI210"
    generation: int = 90010
    vram: int = 64 * GIB
    idle: int = 11 * MIB
    # What KFD offers, where that is not the VRAM.
    offered: int | None = None
    apu: bool = False


MI210 = Product()
MI300X = Product(0x74A1, "AMD Instinct MI300X OAM", 90402, 192 * GIB, 284 * MIB)
MI300A = Product(0x74A0, "AMD Instinct MI300A", 90402, 0, 0, 128 * GIB)
RADEON = Product(0x73DF, "", 100301, 12 * GIB, 16 * MIB)
POLARIS = Product(0x67DF, "", 80003, 8 * GIB)
STRIX_HALO = Product(0x1586, "", 110501, 512 * MIB, 150 * MIB, 110 * GIB, apu=True)
RAPHAEL = Product(0x164E, "", 100306, 512 * MIB, 490 * MIB, apu=True)


def address(bus):
    return f"0000:{bus:02x}:00.0"


def serial(bus):
    return int(hashlib.sha256(bytes([bus])).hexdigest()[:16], 16)


def on_bus(machine, bus, device, driver="amdgpu", kind="0x038000"):
    machine.pci(address(bus), "0x1002", f"{device:#06x}", kind)
    if driver:
        link = machine.root / f"sys/bus/pci/devices/{address(bus)}/driver"
        link.symlink_to(f"../../../bus/pci/drivers/{driver}")


class Host:
    """Cards are named by their bus, and come in KFD's order as they are added."""

    def __init__(self, machine):
        self.machine = machine
        self.nodes = {}
        machine.write("/dev/kfd")
        machine.write(f"{KFD}/topology/nodes/0/gpu_id", "0\n")
        machine.write(f"{KFD}/topology/nodes/0/properties", "cpu_cores_count 64\nsimd_count 0\n")
        (machine.root / KFD[1:] / "proc").mkdir()

    def add(self, *buses, product=MI210, partitions=1):
        for bus in buses:
            on_bus(self.machine, bus, product.device)
            self.set(
                bus,
                product_name=product.name,
                revision="0xc1",
                mem_info_vram_total=product.vram,
                mem_info_vram_used=product.idle,
                mem_info_gtt_total=product.offered or 64 * GIB,
                mem_info_gtt_used=20 * MIB,
                gpu_busy_percent=0,
                current_compute_partition={1: "SPX", 2: "DPX", 4: "QPX", 8: "CPX"}[partitions],
                **{"power/runtime_status": "active"},
            )
            self.monitor(bus, temp1_label="edge", temp1_input=41000, power1_average=42_000_000)
            self.monitor(bus, power1_cap=300_000_000, in1_label="vddnb" if product.apu else None)
            for partition in range(partitions):
                self._node(bus, partition, product, (product.offered or product.vram) // partitions)
        return self

    def _node(self, bus, partition, product, size):
        number = self.nodes[bus, partition] = len(self.nodes) + 1
        values = {
            "cpu_cores_count": 0,
            "simd_count": 416,
            "gfx_target_version": product.generation,
            "device_id": product.device,
            "location_id": bus << 8 | partition,
            "domain": 0,
            "drm_render_minor": 127 + number,
            "unique_id": 0 if product.apu or product is POLARIS else serial(bus),
        }
        folder = f"{KFD}/topology/nodes/{number}"
        self.machine.write(f"{folder}/gpu_id", f"{5000 + number}\n")
        self.machine.write(f"{folder}/properties", "".join(f"{k} {v}\n" for k, v in values.items()))
        self.machine.write(f"{folder}/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {size}\n")
        self.machine.write(self.render(bus, partition))

    def card(self, bus):
        return self.machine.root / "sys/bus/pci/devices" / address(bus)

    def node(self, bus, partition=0):
        return self.machine.root / KFD[1:] / f"topology/nodes/{self.nodes[bus, partition]}"

    def render(self, bus, partition=0):
        return f"/dev/dri/renderD{127 + self.nodes[bus, partition]}"

    def set(self, bus, **files):
        """None removes a file."""
        for name, value in files.items():
            (self.card(bus) / name).unlink(missing_ok=True)
            if value is not None:
                self.machine.write(f"/sys/bus/pci/devices/{address(bus)}/{name}", f"{value}\n")
        return self

    def monitor(self, bus, **files):
        return self.set(bus, **{f"hwmon/hwmon3/{name}": value for name, value in files.items()})

    def display(self, bus):
        return self.set(bus, **{"drm/card1/card1-DP-1/enabled": "enabled"})

    def withhold(self, bus, partition=0):
        (self.machine.root / self.render(bus, partition)[1:]).unlink()
        return self

    def compute(self, pid, bus, size, partition=0, queue=False):
        """A ROCm process, which has a file for each GPU."""
        for key, number in self.nodes.items():
            self.machine.write(
                f"{KFD}/proc/{pid}/vram_{5000 + number}", f"{size * (key == (bus, partition))}\n"
            )
        if queue:
            self.machine.write(f"{KFD}/proc/{pid}/queues/0/gpuid", f"{5000 + self.nodes[bus, partition]}")
        return self

    def client(self, bus, size, *other_nodes, notebook=None, shared=0):
        """A real process with the card's render node open, and the fdinfo to go with it."""
        pid = self.machine.start(self.render(bus), *other_nodes, notebook=notebook)
        fields = f"drm-client-id:\t{pid}\ndrm-memory-vram:\t{size >> 10} KiB\ndrm-shared-vram:\t{shared}\n"
        self.machine.write(f"/proc/{pid}/fdinfo/3", f"drm-driver:\tamdgpu\n{fields}")
        return pid


def idle(machine):
    Host(machine).add(0x63, 0x03)
    return ["amd:0", "amd:1"]


def split(machine):
    """Two cards of two parts each."""
    Host(machine).add(0x0A, 0x80, product=MI300X, partitions=2)
    return ["amd:0.0", "amd:0.1", "amd:1.0", "amd:1.1"]


def start_on_last(machine):
    return f"driver = open('{machine.root}/dev/kfd')"
