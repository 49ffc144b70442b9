"""One module for each command that is not an op, each defining `command`."""
