"""TensorFlow: its errors."""

from __future__ import annotations

from accel_widget.frameworks.contract import Framework, KnownError

FRAMEWORK = Framework((KnownError(r"OOM when allocating tensor", problem="out of memory"),))
