"""The version of a package that wraps an MCP server.

It is a folder package like any other, so it is stored, locked, compared and exported as one:

    __init__.py       empty
    pyproject.toml    the requirements, and the command in [tool.supervisor.wrap]
    server/           a copy of the server's files, if it has any

The code that speaks to the server is the runtime's own, and so no part of the version.
"""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

from supervisor._common.checks import invalid

SERVER_FOLDER = "server"
REVISIONS = ("2025-11-25", "2026-07-28")
NETWORKS = ("host", "loopback")


@dataclass(frozen=True)
class Wrap:
    """The table `[tool.supervisor.wrap]`."""

    command: list[str]
    revision: str | None = None
    timeout: float | None = None
    network: str = "host"
    sandbox: bool = False
    write: list[str] = field(default_factory=list)
    read_only: list[str] = field(default_factory=list)
    hide: list[str] = field(default_factory=list)

    @classmethod
    def from_table(cls, table: dict[str, Any], where: str) -> "Wrap":
        for key in table.keys() - {each.name for each in dataclasses.fields(cls)}:
            raise invalid(f"In {where}, [tool.supervisor.wrap] has no `{key}`.")
        wrap = cls(**{"command": [], **table})
        paths = [wrap.write, wrap.read_only, wrap.hide]
        is_time = type(wrap.timeout) in (int, float) and (wrap.timeout or 0) > 0
        rules = {
            "`command` must be a list of words": _are_words(wrap.command)
            and wrap.command[:1] > [""],
            f"`revision` must be one of {REVISIONS}": wrap.revision in (None, *REVISIONS),
            "`timeout` must be a positive number": wrap.timeout is None or is_time,
            f"`network` must be one of {NETWORKS}": wrap.network in NETWORKS,
            "`sandbox` must be true or false": isinstance(wrap.sandbox, bool),
            "`write`, `read_only` and `hide` must be lists of paths": all(map(_are_words, paths)),
            "`write`, `read_only` and `hide` need `sandbox`": wrap.sandbox or not any(paths),
        }
        for rule, holds in rules.items():
            if not holds:
                raise invalid(f"In {where}, {rule}.")
        return wrap

    def to_toml(self, requirements: list[str]) -> bytes:
        """Defaults are left out, so that a later option changes no digest."""
        plain = dataclasses.asdict(Wrap([]))
        chosen = {k: v for k, v in dataclasses.asdict(self).items() if v != plain[k]}
        lines = ["[project]", f"dependencies = {_toml(requirements)}", "", "[tool.supervisor.wrap]"]
        lines += [f"{key} = {_toml(value)}" for key, value in chosen.items()]
        try:
            return "".join(f"{line}\n" for line in lines).encode()
        except UnicodeEncodeError:
            raise invalid("A wrapped server's command and paths must be UTF-8.") from None


def _are_words(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(s, str) and "\0" not in s for s in value)


def _toml(value: object) -> str:
    """For these types, JSON is TOML, except for infinity and the character DEL."""
    text = "inf" if value == float("inf") else json.dumps(value, ensure_ascii=False)
    return text.replace("\x7f", r"\u007f")
