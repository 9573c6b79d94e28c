"""Packages whose import would load something else of their name."""

from __future__ import annotations

from collections.abc import Iterator

from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.text.advice import pip, then_restart
from accel_widget.text.host import the_kernel

# Each package, and its owner where another project is known to have used the name.
OWNERS = {"torch": None, "jax": None, "accelerate": "huggingface", "datasets": "huggingface"}


def of(name: str) -> Iterator[Finding]:
    spec, owner = packages.module_spec(name), OWNERS[name]
    place = (spec.origin or next(iter(spec.submodule_search_locations or ()), None)) if spec else None
    if spec is None or place is None:
        return
    installed = packages.distribution(name)
    if installed is None:
        # A folder of data is often called datasets, and harms nobody who does not want the package.
        if owner:
            # A folder with no __init__.py gives way to a package, once there is one.
            first = "rename that, " if spec.origin else ""
            yield Finding(
                "package.shadowed",
                "info",
                f"An import of {name} loads '{place}', and the package of that name is not installed.",
                then_restart(f"If you want the package, {first}install it", pip("install", name)),
            )
    elif other := packages.shadow(name):
        message = f"An import of {name} loads '{other}', and not the installed package."
        yield Finding(
            "package.shadowed",
            "warning" if owner else "error",
            message,
            f"Rename it, and then restart {the_kernel()}.",
        )
    elif owner and not packages.is_owned(installed, owner):
        yield Finding(
            "package.namesake",
            "warning",
            f"The installed {name} is not Hugging Face's, but another package of that name.",
            then_restart("Replace it", pip("uninstall", "-y", name), pip("install", name)),
        )
