"""Runs `accel-widget verify` on a stand-in machine."""

import json
import subprocess
import sys

# The command line, with a deadline that a test can wait for.
HURRIED = """
import sys
from accel_widget.verify import run
from accel_widget.cli.main import main
run.DEADLINE, run._TIMEOUTS_IN_A_STEP = {deadline}, 0
sys.exit(main(sys.argv[1:]))
"""


class Checks(list):
    def results(self, *names):
        return [check["result"] for name in names for check in self if check["name"] == name]

    def detail(self, name):
        return " ".join(check["detail"] for check in self if check["name"] == name)

    @property
    def failed(self):
        return [(check["name"], check["device"]) for check in self if check["result"] == "fail"]


def begin(machine, *options, deadline=None, **env):
    program = ("-m", "accel_widget") if deadline is None else ("-c", HURRIED.format(deadline=deadline))
    return subprocess.Popen(
        [sys.executable, *program, "verify", *options],
        env={**machine.env, **env},
        cwd=machine.notebooks,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def verify(machine, **options):
    process = begin(machine, "--json", **options)
    output, notice = process.communicate(timeout=120)
    assert notice.startswith("verify will use one free device"), notice
    assert output, notice
    document = json.loads(output)
    assert list(document) == ["schema", "checks"]
    checks = Checks(document["checks"])
    assert all(list(check) == ["name", "device", "result", "detail"] and check["detail"] for check in checks)
    assert process.returncode == (1 if checks.failed else 0)
    return checks


def verify_in(kernel):
    text = kernel.run("%accel verify --json").text
    return Checks(json.JSONDecoder().raw_decode(text, text.index("{"))[0]["checks"])


def used(machine):
    """The NVIDIA devices on which any process has had a context, where the stand-in libcuda shows them."""
    file = machine.root / "used"
    return {line.split()[0] for line in file.read_text().splitlines()} if file.exists() else set()
