import shutil

from accel_widget import system
from accel_widget.system import pci_bus


def test_a_function_is_read_once_but_one_that_comes_or_goes_is_noticed(machine, monkeypatch):
    monkeypatch.setenv("ACCEL_WIDGET_TEST_ROOT", str(machine.root))

    def cards():
        return [folder.name for folder in pci_bus.functions("0x10de", "0x03")]

    machine.pci("0000:01:00.0", "0x10de")
    machine.pci("0000:01:00.1", "0x10de", kind="0x040300")
    machine.pci("0000:02:00.0", "0x8086")
    assert cards() == ["0000:01:00.0"]
    with monkeypatch.context() as patch:
        patch.delattr(system, "text")
        assert cards() == ["0000:01:00.0"]
    machine.pci("0000:03:00.0", "0x10de")
    shutil.rmtree(machine.root / "sys/bus/pci/devices/0000:01:00.0")
    assert cards() == ["0000:03:00.0"]


def test_a_read_that_failed_is_tried_again(machine, monkeypatch):
    monkeypatch.setenv("ACCEL_WIDGET_TEST_ROOT", str(machine.root))
    machine.pci("0000:01:00.0", "0x10de")
    with monkeypatch.context() as patch:
        patch.setattr(system, "text", lambda _: None)
        assert pci_bus.functions("0x10de") == []
    assert len(pci_bus.functions("0x10de")) == 1
