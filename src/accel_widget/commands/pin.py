"""`%accel pin` and `%accel unpin`."""

from __future__ import annotations

from typing import Any

from accel_widget.session.kernel import session


def pin(devices: str, **options: Any) -> None:
    print(session().pin(devices, **options).reply)


def unpin(*, on_restart: bool = False) -> None:
    print(session().unpin(on_restart=on_restart))
