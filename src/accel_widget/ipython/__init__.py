"""The front end in IPython and Jupyter: `%accel`, `%%accel`, Tab, and the notes under failed cells."""
