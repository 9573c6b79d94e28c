"""The front end in a shell: `accel-widget`."""
