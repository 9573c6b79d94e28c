"""What the commands load before they answer."""

import pytest

LOADED = """
import contextlib, io, sys
from accel_widget.cli.main import main
with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
    main([{command!r}])
print(*sys.modules)
"""


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("info", {"IPython", "traitlets", "ctypes", "psutil"}),
        ("ps", {"IPython", "traitlets"}),
        ("doctor", {"IPython", "traitlets"}),
        ("verify", {"IPython", "traitlets"}),
    ],
)
def test_a_command_in_a_shell_does_without_what_only_a_notebook_needs(machine, command, unwanted):
    loaded = set(machine.python("-c", LOADED.format(command=command)).split())
    assert f"accel_widget.commands.{command}" in loaded
    assert loaded & unwanted == set()
