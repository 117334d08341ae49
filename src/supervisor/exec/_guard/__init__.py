"""The warden and its keepers: the processes that start commands and outlive them.

They run under `python -I -S` with this folder as a top-level package, so these modules import
only the standard library, and each other by relative name.
"""
