"""This kernel: its settings and cell hooks, and the wiring of the features. Start at kernel.py."""
