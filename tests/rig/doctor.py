"""Runs `accel-widget doctor` on a stand-in machine."""

import json
import subprocess
import sys

# It imports, has code for some GPUs, and finds one unless the mask is empty.
WORKING_TORCH = """
import os, types
from torch import version
__version__ = version.__version__
_C = types.SimpleNamespace(_cuda_getArchFlags=lambda: {code!r})
cuda = types.SimpleNamespace(is_available=lambda: os.environ.get("CUDA_VISIBLE_DEVICES") != "")
import sys; sys.modules["torch._C"] = _C
"""


class Doctor:
    """The real command on a stand-in machine."""

    def __init__(self, machine):
        self.machine = machine

    def torch(self, version="2.9.1", code="sm_80 sm_90", then="", **build):
        self.machine.torch(version, WORKING_TORCH.format(code=code) + then, **build)

    def module(self, distribution, version, module, *headers, source="", **files):
        files = {f"{module}/__init__.py": source, **files}
        self.machine.package(distribution, version, *headers, files=files)

    def python(self, *arguments, **env):
        return subprocess.run(
            [sys.executable, *arguments],
            env={**self.machine.env, **env},
            cwd=self.machine.notebooks,
            capture_output=True,
            text=True,
            timeout=200,
        )

    def run(self, *flags, **env):
        return self.python("-m", "accel_widget", "doctor", *flags, **env)

    def findings(self, **env):
        """By code. The exit status must agree with them."""
        result = self.run("--json", **env)
        assert result.stdout, result.stderr
        found = json.loads(result.stdout)["findings"]
        assert result.returncode == any(finding["severity"] == "error" for finding in found), result.stderr
        assert len({json.dumps(finding) for finding in found}) == len(found)
        return {finding["code"]: finding for finding in found}
