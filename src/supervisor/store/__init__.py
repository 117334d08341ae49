"""Versions and their history, on disk. Private; it starts no process."""
