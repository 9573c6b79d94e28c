"""The finding under a failed cell."""

import json

import pytest

from accel_widget.failures.causes import matching_finding

from rig.kernel import START_CUDA
from rig.machine import stand_in

NOT_COMPILED = "AssertionError: Torch not compiled with CUDA enabled"
NO_GPUS = "RuntimeError: No CUDA GPUs are available"
NO_IMAGE = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
TOO_OLD = "RuntimeError: The NVIDIA driver on your system is too old (found version 12040)."
ORDINAL = "RuntimeError: CUDA error: invalid device ordinal"
FORKED = "RuntimeError: Cannot re-initialize CUDA in forked subprocess."
BUS = "RuntimeError: It is possible that dataloader's workers are out of shared memory."
UNDEFINED = "ImportError: /x/_XLAC.cpython-311-x86_64-linux-gnu.so: undefined symbol: _ZN3c10"

ASK = """
import json, sys, accel_widget
from accel_widget.failures.causes import matching_finding
from accel_widget.session.kernel import session
{before}
state = session().refresh(wait_for_hung_driver=True)
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and sys.exit("it started a process"))
found = [matching_finding(error, lambda: state) for error in sys.argv[1:]]
print(json.dumps([finding and finding.code for finding in found]))
"""
NOTES_AFTER_A_PIN = """
import json, sys, accel_widget
from accel_widget.failures.causes import note_for
from accel_widget.session.kernel import session
accel_widget.pin(1)
print(json.dumps([note_for(error, session().refresh).headline for error in sys.argv[1:]]))
"""


def explained(machine, *errors, before="", **env):
    return json.loads(machine.python("-c", ASK.format(before=before), *errors, **env))


@pytest.mark.parametrize(
    "error", ["", "ZeroDivisionError: division by zero", "CUDA out of memory", "torch_npu" * 10**6]
)
def test_other_errors_cost_no_look_at_the_machine(error):
    assert matching_finding(error, lambda: pytest.fail("it looked")) is None


def test_a_healthy_machine_explains_nothing(machine, doctor):
    machine.nvidia(2)
    doctor.torch(cuda="12.6")
    errors = (NOT_COMPILED, NO_GPUS, NO_IMAGE, TOO_OLD, ORDINAL, FORKED, BUS, UNDEFINED)
    assert set(explained(machine, *errors, before="import torch")) == {None}


def test_each_error_gets_its_own_cause_among_several(machine, doctor):
    machine.nvidia(2).set("nvidia:0", capability="12.0")
    doctor.torch(cuda="13.0")
    doctor.module("torch-xla", "2.8.1", "torch_xla")
    errors = {
        NO_IMAGE: "torch.missing-architecture",
        TOO_OLD: "torch.driver-too-old",
        ORDINAL: "rank.past-devices",
        FORKED: "fork.runtime-started",
        UNDEFINED: "torch.plugin-mismatch",
        "RuntimeError: No PjRtPlugin registered for: cpu": "xla.device-rejected",
    }
    found = explained(
        machine, *errors, before=f"import torch; {START_CUDA}", LOCAL_RANK="2", PJRT_DEVICE="cpu"
    )
    assert found == list(errors.values())


@pytest.mark.slow
def test_every_spelling_of_a_bad_ordinal_gets_the_same_notes(machine):
    machine.nvidia(2)
    errors = (
        ORDINAL,
        "AssertionError: Invalid device id",
        "RuntimeError: Attempting to deserialize object on CUDA device 1 but torch.cuda.device_count() is 1.",
    )
    assert explained(machine, *errors, LOCAL_RANK="2") == ["rank.past-devices"] * 3
    assert explained(machine, *errors, CUDA_VISIBLE_DEVICES="0,7") == ["mask.invalid"] * 3
    notes = json.loads(machine.python("-c", NOTES_AFTER_A_PIN, *errors))
    assert notes == ["The pin leaves this kernel 1 device, numbered from 0."] * 3


def test_a_cpu_build_is_the_cause_only_where_there_is_such_a_device(machine):
    machine.torch()
    assert explained(machine, NOT_COMPILED) == ["torch.no-such-device"]
    machine.nvidia(1)
    errors = (NOT_COMPILED, "AssertionError: Torch not compiled with XPU enabled")
    assert explained(machine, *errors) == ["torch.cpu-build", "torch.no-such-device"]


def test_an_install_since_the_import_needs_a_restart(machine, doctor):
    machine.nvidia(1)
    doctor.torch("2.9.1+cpu")
    install = (
        "import torch; open(torch.version.__file__, 'w').write('__version__ = \"2.9.1\"; cuda = \"12.6\"')"
    )
    assert explained(machine, NOT_COMPILED, before=install) == ["torch.restart-needed"]


def test_no_gpus_is_the_masks_fault_or_the_drivers(machine):
    machine.nvidia(1).torch(cuda="12.6")
    assert explained(machine, NO_GPUS, before="accel_widget.pin('none')") == ["mask.hides-all"]
    machine.fail("nvidia", 18)
    assert explained(machine, NO_GPUS, CUDA_VISIBLE_DEVICES="0") == ["nvidia.driver-mismatch"]


def test_a_name_that_cannot_be_imported_leads_to_what_hides_the_package(machine):
    error = "ImportError: cannot import name 'load_dataset' from 'datasets' (unknown location)"
    assert explained(machine, error) == [None]
    (machine.notebooks / "datasets").mkdir()
    assert explained(machine, error) == ["package.shadowed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("vendor", "error", "code"),
    [
        ("amd", "RuntimeError: Found no NVIDIA driver on your system.", "torch.wrong-vendor"),
        ("intel", "AssertionError: Torch not compiled with XPU enabled", "torch.wrong-vendor"),
        ("gaudi", "ModuleNotFoundError: No module named 'torch.hpu'", "torch.wrong-vendor"),
        ("ascend", "RuntimeError: Expected cpu at start of device string: npu", "torch.wrong-vendor"),
        ("tpu", "RuntimeError: PyTorch is not linked with support for xla devices", "torch.wrong-vendor"),
        ("apple", "RuntimeError: PyTorch is not linked with support for mps devices", "torch.no-mps"),
        ("apple", NOT_COMPILED, "torch.no-such-device"),
        ("nvidia", "RuntimeError: Unknown backend: 'gpu' requested", "jax.no-plugin"),
    ],
)
def test_each_vendors_error_finds_its_build(machine, doctor, vendor, error, code):
    stand_in(vendor).idle(machine)
    machine.torch("1.11.0", cuda="11.3")
    doctor.module("jax", "0.7.0", "jax")
    assert explained(machine, error) == [code]
