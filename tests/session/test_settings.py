"""Settings from the environment."""

import json

import pytest
from traitlets import TraitError

from accel_widget.session.config import Accel
from accel_widget.session.settings import Settings, variable_for

CHANGED = {
    "interval": ("0.05", 0.05),
    "pause_after": (" 0 ", 0),
    "timeout": ("30", 30),
    "explain_errors": ("False", False),
    "record": ("0", False),
    "tpu_metrics_port": ("65535", 65535),
}


def test_every_setting_has_a_variable_and_an_empty_one_gives_the_default(monkeypatch):
    for name, (text, _) in CHANGED.items():
        monkeypatch.setenv(variable_for(name), text)
    settings = Settings()
    assert vars(settings) == {name: value for name, (_, value) in CHANGED.items()}
    assert Accel(settings).trait_values(config=True) == vars(settings)
    monkeypatch.setenv("ACCEL_WIDGET_PAUSE_AFTER", "")
    settings.read_environment()
    assert settings.pause_after == 120


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("interval", 0.04, "a number of seconds, at least 0.05"),
        ("interval", float("nan"), "a number of seconds, at least 0.05"),
        ("pause_after", -1, "a number of seconds, at least 0"),
        ("pause_after", float("inf"), "a number of seconds, at least 0"),
        ("timeout", "5s", "a number of seconds, at least 0.1"),
        ("record", "maybe", "true or false"),
        ("tpu_metrics_port", 0, "a port from 1 to 65535"),
        ("tpu_metrics_port", 65536, "a port from 1 to 65535"),
        ("tpu_metrics_port", 80.5, "a port from 1 to 65535"),
    ],
)
def test_what_config_refuses_is_ignored_with_a_warning(monkeypatch, name, value, wanted):
    with pytest.raises(TraitError):
        setattr(Accel(Settings()), name, value)
    monkeypatch.setenv(variable_for(name), str(value))
    with pytest.warns(UserWarning, match=f"ignores {variable_for(name)}='{value}': it must be {wanted}. "):
        assert getattr(Settings(), name) == getattr(Settings, name)


def test_the_command_line_warns_on_stderr_and_imports_no_traitlets(machine):
    machine.env["ACCEL_WIDGET_TIMEOUT"] = "soon"
    script = """
import sys
from accel_widget.cli.main import main
sys.stderr = open("stderr", "w", buffering=1)
main(["info", "--json"])
assert "traitlets" not in sys.modules
"""
    assert json.loads(machine.python("-c", script))["schema"] == 1
    assert "ignores ACCEL_WIDGET_TIMEOUT='soon'" in (machine.notebooks / "stderr").read_text()


@pytest.mark.slow
def test_config_wins_even_with_the_default_value(start_kernel):
    variables = {"ACCEL_WIDGET_PAUSE_AFTER": "7", "ACCEL_WIDGET_TIMEOUT": "9", "ACCEL_WIDGET_INTERVAL": "3"}
    kernel = start_kernel(**variables)
    kernel.run("%config Accel.pause_after = 120\n%accel\nfrom accel_widget.session.kernel import session")
    settings = kernel.value("vars(session().settings)")
    assert (settings["pause_after"], settings["timeout"], settings["interval"]) == (120, 9, 0.2)
