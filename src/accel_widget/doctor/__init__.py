"""Why code cannot use a device: checks of the frameworks, and the report."""
