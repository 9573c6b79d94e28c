"""Our reading of the selector, and our sign of a start, against real SYCL on three CPU devices."""

import json
import subprocess

import pytest

from accel_widget.vendors.intel import visibility

from rig import CHECKOUT

pytestmark = pytest.mark.runtimes

FOLDER = CHECKOUT / ".runtimes/sycl"
SELECTOR = "ONEAPI_DEVICE_SELECTOR"
PRELUDE = f"""
import json, os, dpctl
from accel_widget.vendors.intel import VENDOR

def count(value):
    os.environ[{SELECTOR!r}] = value
    return len(dpctl.get_devices())

def phase():
    return VENDOR.pinning.runtime().phase
"""
# The devices look alike, so each is known by the copy of the driver that owns it.
WHICH = """
import ctypes
class Place(ctypes.Structure):
    _fields_ = [("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3)]

def driver(device):
    native = ctypes.CDLL("libsycl.so.9")._ZNK4sycl3_V16device9getNativeEv
    native.restype, place = ctypes.POINTER(ctypes.c_void_p), Place()
    dispatch = native(ctypes.c_void_p(device.addressof_ref()))[0]
    assert ctypes.CDLL(None).dladdr(ctypes.c_void_p(dispatch), ctypes.byref(place))
    return os.path.basename(place.file.decode())
"""
VALUES = [
    *(
        "*:*",
        "OPENCL:CPU",
        "opencl:gpu",
        "*:1",
        "opencl:2,0",
        "opencl:2;opencl:0",
        "opencl:1,*",
        "opencl:1,1",
    ),
    *(
        "opencl:1,9",
        "opencl:9",
        "opencl:-1",
        "opencl:1-2",
        "opencl:2x",
        "opencl:002",
        "opencl:0,,2",
        ";opencl:1;",
    ),
    *("opencl:0, 2", "opencl: 1", "opencl:+1,0", "level_zero:0", "level_zero:0;opencl:1", "native_cpu:*;*:2"),
    *("!level_zero:*", "!*:gpu", "!*:cpu", "!opencl:1", "opencl:*;!opencl:9", "opencl:*;!opencl: 1"),
    *(
        "opencl:1;!level_zero:1",
        "opencl:0.0",
        "opencl:*.*",
        "opencl:1,0.*",
        "opencl:1,0.0.0",
        ";",
        "opencl:,",
    ),
    *(
        "",
        "NoDevFiles",
        "0,1",
        "opencl:",
        "opencl:cpu:0",
        "opencl:0,opencl:1",
        "opencl:0,bogus",
        "opencl:0,fpga",
    ),
    *(
        "opencl:0,cpu.0",
        "opencl:0,*.1",
        "opencl:0,1.",
        "opencl:0,1.0.0.0",
        "opencl:0,4294967296",
        '"opencl:0"',
    ),
    *("!level_zero:*;opencl:*", "opencl:0;ext_oneapi_level_zero:0"),
]


def run(code, **variables):
    """The JSON of the code's last line, and what the runtime logged."""
    if not (FOLDER / "built").exists():
        pytest.fail("The SYCL runtime is not installed. Run scripts/runtimes/sycl")
    drivers = [FOLDER / f"lib/libintelocl{copy}.so" for copy in ("", 1, 2)]
    environment = {
        "LD_LIBRARY_PATH": str(FOLDER / "lib"),
        "OCL_ICD_FILENAMES": ":".join(map(str, drivers)),
        # So that no driver of this machine's own adds a device.
        "OCL_ICD_VENDORS": str(FOLDER / "no-vendors"),
        "ZE_AFFINITY_MASK": "9999",
        "PYTHONPATH": str(CHECKOUT / "src"),
        "DPCTL_VERBOSITY": "error",
    }
    *steps, last = code.strip().splitlines()
    source = "\n".join([PRELUDE, *steps, f"print('\\n' + json.dumps({last}))"])
    result = subprocess.run(
        [FOLDER / "bin/python", "-c", source], env=environment | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1]), result.stderr


@pytest.fixture(scope="module")
def drivers():
    found, _ = run(f"{WHICH}\n[driver(device) for device in dpctl.get_devices()]")
    assert len(set(found)) == 3
    return found


@pytest.mark.parametrize("value", VALUES)
def test_a_selector_leaves_the_devices_that_we_say(value, drivers):
    seen, log = run(f"{WHICH}\n[driver(device) for device in dpctl.get_devices()]", **{SELECTOR: value})
    try:
        ours = visibility.apply_selector(visibility.parse_selector(value), "opencl", "cpu", [0, 0, 0])
    except visibility.SelectorError:
        assert (seen, "[ERR]" in log) == ([], True)
    else:
        expected = [] if ours.spoiled_by else [drivers[position] for position, _ in ours.devices]
        assert (seen, log) == (expected, "")


def test_the_selector_counts_until_we_see_a_start_and_no_longer():
    answers, _ = run("[phase(), count('*:0,1'), phase(), count('*:0'), count('*:*')]", **{SELECTOR: "*:2"})
    assert answers == ["loaded", 2, "started", 2, 2]


def test_the_selector_of_a_pin_leaves_a_sign_of_the_start():
    assert run("[count('level_zero:0,1'), phase(), count('*:*')]")[0] == [0, "started", 0]


@pytest.mark.parametrize("value", ["!level_zero:*", "opencl:*", "!level_zero:1", "level_zero: 0;opencl:*"])
def test_a_start_that_leaves_no_sign_has_a_selector_that_we_read_as_hiding_all(value):
    assert run(f"[count({value!r}), phase(), count('*:0')]")[0] == [3, "loaded", 3]
    ours = visibility.apply_selector(visibility.parse_selector(value), "level_zero", "gpu", [0, 0])
    assert ours.spoiled_by or not ours.devices


def test_a_rejected_selector_is_no_start():
    assert run("[count('level_zero:gpu:0'), phase(), count('*:0')]")[0] == [0, "loaded", 1]


def test_the_fallback_takes_no_opencl_device_for_a_gpu():
    code = """
from accel_widget.vendors.intel import read, source
try:
    answer = read.Sycl([]).gpus
except source.SourceError as error:
    answer = str(error)
[answer, len(dpctl.get_devices())]
"""
    assert run(code)[0] == ["dpctl finds no Level Zero GPU", 3]


def test_the_fallback_describes_real_dpctl_devices():
    code = """
from accel_widget.vendors.intel import read
devices = dpctl.get_devices()
dpctl.get_devices = lambda backend, device_type: devices
found = read.Sycl([])
first = [found.gpus[0].name, found.figures(0).whole.total]
[len(found.gpus), found.doubt is not None, first == [devices[0].name, devices[0].global_mem_size]]
"""
    assert run(code)[0] == [3, True, True]
