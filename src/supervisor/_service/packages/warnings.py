"""What an author is told of a version that may work, and yet not do what they expect."""

import os
import re
import sys

from supervisor._common.bundle import INIT, SCRIPT, Contents
from supervisor._common.manifest import PYPROJECT, Manifest, header_of, how_to_choose, is_ours
from supervisor._common.wrapping import SERVER_FOLDER
from supervisor._worker import ToolInfo, not_enforced

# MCP clients allow a name 60 or 64 characters, with a prefix such as `mcp__supervisor__`.
_LONGEST_MCP_NAME = 60 - len("mcp__supervisor__")
# Every worker has these, wherever it runs.
_PROVIDED = frozenset(["supervisor", "trio", "msgspec", "structlog", *sys.stdlib_module_names])
_FETCHERS = ("npx", "pnpx", "bunx", "dlx", "uvx", "uv", "pipx", "docker", "podman")
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".jar")
_ENV_FILES = (".env", ".env.local")
_TEST_FILE = re.compile(r"(^|/)(tests?/|test_[^/]*$|[^/]*_test\.py$|conftest\.py$)")
# Not `ast`, which would keep the runtime's other threads waiting for seconds on a large source.
_IMPORT = re.compile(
    rb"\"{3}.*?\"{3}|'{3}.*?'{3}"  # skipped, so that examples in docstrings do not count
    rb"|(?:^|;)[ \t]*+"
    rb"(?:from[ \t]+(\w++)[\w.]*+[ \t]+import\b|import[ \t]([\w., \t]++)(?=[#;\n]|\Z))",
    re.MULTILINE | re.DOTALL,
)


def warnings_about_source(name: str, contents: Contents, manifest: Manifest) -> list[str]:
    if manifest.wrap:
        return _warnings_about_server(contents, manifest, manifest.wrap.command)
    warnings, imported = [], _imported_by(contents)
    header = header_of(contents.files[INIT if contents.is_folder else SCRIPT])
    if header is not None and contents.is_folder:
        warnings.append(
            f"The `# /// script` header of its {INIT} was ignored. A folder lists `dependencies` "
            f"under [project] in its {PYPROJECT}, and `loop` under [tool.supervisor]."
        )
    elif header is not None and not is_ours(header):
        warnings.append(
            "Its `# /// script` header was ignored, so no dependency in it is installed. To make "
            "it count, end it with the line `# [tool.supervisor]`."
        )
    if manifest.loop is None and "asyncio" in imported and "trio" not in imported:
        advice = how_to_choose("asyncio", is_folder=contents.is_folder)
        warnings.append(f"It imports asyncio, but its `async def` tools run on trio. So {advice}")
    outside = imported - _PROVIDED
    if contents.is_folder:
        outside.discard(name)
        own = {path.partition("/")[0].removesuffix(".py") for path in _modules_of(contents)}
        warnings += [
            f"To import its own {m}, write `from . import {m}`." for m in sorted(outside & own)
        ]
        outside -= own
    if outside and contents.lock is None:
        where = PYPROJECT if contents.is_folder else "header"
        warnings.append(
            f"It imports {', '.join(sorted(outside))}, which this version does not hold, so a "
            f"rollback would not bring that back. List a library under `dependencies` in its "
            f"{where}, and keep a module of your own in a folder package."
        )
    return warnings


def _warnings_about_server(contents: Contents, manifest: Manifest, command: list[str]) -> list[str]:
    warnings = [
        f"This version holds {path}, which `show`, `diff` and `export` reveal. If that has "
        "secrets, name it in a .gitignore, and give them with `supervisor config --secret`."
        for path in contents.files
        if os.path.basename(path) in _ENV_FILES
    ]
    if uncovered := _uncovered_code(contents, manifest, command):
        warnings.append(
            f"{uncovered}. This version does not hold that, so a rollback would not restore it."
        )
    return warnings


def _uncovered_code(contents: Contents, manifest: Manifest, command: list[str]) -> str | None:
    files = {path.removeprefix(f"{SERVER_FOLDER}/") for path in contents.files if "/" in path}
    words = [os.path.basename(word) for each in command for word in each.split()]
    if fetcher := next((word for word in words if word in _FETCHERS), None):
        return f"The server's code is whatever `{fetcher}` finds or fetches at each start"
    for word in command:
        is_stored = os.path.normpath(word) in files
        if not is_stored and (word.endswith(_SCRIPTS) or (word is command[0] and "/" in word)):
            if copy := max((f for f in files if word.endswith(f"/{f}")), key=len, default=None):
                return f"The server runs {word}, and not the stored copy, whose path is {copy}"
            return f"The server runs {word}, which is not among the files of --from"
    if not (files or manifest.dependencies):
        return f"With neither --from nor --with, the server is the installed `{command[0]}`"
    if command[0] in ("python", "python3") and not manifest.dependencies:
        own = {path.partition("/")[0].removesuffix(".py") for path in files}
        if outside := sorted(_imported_by(contents) - own - sys.stdlib_module_names):
            return f"The server imports {', '.join(outside)}, and no --with names a library"
    if "package.json" in files and not any(path.startswith("node_modules/") for path in files):
        return "The server has a package.json, but any node_modules were left out"
    return None


def _modules_of(contents: Contents) -> list[str]:
    return [path for path in contents.files if path.endswith(".py") and not _TEST_FILE.search(path)]


def _imported_by(contents: Contents) -> set[str]:
    """The top-level names of the absolute imports in its code, apart from its tests."""
    names = set()
    for path in _modules_of(contents):
        for module, modules in _IMPORT.findall(contents.files[path]):
            names.update(re.findall(rb"(?:^|,)\s*(\w+)", module or modules))
    return {name.decode() for name in names}


def warnings_about_tools(tools: list[ToolInfo]) -> list[str]:
    warnings = []
    for tool in tools:
        if (length := len(tool.name.replace(".", "__"))) > _LONGEST_MCP_NAME:
            warnings.append(
                f"Over MCP, {tool.name} has a name of {length} characters. Clients add a prefix, "
                f"and some then shorten or refuse one of over {_LONGEST_MCP_NAME}. Shorten it."
            )
        if not tool.mcp and (ignored := not_enforced(tool.input_schema)):
            warnings.append(f"In {tool.name}, these have no effect: {', '.join(ignored)}.")
    return warnings
