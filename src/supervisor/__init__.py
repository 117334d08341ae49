"""Run programs on Linux and leave nothing behind."""
