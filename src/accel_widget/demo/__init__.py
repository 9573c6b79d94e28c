"""Simulated machines for `%accel demo`. Each vendor's folder has its own devices."""
