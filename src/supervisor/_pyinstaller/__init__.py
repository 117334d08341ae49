"""Hooks that tell PyInstaller what it cannot learn from imports. An entry point leads it here."""

import os


def get_hook_dirs() -> list[str]:
    return [os.path.dirname(__file__)]
