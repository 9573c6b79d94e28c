"""Against real devices: `scripts/test -m hardware`. It uses a free one, and is skipped without any."""

import json
import subprocess
import sys

import pytest


@pytest.mark.hardware
@pytest.mark.timeout(1800)  # Each of verify's steps has a deadline of its own.
def test_verify_finds_no_fault():
    done = subprocess.run([sys.executable, "-m", "accel_widget", "verify", "--json"], stdout=subprocess.PIPE)
    machine, *checks = json.loads(done.stdout)["checks"]
    if machine["result"] == "skip":
        pytest.skip("this machine has no accelerator")
    assert [check for check in checks if check["result"] == "fail"] == []
    assert done.returncode == 0
