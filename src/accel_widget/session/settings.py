"""The settings and their defaults. config.py explains each, and lets `%config Accel` set them."""


class Settings:
    interval = 1.0
    pause_after = 120.0
    timeout = 5.0
    explain_errors = True
    record = True
    tpu_metrics_port = 8431
