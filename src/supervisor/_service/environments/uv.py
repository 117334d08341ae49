"""Runs uv as a command of the runtime's own engine, so that none of its processes is left behind.

Credentials reach it only through its environment and its standard input. Whatever it prints is
masked before anyone sees it.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, time
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from supervisor._common import codes
from supervisor._engine import Driver, encode_environment, make_spec
from supervisor._service.environments import credentials
from supervisor._service.environments.configuration import Configuration
from supervisor.errors import ExecError, SupervisorError

# uv gives up on a silent server by itself. This is for a large download or a long compilation.
_TIMEOUT_SECONDS = 3600
_STDERR = 1  # as the engine numbers a command's outputs
_KEPT_BYTES = 64 * 1024
_SHOWN_CHARACTERS = 3000
_STDIN = "/proc/self/fd/0"
_FLAGS = [f"--config-file={_STDIN}", "--no-python-downloads", "--color=never", "--no-progress"]
_PROGRESS = re.compile(r"(Downloading|Downloaded|Building|Built|Updating|Updated|Installed) \S.*")
_FAILURE = re.compile(r"error:|\s*\N{MULTIPLICATION SIGN}")  # the second is that of an older uv
_CHATTER = re.compile(r"(Using|Resolved|Prepared) .*|\s*")
# uv's exit code does not tell these from a package's fault. An index that refuses the user even
# makes the requirements look unsatisfiable.
_MACHINE_FAULT = re.compile(
    r"Failed to fetch|error sending request|Request failed after|HTTP status (client|server) error"
    r"|error decoding response|network timeout|\b401 Unauthorized|\b403 Forbidden"
    r"|Git operation failed"
    r"|No space left|quota exceeded|\(os error \d+\)|Failed to (inspect|query) Python"
    r"|invalid value .* for '--|Failed to (parse|read) (environment variable|`?UV_)"
)
# The line of our settings that uv could not read, and after it the reason.
_BAD_SETTING = re.compile(rf'{_STDIN}.*?\d+ \| "([\w-]+)" = .*\^\n(.*)', re.DOTALL)


class UvFailed(Exception):
    """`explanation` is uv's own, with no credential in it."""

    def __init__(self, explanation: str, *, is_machines_fault: bool) -> None:
        self.explanation = explanation
        self.is_machines_fault = is_machines_fault

    def mentions(self, pattern: str) -> bool:
        return re.search(pattern, " ".join(self.explanation.split())) is not None

    def as_error(self, what: str, advice: str) -> SupervisorError:
        """`advice` is given if the fault is the package's."""
        code = codes.INVALID_ARGUMENT
        if self.is_machines_fault:
            code = codes.UNAVAILABLE
            advice = "Check the network, your index settings and the disk, and try again."
        return SupervisorError(code, f"Cannot {what}. {advice} uv says:\n{self.explanation}")


@dataclass(frozen=True)
class Uv:
    """uv, as it is set up for one package and one caller."""

    driver: Driver
    workspace: str
    configuration: Configuration
    report: Callable[[str], None]

    async def run(self, *arguments: str | Path) -> None:
        """Raises `UvFailed`, or `SupervisorError` if uv could not run to its end."""
        secrets = self.configuration.secrets()
        output = _Output(lambda line: self.report(credentials.masked(line, secrets)[:200]))
        options = {
            "cwd": self.workspace,  # where the relative paths in the user's variables begin
            "input": toml(self.configuration.settings),
            "timeout": _TIMEOUT_SECONDS,
            "max_bytes": 2**62,
            "allow_truncated": True,
        }
        env = encode_environment(self.configuration.env | {"UV_NO_WRAP": "1"})
        try:
            spec = make_spec([find_uv_bin(), *arguments, *_FLAGS], options, base_env=env)
            # It takes no command slot, or busy packages could delay a promotion for ever.
            result = await self.driver.run(spec, sink=output.add, takes_slot=False)
        except FileNotFoundError:
            raise _could_not_run("it is not installed. Install exec-supervisor again.") from None
        except ExecError as error:
            if error.code == codes.EXEC_CLEANUP:
                raise
            raise _could_not_run(error.message) from None
        if result.signal:
            raise _could_not_run(f"it was killed by {result.signal}. Try again.")
        if result.code != 0:
            raise self._failure(credentials.masked(output.explanation(), secrets))

    def _failure(self, text: str) -> UvFailed | SupervisorError:
        if bad := _BAD_SETTING.search(text):  # uv quotes a file that the user has never seen
            code, where = codes.UNAVAILABLE, "your uv.toml"
            if bad[1] in self.configuration.keys_of_package:
                code, where = codes.INVALID_ARGUMENT, "the package's [tool.uv]"
            return SupervisorError(code, f"Check `{bad[1]}` in {where}. uv says: {bad[2].strip()}")
        if self.configuration.is_offline:  # so whatever it could not find may well exist
            text += "\n(uv is set to be offline, and so has only its cache.)"
            return UvFailed(_abridged(text), is_machines_fault=True)
        is_machines = _MACHINE_FAULT.search(" ".join(text.split())) is not None
        return UvFailed(_abridged(text), is_machines_fault=is_machines)


def _could_not_run(why: str) -> SupervisorError:
    return SupervisorError(codes.UNAVAILABLE, f"uv, which installs dependencies, failed: {why}")


def _abridged(text: str) -> str:
    """A failed build names its package at the start, and its cause at the end."""
    half = _SHOWN_CHARACTERS // 2
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:half]}\n...\n{text[-half:]}"


class _Output:
    """Sorts the lines of uv's standard error into progress and explanation."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._unfinished = b""
        self._has_failed = False  # from then on, it may quote a build that prints "Building ..."
        self._first: list[str] = []
        self._last: list[str] = []

    def add(self, stream: int, chunk: bytes) -> None:
        if stream != _STDERR:
            return
        *lines, unfinished = (self._unfinished + chunk).split(b"\n")
        self._unfinished = unfinished[:_KEPT_BYTES]
        for line in (each[:_KEPT_BYTES].decode(errors="replace") for each in lines):
            self._has_failed |= _FAILURE.match(line) is not None
            if _PROGRESS.fullmatch(line.strip()) and not self._has_failed:
                self._report(line.strip())
            elif not _CHATTER.fullmatch(line):
                (self._first if len(self._first) < 50 else self._last).append(line)
        del self._last[:-50]

    def explanation(self) -> str:
        return "\n".join(self._first + self._last)


def write_project(folder: Path, dependencies: list[str], table: dict[str, Any]) -> Path:
    """Write a pyproject.toml, the only form in which uv takes sources. `table` is [tool.uv]."""
    project = {"name": "your-package", "version": "0", "dependencies": dependencies}
    path = folder / "pyproject.toml"
    # With a workspace of its own, it is no member of one in a folder above.
    path.write_text(toml({"project": project, "tool": {"uv": table | {"workspace": {}}}}), "utf-8")
    return path


def toml(table: dict[str, Any]) -> str:
    """The standard library only reads TOML. With every table inline, it is nearly JSON."""

    def pairs(table: dict[str, Any]) -> list[str]:
        return [f"{spelt(key)} = {spelt(value)}" for key, value in table.items()]

    def spelt(value: object) -> str:
        if isinstance(value, dict):
            return f"{{{', '.join(pairs(value))}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(spelt, value))}]"
        if isinstance(value, date | time):
            value = value.isoformat()
        return json.dumps(value, ensure_ascii=False)

    return "\n".join(pairs(table)) + "\n"
