"""The few helpers that several layers need. Each module is imported by its own name."""
