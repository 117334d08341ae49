"""Shows PyInstaller the way to an editable install, whose finder it does not ask."""

import os
from typing import Any

import supervisor


def pre_find_module_path(api: Any) -> None:
    api.search_dirs = [*api.search_dirs, os.path.dirname(supervisor.__path__[0])]
