"""`%accel info` and `accel-widget info`."""

from __future__ import annotations

from accel_widget.commands.output import show
from accel_widget.session.kernel import session
from accel_widget.text.host import current_host
from accel_widget.views.info import machine_info, snapshot_as_json


def info(*, json: bool = False) -> None:
    # In a shell, there is no later answer to put a slow start right.
    machine = session().refresh(wait_for_hung_driver=current_host() != "ipython")
    if json:
        print(snapshot_as_json(machine.snapshot))
    else:
        show(machine_info(machine))
