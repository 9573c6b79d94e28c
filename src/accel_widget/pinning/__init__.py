"""Keeps this kernel to some devices. Start at pins.py, where a pin reads from top to bottom."""
