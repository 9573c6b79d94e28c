"""Installed distributions, by their metadata."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from accel_widget import log

if TYPE_CHECKING:
    from importlib.metadata import Distribution

# Not "Upstream" or "Inspired by", with which a namesake credits the original.
_OWN_LABEL = re.compile(r"home|source|repo|code|git|doc|issue|bug|tracker|download|change|release|site", re.I)


def distribution(name: str) -> Distribution | None:
    from importlib import metadata  # A fiftieth of a second, which a probe does without.

    with log.suppress(metadata.PackageNotFoundError):
        return metadata.distribution(name)
    return None


def version(name: str) -> str | None:
    found = distribution(name)
    return next(iter(_headers(found, "Version")), None) if found else None


class Package(NamedTuple):
    """A distribution, as the name of its metadata's folder describes it."""

    name: str
    version: str
    metadata: Path

    @property
    def requirements(self) -> list[str]:
        from importlib.metadata import PathDistribution

        return _headers(PathDistribution(self.metadata), "Requires-Dist")


def matching(pattern: str) -> list[Package]:
    """Those whose name fits, in the order of imports. No file is read, since there may be a thousand."""
    found: dict[str, Package] = {}
    for folder in (entry for entry in sys.path if isinstance(entry, str)):
        with log.suppress(OSError, ValueError):
            for entry in sorted(os.listdir(folder or ".")):
                if parts := re.fullmatch(r"([\w.]+)-([^-]+)(?:-py.*)?\.(?:dist|egg)-info", entry):
                    name = re.sub(r"[_.]+", "-", parts[1]).lower()
                    if re.fullmatch(pattern, name):
                        found.setdefault(name, Package(name, parts[2], Path(folder, entry)))
    return list(found.values())


def providers(pattern: str) -> list[Package]:
    """The first of those, and the others in its folder, whose files have therefore overwritten each other."""
    found = matching(pattern)
    return [package for package in found if package.metadata.parent == found[0].metadata.parent]


def release(spelling: str | None) -> tuple[int, ...]:
    """The leading numbers of a version: (2, 9, 1) for 2.9.1+cpu, and () for none."""
    match = re.match(r"\d+(\.\d+)*", spelling or "")
    return tuple(map(int, match[0].split("."))) if match else ()


def module_spec(name: str) -> ModuleSpec | None:
    """What `import name` would load, for a top-level name."""
    with log.suppress(ImportError, ValueError):  # A module that is loaded, yet has no spec.
        return find_spec(name)
    return getattr(sys.modules.get(name), "__spec__", None)


def _headers(found: Distribution, name: str) -> list[str]:
    with log.suppress(OSError, ValueError, TypeError):  # What an interrupted install leaves behind.
        return [str(value) for value in found.metadata.get_all(name) or ()]
    return []


def available(name: str, owner: str | None) -> bool:
    """Whether a distribution is installed, is `owner`'s, and is what importing it would load."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
        raise ValueError(f"{name!r} is not the name of a package.")
    if owner is not None and not (isinstance(owner, str) and owner.strip()):
        raise ValueError(f"{owner!r} names no owner. Give one such as 'huggingface', or leave it out.")
    found = distribution(name)
    if found is None or not _headers(found, "Name"):
        return False
    return (owner is None or is_owned(found, owner)) and shadow(name) is None


def is_owned(found: Distribution, owner: str) -> bool:
    """Whether one of the project's own addresses is under `owner`, as in github.com/OWNER/project."""
    from urllib.parse import urlsplit

    labelled = [entry.partition(",") for entry in _headers(found, "Project-URL")]
    own = [address for label, _, address in labelled if _OWN_LABEL.search(label)]
    for address in _headers(found, "Home-page") + own:
        with log.suppress(ValueError):
            parts = urlsplit(address.strip().lower())
            folder = parts.path.strip("/").partition("/")[0]
            # A hub's domain also hosts strangers' projects, each under a folder of its own.
            domain = (parts.hostname or "").split(".")[-2:-1] if folder in ("", "docs") else []
            if owner.strip().lower() in (folder, *domain):
                return True
    return False


def shadow(name: str) -> str | None:
    """The file that `import name` would load in place of the installed distribution of that name."""
    found = distribution(name)
    module = re.sub(r"[-.]", "_", name).lower()
    spec = module_spec(module)
    if found is None or spec is None:
        return None
    installed = [str(found.locate_file(path)) for path in (f"{module}/__init__.py", f"{module}.py")]
    loaded = spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None)
    # An editable install keeps its files elsewhere, so there is nothing to compare with.
    installed = [os.path.realpath(path) for path in installed if os.path.exists(path)]
    return loaded if loaded and installed and os.path.realpath(loaded) not in installed else None


def folders(module: str) -> list[Path]:
    spec = module_spec(module)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]


def dotted(numbers: Sequence[int]) -> str:
    return ".".join(map(str, numbers))
