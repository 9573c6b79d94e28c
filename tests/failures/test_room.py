"""A note agrees with the room on the device."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from accel_widget.doctor import errors
from accel_widget.failures import causes, room
from accel_widget.failures.note import Note
from accel_widget.frameworks.contract import Pool
from accel_widget.model import Memory

from rig import GIB, MIB
from rig.frameworks import THIS_KERNEL, seen_as

TORCH = (
    "CUDA out of memory. Tried to allocate {}. GPU 0 has a total capacity of 80.00 GiB of which {} is free."
)
OBSCURE = {
    "GET was unable to find an engine to execute this computation": "nvidia",
    "Unable to find a valid cuDNN algorithm to run convolution": "nvidia",
    "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`": "nvidia",
    "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED": "nvidia",
    "CUDA error: CUDA-capable device(s) is/are busy or unavailable": "nvidia",
    "FAILED_PRECONDITION: DNN library initialization failed": "nvidia",
    "Failed to get convolution algorithm.": "nvidia",
    "miopenStatusUnknownError": "amd",
    "level_zero backend failed with error: 40 (UR_RESULT_ERROR_OUT_OF_RESOURCES)": "intel",
}
NAMES = {"nvidia": "cuda:0", "amd": "cuda:0", "intel": "xpu:0", "apple": "mps", "gaudi": "hpu"}


def machine_with(free, vendor="nvidia", late=(), pool=None, **fields):
    device = seen_as(f"{vendor}:0", NAMES[vendor], memory=Memory(80 * GIB, None, free), **fields)
    return SimpleNamespace(
        snapshot=SimpleNamespace(devices=(device,)),
        pools={device.id: pool} if pool else {},
        probes=SimpleNamespace(late=late),
        vendors=(),
    )


@pytest.mark.parametrize(("text", "vendor"), OBSCURE.items())
def test_an_obscure_error_is_a_lack_of_memory_only_on_a_full_device(text, vendor):
    def lack(free, was_refused=False):
        return room.probable_lack(text, machine_with(free, vendor), was_refused=was_refused)

    assert lack(200 * MIB) == (NAMES[vendor].partition(":")[0], 0, None, False)
    assert lack(40 * GIB) is lack(None) is None
    assert lack(40 * GIB, was_refused=True).is_certain is False
    assert list(room.not_the_cause(text, machine_with(40 * GIB, vendor)))
    assert not list(room.not_the_cause(text, machine_with(None, vendor)))


def test_a_full_device_that_this_kernel_does_not_use_or_cannot_have_is_not_blamed():
    text = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"
    taken = machine_with(0, state="busy", exclusive=True)
    assert room.probable_lack(text, taken, was_refused=False) is None
    two = machine_with(0)
    (full,) = two.snapshot.devices
    mine = replace(full, id="nvidia:1", torch_device="cuda:1", holders=(THIS_KERNEL,))
    two.snapshot.devices = (full, replace(mine, memory=Memory(80 * GIB, None, 70 * GIB)))
    assert room.probable_lack(text, two, was_refused=False) is None


def refusal(text, machine, in_worker=False):
    note = room.refused_with_room(errors.failed_allocation(text), text, machine, in_worker=in_worker)
    return note and str(note)


@pytest.mark.parametrize(
    ("text", "vendor", "cause"),
    [
        ("CUDA error: out of memory", "nvidia", "pin_memory=False"),
        (TORCH.format("2.00 MiB", "70.00 GiB"), "nvidia", "ulimit -v"),
        (f"{TORCH.format('2.00 GiB', '70.00 GiB')} 8.00 GiB allowed; Of", "nvidia", "may use only 8.0 GiB"),
        (TORCH.format("2.00 MiB", "70.00 GiB").replace("CUDA", "HIP"), "amd", "ROCm"),
        (TORCH.format("4.00 GiB", "70.00 GiB").replace("CUDA", "XPU"), "intel", "one block of 4 GiB"),
        ("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4096 bytes.", "nvidia", "MEM_FRACTION"),
        ("OutOfMemoryError: Out of memory allocating 1,024 bytes", "nvidia", "CUPY_GPU_MEMORY_LIMIT"),
        ("RuntimeError: Invalid buffer size: 20.00 GB", "apple", "size of one tensor"),
    ],
)
def test_a_refusal_on_a_device_with_room_has_another_cause(text, vendor, cause):
    note = refusal(text, machine_with(70 * GIB, vendor))
    assert f"was refused on {vendor}:0" in note
    assert cause in note
    assert "%accel free" not in note


def test_a_refusal_always_has_a_cause_and_none_that_its_size_rules_out():
    text = TORCH.format("1.00 GiB", "70.00 GiB").replace("CUDA", "XPU")
    note = refusal(text, machine_with(70 * GIB, "intel"))
    assert "4 GiB" not in note
    assert len(note.splitlines()) > 1


def test_room_that_came_later_or_is_in_doubt_proves_nothing():
    roomy, unsized = machine_with(70 * GIB), "CUDA error: out of memory"
    text = TORCH.format("2.00 GiB", "1.00 GiB")
    assert refusal(text, roomy) is None
    note = room.completed(Note("Out."), errors.failed_allocation(text), text, roomy)
    assert note.facts == ("When it failed, 1.0 GiB was free",)
    assert refusal(TORCH.format("75.00 GiB", "70.00 GiB"), roomy) is None
    assert refusal(unsized, roomy, in_worker=True) is None
    assert refusal(unsized, machine_with(70 * GIB, late=("nvidia",))) is None
    assert refusal(unsized, machine_with(5 * GIB)) is refusal(unsized, machine_with(None)) is None


def test_a_pool_that_is_used_up_is_out_of_memory():
    gaudi = machine_with(0, "gaudi", pool=Pool("torch", 80 * GIB, 0, up_front=True), exclusive=True)
    assert refusal("PT_DEVMEM Allocation failed for size::1024", gaudi) is None
    jax = machine_with(19 * GIB, pool=Pool("JAX", 60 * GIB, 0, up_front=True))
    text = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4096 bytes."
    assert refusal(text, jax) is None
    note = room.completed(Note("Out."), errors.failed_allocation(text), text, jax)
    assert "JAX keeps to 75% of the memory" in note.advice[0]


@pytest.mark.parametrize(
    "text",
    [
        "RuntimeError: unable to write to file </torch_18693_1954506624>: No space left on device (28)",
        "RuntimeError: unable to allocate shared memory(shm) for file </torch_7_1_0>: No space left",
        "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.",
    ],
)
@pytest.mark.parametrize(("kib", "shown", "wanted"), [(2**20, "1.0 GiB", "8g"), (2**24, "16.0 GiB", "64g")])
def test_shared_memory_can_be_full_at_any_size(machine, monkeypatch, text, kib, shown, wanted):
    monkeypatch.setenv("ACCEL_WIDGET_TEST_ROOT", str(machine.root))
    machine.contain()
    machine.write("/proc/self/mounts", f"shm /dev/shm tmpfs rw,size={kib}k 0 0\n")
    note = str(causes.note_for(text, lambda: pytest.fail("it looked at the devices")))
    for part in (f"Out of shared memory: /dev/shm holds {shown}", "`num_workers`", f"--shm-size={wanted}"):
        assert part in note
