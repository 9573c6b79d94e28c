"""`verify`: checks our figures and a pin against this machine's own tools and runtimes."""
