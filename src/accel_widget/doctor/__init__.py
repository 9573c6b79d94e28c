"""Why code cannot use a device: checks of the frameworks, the report, and the notes under errors."""
