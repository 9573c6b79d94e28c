"""Code that is sent to a node as it is, where accel_widget is not installed. It imports none of ours."""
