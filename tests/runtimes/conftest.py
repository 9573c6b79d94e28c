from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def no_node_left_behind():
    """Run by root, the real cuInit makes this node even where there is no driver."""
    node = Path("/dev/nvidiactl")
    was_there = node.exists()
    yield
    if not was_there:
        node.unlink(missing_ok=True)
