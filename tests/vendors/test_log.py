"""What the vendors' code carries on from leaves a trace."""

import logging

from accel_widget import system


def test_a_file_that_cannot_be_read_is_logged(caplog, tmp_path):
    with caplog.at_level(logging.DEBUG, "accel_widget"):
        assert system.text(tmp_path / "absent") is None
    assert "FileNotFoundError" in caplog.text
