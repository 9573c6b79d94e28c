import json

import psutil
import pytest

from rig import GIB


def test_without_an_accelerator_the_host_has_a_card_and_one_calm_line(machine):
    lines = machine.text().splitlines()
    assert "Example CPU 9000" in lines[2]
    assert "28.0 / 128.0 GiB" in lines[2]
    assert lines[3:] == ["No accelerator on this machine. Your code runs on the CPU."]
    assert [machine.snapshot()[key] for key in ("devices", "findings")] == [[], []]


def test_the_real_hosts_memory_is_read(machine):
    memory = json.loads(machine.python("-m", "accel_widget", "info", "--json", ACCEL_WIDGET_TEST_ROOT=""))[
        "host_memory"
    ]
    assert 0 < memory["used"] < memory["total"] <= psutil.virtual_memory().total


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        ("0::/", "", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/docker/abc",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_limit_is_honoured(machine, membership, folder, files):
    machine.write("/proc/self/cgroup", f"{membership}\n")
    machine.write("/sys/fs/cgroup/job/step/memory.max", "max\n")
    machine.write(f"/sys/fs/cgroup/{folder}/{files[0]}", str(16 * GIB))
    machine.write(f"/sys/fs/cgroup/{folder}/{files[1]}", str(7 * GIB))
    machine.write(f"/sys/fs/cgroup/{folder}/memory.stat", f"anon 1\n{files[2]} {2 * GIB}\n")
    assert machine.snapshot()["host_memory"] == {
        "total": 16 * GIB,
        "used": 5 * GIB,
        "free": 11 * GIB,
        "shared": False,
    }
