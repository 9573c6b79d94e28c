"""The reader: a short-lived process on a node, which runs the probes there and answers the kernel."""
