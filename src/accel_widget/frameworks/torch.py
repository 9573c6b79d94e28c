"""torch: its errors and its classes. torch_build.py says which is installed."""

from __future__ import annotations

from functools import partial

from accel_widget.frameworks import torch_allocator, torch_objects
from accel_widget.frameworks.blocks import Use
from accel_widget.frameworks.contract import Framework, KnownError
from accel_widget.frameworks.torch_build import INSTALL_PAGE, NO_DEVICE, WRONG_BUILD, WRONG_PLUGIN
from accel_widget.text.advice import Advice, set_variable
from accel_widget.text.host import the_kernel

_ERRORS = (
    KnownError(r"DefaultCPUAllocator: (?:can't allocate|not enough) memory", "cpu", "out of memory"),
    KnownError(r"OutOfMemoryError: Allocation on device", None, "out of memory"),
    KnownError(
        r"DataLoader worker \(pid \d+\) is killed by signal: Killed",
        "cpu",
        "maybe out of memory",
        fix="Each worker has a copy of the data set and its own batches, so try a lower `num_workers`.",
    ),
    # cuDNN tries one plan after another, and says this when none has fitted or none is supported.
    KnownError(
        r"(?:GET|FIND) was unable to find an engine|Unable to find a valid cuDNN algorithm",
        "cuda",
        "obscure",
        ("cuda.wheel-overwritten", "cuda.library-shadowed"),
        usual_cause="cuDNN has no method for this convolution's shapes and type, or cannot load its parts.",
        fix="Try a smaller batch, another dtype, or `torch.backends.cudnn.enabled = False`.",
    ),
    KnownError(
        r"cuDNN version [\d.]+ is not compatible with devices with SM < 7\.5",
        "cuda",
        causes=("cuda.wheel-overwritten", "cuda.library-shadowed"),
        usual_cause="cuDNN 9.11 and later do not run on GPUs before Turing, such as the V100 and the P100.",
        fix="Pin a newer GPU, if there is one. Otherwise reinstall torch for CUDA 12.6, with its own cuDNN, "
        f"by the command that {INSTALL_PAGE} gives, and then restart {the_kernel()}.",
    ),
    KnownError(
        r"GPUTooOldForTriton|too old to be supported by the triton GPU compiler",
        "cuda",
        usual_cause="torch.compile needs Triton, which does not run on GPUs before Volta, such as the P100.",
        fix=Advice(
            f"Use a newer GPU, or turn compiling off. Restart {the_kernel()}, and run this first:",
            set_variable("TORCHDYNAMO_DISABLE", "1"),
        ),
    ),
    KnownError(
        r"invalid device ordinal|Invalid device (?:id|ID)\b|[Tt]he device index is out of range"
        r"|Attempting to deserialize object on \w+ device \d+ but"
        r"|device >= 0 && device < num_gpus",
        problem="no such ordinal",
        causes=("rank.past-devices", "mask.changed-after-start", "mask.invalid", "mask.pin-broken"),
    ),
    KnownError(
        r"Torch not compiled with CUDA enabled|not linked with support for cuda",
        "cuda",
        causes=(*WRONG_BUILD, "vendor"),
    ),
    KnownError(r"torch\.cuda\.is_available\(\) is False", "cuda", causes=NO_DEVICE),
    KnownError(
        r"operator torchvision::\w+ does not exist|Could not run 'torchvision::\w+' with arguments from"
        r"|PyTorch and (?:torchvision|TorchAudio) were compiled with different CUDA"
        r"|Couldn't load custom C\+\+ ops|torchaudio.{0,100}undefined symbol"
        r"|Could not load this library: .{0,300}torchaudio",
        causes=("torch.restart-needed", "torch.companion-mismatch"),
        usual_cause="torchvision or torchaudio was built for another torch, or for another CUDA.",
        fix="Install the release that goes with this torch, from the same index, then restart "
        f"{the_kernel()}.",
    ),
    KnownError(r"Duplicate GPU detected : rank", "cuda", causes=("rank.past-devices",)),
    KnownError(r"Cannot re-initialize \w+ in forked subprocess", causes=("fork.runtime-started",)),
    KnownError(r"Compile-time major/minor PyTorch version", causes=WRONG_PLUGIN),
    KnownError(
        r"Failed to load the backend extension", causes=(*WRONG_PLUGIN, "torch.plugin-driver-mismatch")
    ),
    KnownError(
        r"(?:insufficient|out of|unable to allocate|Error while creating) shared memory"
        r"|unable to write to file </torch_|DataLoader worker \(pid \d+\) is killed by signal: Bus error",
        problem="out of shared memory",
    ),
)


FRAMEWORK = Framework(
    _ERRORS,
    torch_allocator.allocator,
    (
        ("torch.nn", "Parameter", partial(torch_objects.open_tensor, use=Use.WEIGHTS)),
        ("torch", "Tensor", torch_objects.open_tensor),
        ("torch", "UntypedStorage", torch_objects.open_storage),
        ("torch.nn", "Module", torch_objects.open_module),
        ("torch.optim", "Optimizer", torch_objects.open_optimizer),
        ("torch._C", "ScriptModule", torch_objects.open_script_module),
    ),
    f"Reinstall it, with any torchvision and torchaudio, by the command that {INSTALL_PAGE} gives, and "
    f"then restart {the_kernel()}.",
)
