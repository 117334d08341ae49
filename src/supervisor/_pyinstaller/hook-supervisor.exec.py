"""Adds the compiled program to an app, and the modules that are imported by name on use."""

import sys

from PyInstaller.utils.hooks import collect_submodules

hiddenimports = collect_submodules("supervisor._engine")

if sys.platform == "linux":
    from supervisor._keeper import program

    binaries = [(program.PATH, "supervisor/_keeper")]
