"""Runs a contract against a version, as a command, and judges what it reports. Private."""
