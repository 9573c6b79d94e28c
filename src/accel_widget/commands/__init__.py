"""The commands that `%accel` and `accel-widget` share. table.py lists them, and says how to add one."""
