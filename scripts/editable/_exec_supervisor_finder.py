"""Makes `supervisor`, and nothing else in src/, importable in an editable install.

Every interpreter of the environment imports this as it starts, so it imports next to nothing.
"""

import os
import sys

_SOURCES = os.path.normpath(os.path.join(__file__, "../../../src"))


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "supervisor":
            return None
        from importlib.machinery import PathFinder

        return PathFinder.find_spec(name, [_SOURCES])


sys.meta_path.append(Finder)
