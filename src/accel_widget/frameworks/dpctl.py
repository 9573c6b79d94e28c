"""dpctl, the Python face of SYCL."""

from __future__ import annotations

from accel_widget.frameworks.contract import Framework
from accel_widget.wording import RESTART

FRAMEWORK = Framework(repair=f"Run %pip install --force-reinstall dpctl and {RESTART}")
