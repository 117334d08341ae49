"""Compiles the keeper, and ships the published starters or the finder of an editable install."""

import runpy
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_keeper = runpy.run_path(str(Path(__file__).with_name("build_keeper.py")))


class BuildKeeperAndIncludeHashes(BuildHookInterface):
    def dependencies(self) -> list[str]:
        """Only where there is no compiler, since it is a large download."""
        return [] if _keeper["system_compiler"]() else ["ziglang>=0.14"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            _keeper["build"]()
            # It reads hashes/ from the checkout; a copy would go stale. This name sorts after that
            # of the .pth file which puts the finder's folder on the path.
            hook = str(Path(self.root, "scripts", "editable", "finder.pth"))
            build_data["force_include_editable"][hook] = "exec_supervisor_finder.pth"
            return
        program = Path(self._scratch.name, _keeper["PROGRAM"].name)
        _keeper["build"](program, ["-s"])
        build_data["force_include"][str(program)] = f"supervisor/_keeper/{program.name}"
        build_data["force_include"][str(Path(self.root, "hashes"))] = "supervisor/_hashes"
        # The program is for this kind of machine, but for any Python.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, *_: object) -> None:
        self._scratch.cleanup()
