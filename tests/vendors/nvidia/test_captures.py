"""Real machines' readings, through the real bindings, probe and kernel."""

import pytest

from rig import MIB, nvidia_captures
from rig.readme import QUICKSTART
from rig.verifying import used, verify_in

pytestmark = pytest.mark.skipif(not nvidia_captures.FOLDER.exists(), reason="needs the captures")


def state_of(captured):
    if captured.get("mig"):
        return "unavailable"
    return "busy" if any("C" in kind for _, kind, _ in captured["processes"]) else "free"


def check_snapshot(document, captured):
    assert [device["id"] for device in document["devices"]] == list(captured)
    assert document["findings"] == []
    for device in document["devices"]:
        theirs, memory = captured[device["id"]], device["memory"]
        assert (device["name"], device["uuid"]) == (theirs["name"], theirs["uuid"])
        assert device["state"] == state_of(theirs)
        assert (memory["total"] / MIB, memory["used"] / MIB) == (theirs["total"], theirs["used"])
        assert memory["free"] / MIB == pytest.approx(theirs["free"], abs=2)  # nvidia-smi rounds each figure.
        sensors = [device[key] for key in ("utilization", "temperature", "power", "power_limit")]
        assert sensors == [theirs.get(key) for key in ("load", "temperature", "power", "limit")]
        assert captured[device["parent"] or device["id"]]["pci"].lower().endswith(device["pci"])
        holders = {holder["pid"]: holder["memory"] / MIB for holder in device["holders"] or ()}
        assert holders == {pid: size for pid, _, size in theirs["processes"]}


@pytest.mark.slow
@pytest.mark.parametrize("name", nvidia_captures.names())
def test_a_captured_machine_reads_true_and_passes_the_quickstart_and_verify(name, machine, start_kernel):
    captured = nvidia_captures.load(machine, nvidia_captures.read(name))
    free = [id_ for id_ in captured if state_of(captured[id_]) == "free"]
    machine.set("cuda", shows=1)
    kernel = start_kernel(load=False)
    check_snapshot(kernel.snapshot(), captured)

    for line in QUICKSTART:
        cell = kernel.attempt(line)
        if " pin " in line and not free:
            assert cell.error["ename"] == "PinError"
        else:
            assert cell.status == "ok", (line, cell.error)
    pinned = [device["id"] for device in kernel.snapshot()["devices"] if device["pinned"]]
    assert len(pinned) == min(len(free), 1)
    assert set(pinned) <= set(free)

    checks = verify_in(kernel)
    assert checks.failed == [], checks
    assert checks.results("figures") == ["pass"] * len(captured)
    assert all("used memory" in check["detail"] for check in checks if check["name"] == "figures")
    assert set(checks.results("pin", "runtime", "late-pin", "gauge", "holder")) == {
        "pass" if free else "skip"
    }
    assert used(machine) == set(free[-1:])


def test_the_exporters_text_is_read_with_its_slices_and_processes():
    """Else the test above could compare nothing with nothing."""
    (name,) = (name for name in nvidia_captures.names() if name.endswith(":load"))
    capture = nvidia_captures.read(name)
    captured = nvidia_captures.devices(capture)
    assert len(captured) == 1 + capture.answers["-L"].count("MIG-") > 1
    assert sum(len(device["processes"]) for device in captured.values()) == capture.answers["-q"].count(
        "Process ID"
    )
    assert None not in [captured["nvidia:0"][key] for key in ("total", "temperature", "power", "limit")]
