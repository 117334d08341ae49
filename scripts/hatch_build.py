"""Ships the published starter packages inside the wheel, or the finder of an editable install."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class IncludeHashes(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            # It reads hashes/ from the checkout; a copy would go stale. This name sorts after that
            # of the .pth file which puts the finder's folder on the path.
            hook = str(Path(self.root, "scripts", "editable", "finder.pth"))
            build_data["force_include_editable"][hook] = "exec_supervisor_finder.pth"
        else:
            build_data["force_include"][str(Path(self.root, "hashes"))] = "supervisor/_hashes"
