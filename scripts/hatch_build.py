"""Ships the published starter packages inside the wheel."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class IncludeHashes(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An editable install reads hashes/ from the checkout; a copy would go stale.
        if version != "editable":
            build_data["force_include"][str(Path(self.root, "hashes"))] = "supervisor/_hashes"
