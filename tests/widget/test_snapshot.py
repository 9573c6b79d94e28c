"""What the snapshot advises where the cards are not live."""

import html
import re
import subprocess
import sys

import pytest

from accel_widget.widget.live import fallback_html


def command_in(snapshot):
    return html.unescape(re.search("<code>(.*? -m accel_widget watch)</code>", snapshot)[1])


@pytest.mark.parametrize("folder", ["home/it's <my> env", "opt/$env two", "home-too"])
def test_the_command_starts_the_kernels_python_and_does_not_name_the_home(tmp_path, monkeypatch, folder):
    python = tmp_path / folder / "python"
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\necho "$@"\n')
    python.chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(sys, "executable", str(python))
    snapshot = fallback_html([], "snapshot")
    assert subprocess.check_output(command_in(snapshot), shell=True, text=True) == "-m accel_widget watch\n"
    assert f"{tmp_path}/home/" not in snapshot


def test_the_status_bar_comes_first_and_running_the_cell_last():
    assert re.search("status bar.*terminal.*If no cell is running, run this", fallback_html([], "snapshot"))


def test_a_cluster_is_not_sent_to_a_terminal():
    snapshot = fallback_html([], "snapshot", is_local=False)
    assert "status bar" in snapshot
    assert "terminal" not in snapshot


def test_visitors_get_no_path(monkeypatch):
    monkeypatch.setenv("VOILA_PREHEAT", "False")
    assert not re.search("python|terminal|status bar", fallback_html([], "snapshot"))
