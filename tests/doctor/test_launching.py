import pytest

from accel_widget.doctor import checks, distributed

from rig import codes
from rig.kernel import START_CUDA
from rig.records import Desk, gaudi, gpu, nvidia

PAST = ["rank.past-devices"]


@pytest.mark.parametrize(
    ("report", "environ", "rank", "expected"),
    [
        (nvidia(), {}, "4", PAST),
        (nvidia(), {}, "3", []),
        (nvidia(), {"CUDA_VISIBLE_DEVICES": "2"}, "2", PAST),
        (nvidia(), {"CUDA_VISIBLE_DEVICES": "2"}, "0", []),
        (nvidia(), {"CUDA_VISIBLE_DEVICES": ""}, "0", []),
        (nvidia(gpu(0), gpu(1, "NVIDIA T4")), {"CUDA_VISIBLE_DEVICES": "0"}, "5", []),
        (nvidia(), {}, "-1", []),
        (nvidia(), {}, "first", ["rank.invalid"]),
        (gaudi(), {}, "8", PAST),
        (gaudi(), {"HABANA_VISIBLE_MODULES": "0,1,2,3", "HLS_MODULE_ID": "3"}, "3", []),
    ],
)
def test_a_rank_must_be_one_of_the_visible_devices(report, environ, rank, expected):
    [state] = Desk(**environ).states([report])
    found = distributed.rank(checks.working_reports(state.devices, [report]), {"LOCAL_RANK": rank})
    assert [finding.code for finding in found] == expected


def test_a_rank_past_the_devices_shows_in_a_snapshot_and_ranks_on_a_cpu_do_not(machine, doctor):
    assert doctor.findings(LOCAL_RANK="3") == {}
    assert codes(machine.nvidia(2).snapshot(LOCAL_RANK="3")) == PAST


def test_a_started_runtime_is_a_warning_where_a_launcher_could_fork(machine, doctor, start_kernel):
    machine.nvidia(2)
    kernel = start_kernel()
    ask = "[f.severity for f in accel_widget.diagnose().findings if f.code == 'fork.runtime-started']"
    kernel.run("import ctypes; ctypes.CDLL('libcuda.so.1')")
    assert kernel.value(ask) == []
    kernel.run(START_CUDA)
    assert kernel.value(ask) == ["info"]
    doctor.module("lightning", "2.5.0", "lightning")
    assert kernel.value(ask) == ["warning"]


@pytest.mark.parametrize(
    ("contained", "sizes", "small"),
    [
        (True, ["size=65536k"], True),
        (False, ["size=65536k"], False),
        (True, ["size=1048576k"], False),
        (True, ["size=65536k", "inode64"], False),
        (True, [], False),
    ],
)
def test_shared_memory_is_small_by_its_last_mount(machine, monkeypatch, contained, sizes, small):
    monkeypatch.setenv("ACCEL_WIDGET_TEST_ROOT", str(machine.root))
    machine.contain(contained)
    mounts = [f"shm /dev/shm tmpfs rw,nosuid,{size} 0 0\n" for size in sizes]
    machine.write("/proc/self/mounts", "".join([*mounts, "tmpfs /dev tmpfs rw,size=65536k 0 0\n"]))
    assert [finding.code for finding in distributed.shared_memory()] == ["container.small-shm"] * small


def test_small_shared_memory_is_a_fault_only_beside_an_accelerator(machine, doctor):
    machine.contain()
    machine.write("/proc/self/mounts", "shm /dev/shm tmpfs rw,size=65536k 0 0\n")
    assert doctor.findings() == {}
    machine.nvidia(1)
    assert "only 64 MiB" in doctor.findings()["container.small-shm"]["message"]
