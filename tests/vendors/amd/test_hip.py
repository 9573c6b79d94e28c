from pathlib import Path

from accel_widget.frameworks.torch_build import TorchBuild
from accel_widget.vendors.amd import VENDOR

from rig import codes, column
from rig.vendors.amd import start_on_last

TORCH = """
import sys, types
N = types.SimpleNamespace
gpu = N(pci_domain_id=0, pci_bus_id=0x03, pci_device_id=0)
cuda = N(is_initialized=lambda: True, get_device_properties=[gpu].__getitem__)
sys.modules["torch"] = N(version=N(hip="6.4"), cuda=cuda, _C=N(_cuda_getDeviceCount=lambda: 1))
"""


def test_a_render_node_alone_is_no_start(machine, host, start_kernel):
    host.add(0x63, 0x03)
    kernel = start_kernel()
    kernel.run(f"monitor = open('{machine.root}/dev/dri/renderD128')\n%accel pin 0")
    assert kernel.variable("HIP_VISIBLE_DEVICES") == kernel.variable() == "1"


def test_a_start_under_pin_none_leaves_that_pin_true(machine, host, start_kernel):
    host.add(0x63, 0x03)
    kernel = start_kernel()
    kernel.run(f"%accel pin none\n{start_on_last(machine)}")
    document = kernel.snapshot()
    assert (column(document, "visible"), codes(document)) == ([False, False], ["amd.runtime-started"])
    assert "Too late" in kernel.refusal("%accel pin 0")


def test_hiding_everything_after_the_start_is_not_believed(machine, host, start_kernel):
    host.add(0x63, 0x03)
    kernel = start_kernel()
    kernel.run("%accel info")
    kernel.run(f"{start_on_last(machine)}\n%env HIP_VISIBLE_DEVICES=-1")
    assert column(kernel.snapshot(), "visible") == [None, None]
    assert "Too late" in kernel.refusal("%accel pin none")


def test_an_initialised_torch_says_what_a_start_in_the_cell_of_the_edit_saw(machine, host, start_kernel):
    host.add(0x63, 0x03)
    kernel = start_kernel()
    kernel.run("%accel info")
    kernel.run(f"%env HIP_VISIBLE_DEVICES=1\n{start_on_last(machine)}\n{TORCH}")
    assert column(kernel.snapshot(), "torch_device") == ["cuda:0", None]
    kernel.run("%accel pin 0")


def test_an_address_does_not_identify_a_partition(host, read):
    host.add(1).add(2, partitions=2)
    assert VENDOR.pinning.identify(["0000:01:00"], read()) == ("amd:0",)
    assert VENDOR.pinning.identify(["0000:01:00", "0000:02:00"], read()) is None


def test_only_a_rocm_build_of_torch_can_use_the_gpus():
    assert VENDOR.software.works_with(TorchBuild(Path(), "2.9.1+rocm6.4", hip="6.4.43484"))
    assert not VENDOR.software.works_with(TorchBuild(Path(), "2.9.1", cuda="12.8"))
