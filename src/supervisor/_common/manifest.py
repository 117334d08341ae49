"""What a package says of itself, in its `pyproject.toml` or in a PEP 723 header."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from supervisor._common import checks
from supervisor._common.bundle import SCRIPT, Contents
from supervisor._common.wrapping import Wrap

PYPROJECT = "pyproject.toml"

Loop = Literal["trio", "asyncio"]

_HEADER_START = re.compile(rb"^# /// script[ \t]*\n", re.MULTILINE)
_COMMENT_LINES = re.compile(rb"(?:#.*(?:\n|\Z))*+")
_OUR_TABLE = re.compile(rb"^[ \t\[]*+tool[ \t]*+\.[ \t]*+supervisor\b", re.MULTILINE)


@dataclass(frozen=True)
class Manifest:
    dependencies: list[str] = field(default_factory=list)
    requires_python: str | None = None
    loop: Loop | None = None  # left out, the package runs on trio
    uv: dict[str, Any] = field(default_factory=dict)  # the table `[tool.uv]`
    wrap: Wrap | None = None  # if it is an MCP server, and not code of ours


def manifest_of(contents: Contents) -> Manifest:
    """Raises `INVALID_ARGUMENT` for one that cannot be understood."""
    if contents.is_folder:
        if PYPROJECT not in contents.files:
            return Manifest()
        document = _parse(contents.files[PYPROJECT], PYPROJECT)
        return _manifest(_table(document, "project", PYPROJECT), document, PYPROJECT)
    header = header_of(contents.files[SCRIPT])
    if header is None or not is_ours(header):
        return Manifest()
    document = _parse(header, "the header")
    return _manifest(document, document, "the header")


def header_of(source: bytes) -> bytes | None:
    """The TOML of the source's `# /// script` block, on the lines that it has in the source."""
    start = _HEADER_START.search(source)
    comments = start and _COMMENT_LINES.match(source, start.end())
    if not (start and comments):
        return None
    lines = [line[1:].removeprefix(b" ") for line in comments[0].splitlines()]
    # As PEP 723 says, the last closing line ends it. If there is none, the parser will object.
    ends = [number for number, line in enumerate(lines) if line.rstrip() == b"///"]
    blank_lines = b"\n" * source.count(b"\n", 0, start.end())
    return blank_lines + b"\n".join(lines[: ends[-1]] if ends else lines)


def is_ours(header: bytes) -> bool:
    """A header without our table is only a comment, as it was before headers were read."""
    return _OUR_TABLE.search(header) is not None


def _parse(toml: bytes, where: str) -> dict[str, Any]:
    import tomllib  # on use, so that a worker without a manifest starts sooner

    try:
        return tomllib.loads(toml.decode())
    except UnicodeDecodeError:
        raise checks.invalid(f"Cannot read {where}, which is not UTF-8. Save it so.") from None
    except (ValueError, RecursionError) as error:  # a number can be too long for `int`, too
        raise checks.invalid(f"Cannot read {where} as TOML: {error}.") from None


def _table(parent: dict[str, Any], name: str, where: str) -> dict[str, Any]:
    table = parent.get(name, {})
    if not isinstance(table, dict):
        raise checks.invalid(f"In {where}, `{name}` must be a table.")
    return table


def _manifest(project: dict[str, Any], document: dict[str, Any], where: str) -> Manifest:
    tools = _table(document, "tool", where)
    ours = _table(tools, "supervisor", where)
    for key in ours.keys() - ({"loop"} if project is document else {"loop", "wrap"}):
        misplaced = "above that table" if project is document else "in [project]"
        advice = f"It goes {misplaced}." if key == "dependencies" else "It takes only `loop`."
        raise checks.invalid(f"In {where}, [tool.supervisor] has no `{key}`. {advice}")
    loop = ours.get("loop")
    if loop not in (None, "trio", "asyncio"):
        raise checks.invalid(f'In {where}, `loop` must be "trio" or "asyncio", not {loop!r}.')
    dependencies, python = project.get("dependencies", []), project.get("requires-python")
    if not (isinstance(dependencies, list) and all(isinstance(d, str) for d in dependencies)):
        raise checks.invalid(f"In {where}, `dependencies` must be a list of strings.")
    if isinstance(dynamic := project.get("dynamic"), list) and "dependencies" in dynamic:
        raise checks.invalid(f"In {where}, list the `dependencies`. Dynamic ones are not read.")
    if not isinstance(python, str | None):
        raise checks.invalid(f'In {where}, `requires-python` must be a string, such as ">=3.12".')
    wrap = Wrap.from_table(_table(ours, "wrap", where), where) if "wrap" in ours else None
    return Manifest(dependencies, python, loop, _table(tools, "uv", where), wrap)


def dependencies_in(path: str, data: bytes) -> list[str]:
    """Those that a script's header or a pyproject.toml lists, whoever it was written for."""
    if path == PYPROJECT:
        project = _table(_parse(data, path), "project", path)
    else:
        project = _parse(header_of(data) or b"", f"the header of {path}")
    return _manifest({"dependencies": project.get("dependencies", [])}, {}, path).dependencies


def how_to_choose(loop: Loop, *, is_folder: bool) -> str:
    """The lines that an author must add, to end a sentence with."""
    table = ["[tool.supervisor]", f'loop = "{loop}"']
    if is_folder:
        return "\n".join([f"put this in its {PYPROJECT}:", *table])
    lines = ["/// script", *table, "///"]
    return "\n".join(["put this in the header of its file:", *(f"# {line}" for line in lines)])
