"""What the devices have been doing."""
