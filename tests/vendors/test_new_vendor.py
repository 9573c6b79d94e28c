"""A new vendor is one folder and one line."""

import json
import shutil
from pathlib import Path

import pytest

import accel_widget

from rig import GIB, column
from rig.kernel import buttons
from rig.machine import HERE


@pytest.fixture
def acme(machine):
    """The vendor's folder, in a copy of the package."""
    package = shutil.copytree(Path(accel_widget.__file__).parent, machine.root / "site-packages/accel_widget")
    listing = package / "vendors/__init__.py"
    listing.write_text(listing.read_text().replace('"neuron")', '"neuron", "acme")'))
    machine.write("/dev/acme0", str(4 * GIB))
    machine.write("/dev/acme1", "0")
    return shutil.copytree(HERE / "acme", package / "vendors/acme")


def test_it_gets_cards_and_a_pin_that_can_be_too_late(acme, machine, start_kernel):
    kernel = start_kernel()
    widget = kernel.run("%accel").widget
    cards = kernel.frame()["view"]["cards"]
    assert [(card["id"], card["state"], card["gauge"]["figure"]) for card in cards] == [
        ("acme:0", "busy", "12.0"),
        ("acme:1", "free", "16.0"),
    ]
    assert "Pinned acme:1 as apu:0." in kernel.press(widget, "Pin a free device")["answer"]["text"]
    assert kernel.variable("ACME_VISIBLE") == "1"
    kernel.run(f"node = open('{machine.root}/dev/acme1')")
    assert "Too late" in kernel.refusal("%accel pin 0")


def test_the_doctor_and_best_device_know_its_torch(acme, machine):
    best = "import accel_widget; accel_widget.pin(1); print(accel_widget.best_device())"
    findings = "import accel_widget, json; print(json.dumps(accel_widget.diagnose().to_dict()['findings']))"
    machine.torch(source="")
    assert [
        (f["code"], f["command"].partition(" -m ")[2]) for f in json.loads(machine.python("-c", findings))
    ] == [("torch.cpu-build", "pip install torch-acme")]
    assert machine.python("-c", best) == "cpu\n"
    machine.package("torch-acme", "1.0")
    assert machine.python("-c", best) == "apu\n"
    assert "Accelerators: 2 × A1" in machine.python("-m", "accel_widget", "doctor").splitlines()
    assert json.loads(machine.python("-c", findings)) == []


def test_its_errors_get_notes(acme, start_kernel):
    kernel = start_kernel()
    kernel.run("%accel pin 0")

    def note(message):
        return kernel.attempt(f"raise RuntimeError({message!r})").displays[0]["text/plain"]

    assert "acme:1 is free. To use it:\n%accel pin acme:1\n" in note("Acme is taken")
    assert "refused on acme:0 (apu:0), which now has 12.0 GiB free" in note("Acme is full")


def test_a_reader_alone_is_enough_for_cards(acme, machine, start_kernel):
    for part in ("pinning.py", "software.py"):
        (acme / part).unlink()
    (acme / "__init__.py").write_text((acme / "__init__.py").read_text().replace(", variables=(MASK,)", ""))
    kernel = start_kernel()
    kernel.run("%accel")
    assert list(buttons(kernel.frame())) == ["Free memory"]
    assert column(kernel.snapshot(), "torch_device") == ["apu:0", "apu:1"]
    assert "cannot be pinned" in kernel.refusal("%accel pin 0")
    assert "No problem found." in kernel.run("%accel doctor").text
    assert "0 failed" in kernel.run("%accel verify").text
