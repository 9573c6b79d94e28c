"""The names that `import accel_widget` gives."""

import dataclasses
import typing
from importlib.metadata import version

import pytest

import accel_widget


def test_every_public_name_is_there_and_the_records_are_dataclasses():
    found = {name: getattr(accel_widget, name) for name in accel_widget.__all__}
    records = [name for name, value in found.items() if dataclasses.is_dataclass(value)]
    assert records == ["Device", "Finding", "Holder", "Memory", "Pin", "Snapshot"]
    assert {"PinError", "pin", *records} <= set(dir(accel_widget))
    with pytest.raises(AttributeError, match="no attribute 'Session'"):
        _ = accel_widget.Session


def test_the_version_is_that_of_the_distribution():
    assert accel_widget.__version__ == version("accel-widget")


def test_the_type_hints_of_a_snapshot_can_be_read():
    for function in (accel_widget.snapshot, accel_widget.diagnose):
        assert typing.get_type_hints(function) == {"return": accel_widget.Snapshot}
