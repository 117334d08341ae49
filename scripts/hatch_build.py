"""Compiles the keeper, and ships the published starters or the finder of an editable install."""

import runpy
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

# Hatchling loads this file by its path, so its neighbours cannot be imported.
keeper = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("build_keeper.py"))))


def _tag() -> str:
    """For this kind of machine, and any Python.

    A wheel from another system has no program, so it must not install on Linux either. The tags
    `manylinux` and `musllinux` would promise what only auditwheel checks.
    """
    plain = (tag for tag in platform_tags() if not tag.startswith(("manylinux", "musllinux")))
    return f"py3-none-{next(plain)}"


class BuildKeeperAndIncludeHashes(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return keeper.requirements()

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            if keeper.IS_LINUX:
                keeper.build()
            # It reads hashes/ from the checkout; a copy would go stale. This name sorts after that
            # of the .pth file which puts the finder's folder on the path.
            hook = str(Path(self.root, "scripts", "editable", "finder.pth"))
            build_data["force_include_editable"][hook] = "exec_supervisor_finder.pth"
            return
        if keeper.IS_LINUX:
            program = Path(self._scratch.name, keeper.PROGRAM.name)
            keeper.build(program, ["-s"])
            build_data["force_include"][str(program)] = f"supervisor/_keeper/{program.name}"
        build_data["force_include"][str(Path(self.root, "hashes"))] = "supervisor/_hashes"
        build_data.update(pure_python=False, tag=_tag())

    def finalize(self, *_: object) -> None:
        self._scratch.cleanup()
