"""What the doctor asks of JAX. jax.devices() is never called: it makes a context on every GPU."""

from __future__ import annotations

import importlib
import logging
import re
import sys
from collections.abc import Iterator
from logging.handlers import BufferingHandler
from typing import Any

from accel_widget import log
from accel_widget.frameworks import cuda_libraries
from accel_widget.frameworks.checking import Build, Check, Hardware, NoDeviceError, Setup, public
from accel_widget.frameworks.contract import ASK_THE_DOCTOR
from accel_widget.frameworks.jax import jax_build, started_backends
from accel_widget.model import Finding, Severity
from accel_widget.system import packages
from accel_widget.text.advice import Advice, Message, pip, set_variable, then_restart
from accel_widget.text.host import the_kernel
from accel_widget.text.outside import outside, quoted

# By a word in a plugin's name.
_PLATFORMS = {"cuda": "CUDA", "rocm": "ROCM", "tpu": "TPU", "oneapi": "XPU", "intel": "XPU", "metal": "MPS"}
_VARIABLES = ("JAX_PLATFORMS", "JAX_PLATFORM_NAME")
_BRIDGE = "jax._src.xla_bridge"
# Those whose versions its CUDA plugin asks for, in that order, before it counts the GPUs.
_LIBRARIES = ("cuda_runtime", "cudnn", "cufft", "cupti", "cublas", "cusparse")


def _installed() -> Build | None:
    if (jax := jax_build()) is None:
        return None
    platforms = [platform for word, platform in _PLATFORMS.items() if any(word in p for p in jax.plugins)]
    if packages.matching("libneuronxla"):  # It registers by an entry point.
        platforms.append("NEURON")
    is_foreign = not platforms and bool(jax.plugins)
    cuda = max(map(int, re.findall(r"cuda(\d+)", " ".join(jax.plugins))), default=None)
    return Build("jax", jax.version, None if is_foreign else tuple(platforms), cuda)


def _findings(build: Build, setup: Setup) -> Iterator[Finding]:
    yield from _platform_variables(build, setup)
    if not (gpus := setup.on("CUDA")):
        return
    # ROCm's plugin has a schedule of its own. Source: check_plugin_version in jaxlib/plugin_support.py
    plugins = packages.matching(r"jax-cuda\d+-(plugin|pjrt)")
    jaxlib = packages.version("jaxlib")
    majors = sorted({int(plugin.name.split("-")[1][4:]) for plugin in plugins})
    if not majors:
        return
    kept = max((major for major in majors if major <= (gpus.toolkit or major)), default=majors[0])
    matched = pip("install", f"jax[cuda{kept}]=={public(build.version)}")
    if len(majors) > 1:
        others = [plugin.name for plugin in plugins if f"cuda{kept}" not in plugin.name]
        message = f"JAX has plugins for CUDA {' and '.join(map(str, majors))}, and only one can register."
        fix = then_restart("Keep one", pip("uninstall", "-y", *others), matched)
        yield Finding("jax.plugins-clash", "warning", message, fix)
    elif odd := [p for p in plugins if jaxlib and packages.release(p.version) != packages.release(jaxlib)]:
        message = (
            f"{odd[0].name} {odd[0].version} does not match jaxlib {jaxlib}, so JAX rejects its kernels."
        )
        fix = then_restart("Install versions that match", matched)
        yield Finding("jax.plugin-mismatch", "warning", message, fix)


def _platform_variables(build: Build, setup: Setup) -> Iterator[Finding]:
    usable = [h for h in setup.hardware if h.platform in (build.platforms or ())]
    names = {hardware.platform.lower() for hardware in usable}
    for variable in _VARIABLES:
        if build.platforms is None or not (value := setup.environ.get(variable)):
            continue
        asked = value.split(",")
        # In the list, JAX passes over cuda where there is no GPU, and takes gpu to include rocm.
        absent = [name for name in asked if name in ("tpu", "rocm") and not setup.on(name.upper())]
        if not setup.hardware:  # Its driver may only be slow or faulty, which the variable would not mend.
            absent = [name for name in absent if name.upper() not in build.platforms]
        if variable == "JAX_PLATFORMS" and "gpu" in asked and names == {"cuda"}:
            absent.append("rocm")
        severity: Severity
        if absent:
            severity, effect = "error", f"start {absent[0]}, which it cannot do here"
        elif usable and asked[0] == "cpu":
            severity, effect = "warning", f"keep to the CPU, though it has a plugin for the {usable[0].noun}"
        else:
            continue
        prose = f"To let JAX choose, restart {the_kernel()}, and run this before you import it:"
        message = f"{variable}={quoted(value)} makes JAX {effect}."
        yield Finding("jax.platforms", severity, message, Advice(prose, set_variable(variable, "")))


def _find_device(jax: Any, hardware: Hardware) -> bool | None:
    """Only this platform's plugin is loaded. JAX would load them all, and log their faults."""
    name, build = hardware.platform.lower(), jax_build()
    registered = getattr(sys.modules.get(_BRIDGE), "_backend_factories", None)
    if build is None or registered is None or name not in ("cuda", "rocm"):
        return None
    faults, logged = [], BufferingHandler(1000)
    logged.setLevel(logging.WARNING)
    logging.getLogger("jax_plugins").addHandler(logged)
    plugins = [plugin for plugin in build.plugins if name in plugin and plugin != name]
    for plugin in plugins:
        try:
            importlib.import_module(f"jax_plugins.{plugin}").initialize()
        except Exception as error:
            log.swallowed()
            faults.append(_described(error))
    if plugins and name not in registered:
        faults += [record.getMessage() for record in logged.buffer]
        raise NoDeviceError(
            f"its plugin fails with {faults[0]}" if faults else "its plugin does not register"
        )
    versions = getattr(sys.modules.get("jax._src.lib"), "cuda_versions", None)
    if name != "cuda" or not hasattr(versions, "cuda_device_count") or versions is None:
        return None
    # Older plugins register without loading a library.
    versions.cuda_runtime_get_version()
    versions.cudnn_get_version()
    return bool(versions.cuda_device_count())


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def _has_fallen_back() -> bool:
    return set(started_backends()) == {"cpu"}


def _failed_start(build: Build, setup: Setup) -> Iterator[Finding]:
    """JAX logs its plugin's fault and forgets it. The plugin's own check would go on to start CUDA."""
    registered = getattr(sys.modules.get(_BRIDGE), "_backend_factories", None)
    versions = getattr(sys.modules.get(f"jax_plugins.xla_cuda{build.cuda}"), "cuda_versions", None)
    if registered is None or versions is None or "cuda" in registered or not setup.on("CUDA"):
        return
    try:
        for library in _LIBRARIES:
            if get_version := getattr(versions, f"{library}_get_version", None):
                get_version()
    except Exception as error:
        log.swallowed()
        message = (
            f"JAX's CUDA plugin cannot load a library, and fails with {outside(_described(error)[:300])}"
        )
        yield Finding("jax.plugin-fails", "error", message, ASK_THE_DOCTOR)


def _libraries_fix(build: Build, setup: Setup) -> Message | None:
    requirement = f"jax[cuda{build.cuda}]=={public(build.version)}"
    return cuda_libraries.install_fix(requirement, build.cuda, setup) if build.cuda else None


CHECK = Check(
    "jax",
    "JAX",
    _installed,
    _findings,
    _find_device,
    own_faults=r"its plugin (?!.*Init)",
    calls_out=True,
    libraries_fix=_libraries_fix,
    has_fallen_back=_has_fallen_back,
    failed_start=_failed_start,
)
