"""The errors that CUDA raises, at its start or at work, and their causes. Each framework spells them anew."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping

from accel_widget import system
from accel_widget.frameworks.contract import BAD_ADDRESS, BAD_INDEX, KnownError
from accel_widget.frameworks.torch_build import NO_CODE, NO_DEVICE
from accel_widget.model import Finding
from accel_widget.system import container, pci_bus
from accel_widget.text.advice import Advice, set_variable, terminal
from accel_widget.text.host import the_kernel, this_kernel
from accel_widget.text.outside import outside
from accel_widget.vendors.nvidia import is_jetson
from accel_widget.vendors.readings import DriverReport, as_error, as_warning, may_open
from accel_widget.wording import size

_FIND_THE_LINE = Advice(
    "The traceback may show a later line than the one at fault. To find that one, run the step on the CPU, "
    "or run this first after the restart:",
    set_variable("CUDA_LAUNCH_BLOCKING", "1"),
)

ERRORS = (
    # On a MIG slice or a Jetson, torch can raise this when it is out of memory (pytorch/pytorch#112377).
    KnownError(
        r"NVML_SUCCESS == r INTERNAL ASSERT FAILED.{0,200}?CUDACachingAllocator",
        "cuda",
        "maybe out of memory",
    ),
    KnownError(
        r"\bCUDA(?: error:)? out of memory|CUBLAS_STATUS_ALLOC_FAILED|CUDA_ERROR_OUT_OF_MEMORY"
        r"|cudaErrorMemoryAllocation",
        "cuda",
        "out of memory",
    ),
    KnownError(r"CUDA-capable device(?:s are|\(s\) is/are) busy or unavailable", "cuda", "device taken"),
    # After these, the process must end before it can use CUDA again. Source: driver_types.h in CUDA 13.0.
    KnownError(
        r"(?<!HIP error: )device-side assert triggered|cudaErrorAssert|CUDA_ERROR_ASSERT",
        "cuda",
        "spoils the context",
        usual_cause=BAD_INDEX,
        fix=_FIND_THE_LINE,
    ),
    KnownError(
        r"(?<!HIP error: )an illegal (?:memory access|instruction) was encountered"
        r"|(?:CUDA error|CUDA failure \d+|Error \[CUDA\]): "
        r"(?:misaligned address|hardware stack error|invalid program counter|tensor memory not completely)"
        r"|(?<!HIP error: )unspecified launch failure|operation not supported on global/shared address space"
        r"|cudaError(?:Illegal(?:Address|Instruction)|MisalignedAddress|HardwareStackError|LaunchFailure"
        r"|InvalidAddressSpace|InvalidPc|TensorMemoryLeak)"
        r"|CUDA_ERROR_(?:ILLEGAL_(?:ADDRESS|INSTRUCTION)|MISALIGNED_ADDRESS|HARDWARE_STACK_ERROR"
        r"|LAUNCH_FAILED|INVALID_ADDRESS_SPACE|INVALID_PC|TENSOR_MEMORY_LEAK)",
        "cuda",
        "spoils the context",
        usual_cause=BAD_ADDRESS,
        fix=_FIND_THE_LINE,
    ),
    KnownError(
        r"the launch timed out and was terminated|cudaErrorLaunchTimeout|CUDA_ERROR_LAUNCH_TIMEOUT",
        "cuda",
        "spoils the context",
        usual_cause="The usual cause is a long step on a GPU that also drives a display.",
        fix="Then use smaller steps, or a GPU with no display.",
    ),
    KnownError(
        r"uncorrectable (?:ECC|NVLink) error|Invalid access of peer GPU memory"
        r"|the MPS client has been terminated|async error has occurr?ed in external entity"
        r"|cudaError(?:(?:ECC|Nvlink)Uncorrectable|Contained|MpsClientTerminated|ExternalDevice)"
        r"|CUDA_ERROR_(?:(?:ECC|NVLINK)_UNCORRECTABLE|CONTAINED|MPS_CLIENT_TERMINATED|EXTERNAL_DEVICE)",
        "cuda",
        "spoils the context",
        ("nvidia.ecc-errors", "nvidia.needs-reset", "vendor"),
        usual_cause="The usual cause lies with the machine, and not with your code.",
        fix="If it happens again, use another GPU, and tell whoever runs this machine.",
    ),
    # A context needs memory too. Under WSL, a full GPU is "not ready" (microsoft/WSL#41176).
    KnownError(
        r"CUDA(?: driver)? error: (?:device not ready|unknown error)|is/are busy or unavailable",
        "cuda",
        "obscure",
    ),
    KnownError(r"no kernel image is available", "cuda", causes=NO_CODE),
    KnownError(
        r"NVIDIA driver on your system is too old|CUDA driver version is insufficient",
        "cuda",
        causes=("torch.restart-needed", "torch.driver-too-old", "jax.driver-too-old", "vendor"),
    ),
    KnownError(
        r"Found no NVIDIA driver|No CUDA GPUs are available|no CUDA-capable device"
        r"|error from cudaGetDeviceCount|CUDA unknown error|only supported with GPUs, no GPUs found"
        r"|NVMLError_(?:LibraryNotFound|DriverNotLoaded|LibRmVersionMismatch|GpuIsLost)|CudaSupportError"
        r"|libcuda\.so(?:\.1)?: cannot open shared object",
        "cuda",
        causes=NO_DEVICE,
    ),
    KnownError(
        r"\b(?:CUDA(?: driver)?|cuDNN|cuFFT|NCCL) error(?::| in:)|\bCUDA_ERROR_[A-Z]|\bcudaError[A-Z]"
        r"|\bCU(?:BLAS|DNN|SOLVER|SPARSE|RAND)_STATUS_[A-Z]|Triton Error \[CUDA\]|CUDA failure \d",
        "cuda",
        "unknown",
    ),
)

_FABRIC_FIX = Advice(
    "Have nvidia-fabricmanager, of the driver's exact version, installed and started in a terminal "
    f"of the host, then restart {the_kernel()}. On a rented machine, only its provider can:",
    terminal("sudo systemctl enable --now nvidia-fabricmanager"),
)
_LOAD_UVM = terminal("sudo nvidia-modprobe -u -c 0")

# Sources: pytorch/pytorch#35710, huggingface/huggingface_hub#4134.
_not_ready = as_error(
    "nvidia.fabric-not-ready",
    "CUDA cannot start (error 802): GPUs that are joined by NVSwitch need the fabric manager, which is not "
    "running or has not set them up.",
    _FABRIC_FIX,
)
_no_fabric_manager = as_warning(
    "nvidia.fabric-not-ready",
    "This machine has NVSwitches, but no fabric manager is running, and CUDA needs it to start (error 802).",
    _FABRIC_FIX,
)
_other_libcuda = as_error(
    "nvidia.libcuda-mismatch",
    "CUDA cannot start (error {number}): the libcuda that was loaded {what}.",
    "{fix}",
)
_no_mps = as_error(
    "nvidia.mps-unreachable",
    "CUDA cannot start (error 805): it is set up for MPS, and cannot reach the MPS daemon or its server.",
    Advice(
        "Check CUDA_MPS_PIPE_DIRECTORY, and that the daemon serves this user. If it has ended, start it "
        f"in a terminal, then restart {the_kernel()}:",
        terminal("nvidia-cuda-mps-control -d"),
    ),
)
# Sources: NVIDIA/OpenShell#1696, NVIDIA/NemoClaw#4016, abetlen/llama-cpp-python#645.
_blocked = as_error(
    "nvidia.start-blocked",
    "CUDA cannot start (error 304): the system refused one of its calls, as a sandbox's seccomp or Landlock "
    "rules do.",
    "Ask whoever runs the container or sandbox to allow what CUDA needs, such as memfd_create and writing "
    "to /proc/self/task.",
)
# Sources: pytorch/pytorch#49081, #88639 and #43281.
_unknown = as_error(
    "nvidia.uvm-failed",
    "CUDA cannot start (error 999), though the driver lists GPUs. Most often the module nvidia_uvm is stuck, "
    "as after a suspend.",
    Advice(
        f"End every program that uses CUDA, {this_kernel()} too, and reload the module in a terminal of "
        "the host, or reboot:",
        terminal("sudo modprobe -r nvidia_uvm"),
        terminal("sudo modprobe nvidia_uvm"),
    ),
)
_no_uvm = as_warning(
    "nvidia.no-uvm",
    "/dev/nvidia-uvm is missing. CUDA cannot start without it, though nvidia-smi works.",
    Advice("Create it in a terminal of the host, then {then}:", _LOAD_UVM),
)
_closed_uvm = as_warning(
    "nvidia.no-uvm",
    "This user may not open /dev/nvidia-uvm. CUDA cannot start without it, though nvidia-smi works.",
    "Ask an administrator for read and write access to it.",
)
_address_limit = as_error(
    "nvidia.address-limit",
    "CUDA cannot start (error 2): it reserves a great deal of address space, and this process may have only "
    "{limit}.",
    "Start Jupyter without that limit (ulimit -v), or ask for a job that limits real memory instead.",
)

_NOT_READY = r"system not yet initialized|CUDA_ERROR_SYSTEM_NOT_READY|cudaErrorSystemNotReady"
_MPS = r"MPS client failed to connect|CUDA_ERROR_MPS_CONNECTION_FAILED|cudaErrorMpsConnectionFailed"
_BLOCKED = r"OS call failed or operation not supported|CUDA_ERROR_OPERATING_SYSTEM|cudaErrorOperatingSystem"
START_SIGNS = {_NOT_READY: _not_ready(), _MPS: _no_mps(), _BLOCKED: _blocked()}
# By CUDA's number: its spellings, and what it says of the library.
_LIBRARIES = {
    803: (
        r"unsupported display driver / cuda driver|CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"
        r"|cudaErrorSystemDriverMismatch",
        "is of another version than the running driver",
    ),
    804: (
        r"forward compatibility was attempted|CUDA_ERROR_COMPAT_NOT_SUPPORTED|cudaErrorCompatNotSupported",
        "is newer than the running driver, which these GPUs do not support",
    ),
    34: (
        r"CUDA driver is a stub library|CUDA_ERROR_STUB_LIBRARY|cudaErrorStubLibrary",
        "is the toolkit's stub, which serves only for linking",
    ),
}
# A kernel that crashes later gives error 999 too, so only the calls of a start count.
_UNKNOWN = (
    r"CUDA unknown error|(?:cuInit|cudaGetDeviceCount).{0,200}?(?:CUDA_ERROR_UNKNOWN|[Uu]nknown error)"
    r"|CUDA failure 999.{0,400}?cuda(?:SetDevice|GetDeviceCount)"
)
_FAILED = (
    r"CUDA driver initialization failed|CUDA error: initialization error|cuInit\b.{0,9}failed"
    r"|CUDA_ERROR_UNKNOWN|cudaErrorUnknown|CUDA failure 999|CUDA error: unknown error"
    r"|libnvidia-ml\.so(?:\.1)?: cannot open shared object"
)
_NO_ADDRESSES = r"cudaGetDeviceCount.{0,200}?Error 2: out of memory"

START_ERRORS = (
    KnownError(
        "|".join([*START_SIGNS, *(words for words, _ in _LIBRARIES.values()), _UNKNOWN, _FAILED]),
        "cuda",
        causes=NO_DEVICE,
    ),
    # Code that was compiled for another GPU, or by a toolkit that is newer than the driver.
    KnownError(
        r"PTX was compiled with an unsupported toolchain|device kernel image is invalid"
        r"|CUDA_ERROR_(?:INVALID_PTX|UNSUPPORTED_PTX_VERSION|INVALID_IMAGE)",
        "cuda",
    ),
)


def why_no_start(said: str, report: DriverReport) -> Finding | None:
    for number, (words, what) in _LIBRARIES.items():
        if re.search(words, said):
            return _other_libcuda(number=number, what=what, fix=_library_fix(os.environ))
    if re.search(_UNKNOWN, said):
        return _uvm(report, has_failed=True) or _unknown()
    if re.search(_NO_ADDRESSES, said) and (limit := _address_space()):
        return _address_limit(limit=size(limit))
    return None


def check_start(report: DriverReport) -> Iterator[Finding]:
    if finding := _uvm(report, has_failed=False):
        yield finding
    if _lacks_fabric_manager():
        yield _no_fabric_manager()


def _library_fix(environ: Mapping[str, str]) -> str:
    """The loader reads its path as a process starts, so no cell can mend it."""
    for folder in filter(None, environ.get("LD_LIBRARY_PATH", "").split(":")):
        if re.search(r"/(compat|stubs)\b", folder) and os.path.exists(f"{folder}/libcuda.so.1"):
            return (
                f"Take '{outside(folder)}' out of LD_LIBRARY_PATH where it is set, and start Jupyter again."
            )
    if container.in_pid_namespace():
        return (
            "Use an image whose CUDA is no newer than the host's driver, or remove the image's own libcuda, "
            "which the package cuda-compat brings."
        )
    return "If the driver was upgraded, reboot. Otherwise remove the other copy of libcuda.so.1."


def _uvm(report: DriverReport, *, has_failed: bool) -> Finding | None:
    node = system.path("/dev/nvidia-uvm")
    is_contained = container.in_pid_namespace()
    # WSL has no control node either, and a GPU that is part of the processor may do without the module.
    is_integrated = is_jetson() or any(device.memory.shared for device in report.devices)
    if is_integrated or not os.path.exists(system.path("/dev/nvidiactl")):
        return None
    if os.path.exists(node):
        return None if may_open(node) else _closed_uvm()
    # On a host, the first start of CUDA makes the node, as root or through that setuid program.
    if not (has_failed or is_contained) and (os.geteuid() == 0 or shutil.which("nvidia-modprobe")):
        return None
    return _no_uvm(
        then="recreate the container with that node" if is_contained else f"restart {the_kernel()}"
    )


def _lacks_fabric_manager() -> bool:
    """Only where every process can be seen: not in a container, nor with /proc's hidepid."""
    if not pci_bus.functions("0x10de", "0x0680") or container.in_pid_namespace():
        return False
    # A switch that another driver has serves virtual machines.
    if not system.entries(system.path("/dev"), r"nvidia-nvswitch\d+"):
        return False
    names = {
        entry.name: system.text(entry / "comm") for entry in system.entries(system.path("/proc"), r"\d+")
    }
    return bool(names.get("1")) and not any("fabricmanag" in (name or "") for name in names.values())


def _address_space() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit
