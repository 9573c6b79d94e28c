import sys

import pytest


@pytest.fixture
def imported(monkeypatch):
    """Puts stand-in modules where the user's imports would have."""

    def put(modules):
        for name, module in modules.items():
            monkeypatch.setitem(sys.modules, name, module)
        return modules

    return put
