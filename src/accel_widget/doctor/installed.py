"""The frameworks that are installed, read from their files. Nothing is imported."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from accel_widget import log, system
from accel_widget.frameworks import all_checks
from accel_widget.frameworks.contract import TorchPlugin
from accel_widget.frameworks.jax import JaxBuild, jax_build
from accel_widget.frameworks.torch_build import TorchBuild, loaded_architectures, loaded_torch, torch_build
from accel_widget.frameworks.torch_xla import XLA_PLUGIN
from accel_widget.system import packages
from accel_widget.vendors import VENDORS


class InstalledPlugin(NamedTuple):
    version: str
    # The major and minor version of the torch that it needs. Empty: unknown.
    torch: tuple[int, ...]


class InstalledFrameworks(NamedTuple):
    torch: TorchBuild | None = None
    loaded: TorchBuild | None = None
    # What the loaded torch has GPU code for, as in sm_90 and gfx942.
    architectures: tuple[str, ...] = ()
    plugins: Mapping[TorchPlugin, InstalledPlugin] = MappingProxyType({})
    jax: JaxBuild | None = None

    @property
    def mismatched(self) -> dict[str, TorchPlugin]:
        """The plugins that are known to need another torch, by their device type."""
        have = packages.release(self.torch.version)[:2] if self.torch else None
        return {
            plugin.torch_type: plugin
            for plugin, found in self.plugins.items()
            if len(found.torch) == 2 and (have is None or (len(have) == 2 and have != found.torch))
        }


def read_installed() -> InstalledFrameworks:
    """Metadata is slow to search, so it is read only for a module that exists."""
    torch, loaded = torch_build(), loaded_torch()
    known = (XLA_PLUGIN, *(vendor.torch_plugin for vendor in VENDORS.values() if vendor.torch_plugin))
    plugins = {plugin: found for plugin in known if (found := _plugin(plugin))}
    architectures = loaded_architectures() if torch and loaded and loaded.is_same_as(torch) else ()
    return InstalledFrameworks(torch, loaded, architectures, plugins, jax_build())


def versions() -> dict[str, str]:
    """Each framework's version, by the name of its distribution."""
    installed = read_installed()
    found = {plugin.distribution: item.version for plugin, item in installed.plugins.items()}
    if torch := installed.torch:
        found = {"torch": f"{torch.version} ({torch.toolkit})" if torch.toolkit else torch.version, **found}
    others = ("jax", "jaxlib", *(name for vendor in VENDORS.values() for name in vendor.software.frameworks))
    found |= {name: version for name in others if (version := packages.version(name))}
    for check in all_checks().values():
        with log.suppress(Exception):  # The doctor itself reports a check that fails.
            build = check.installed()
            found |= {package.name: package.version for package in (build.providers if build else ())}
    return found


def _plugin(plugin: TorchPlugin) -> InstalledPlugin | None:
    folders = packages.folders(plugin.module.partition(".")[0])
    version = packages.version(plugin.distribution) if folders else None
    if version is None:
        return None
    if plugin.version_file:
        needs = next(filter(None, (system.text(f / plugin.version_file) for f in folders)), None)
        return InstalledPlugin(version, packages.release(needs)[:2])
    release = packages.release(version)[:2]
    return InstalledPlugin(version, release if release <= plugin.newest else ())
