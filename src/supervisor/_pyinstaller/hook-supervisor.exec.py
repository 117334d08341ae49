"""Adds the modules that are imported by name on use."""

from PyInstaller.utils.hooks import collect_submodules

hiddenimports = collect_submodules("supervisor._engine")
