"""Moves bytes to and from a command, through pipes, a terminal or a spill file."""
