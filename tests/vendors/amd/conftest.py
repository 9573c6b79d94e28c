import os
from types import SimpleNamespace

import pytest

from accel_widget.probe.holders import Holders
from accel_widget.vendors.amd.read import AmdReader

from rig.vendors.amd import Host


@pytest.fixture
def host(machine):
    return Host(machine)


@pytest.fixture
def read(machine, monkeypatch):
    """One pass of the reader in this process, which is safe since it loads no library."""
    monkeypatch.setenv("ACCEL_WIDGET_TEST_ROOT", str(machine.root))
    probe = SimpleNamespace(enter=lambda index: True, holder=Holders(os.getppid()).describe)
    return lambda: AmdReader().read(probe)
