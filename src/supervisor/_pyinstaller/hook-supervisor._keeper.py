"""Adds the compiled program to an app."""

import sys

if sys.platform == "linux":
    from supervisor._keeper import program

    binaries = [(program.PATH, "supervisor/_keeper")]
