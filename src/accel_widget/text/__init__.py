"""What we tell the user, as data, and the only code that turns it into text, HTML and commands."""
