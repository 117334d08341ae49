"""Turns what a package declares into a lock, for every Linux and Python that it may run on.

uv resolves for all systems at once. Its setting to leave some out cannot be given beside a file of
settings, so every requirement gets the marker "on Linux" instead. That alone would still make uv
look for what those requirements need on Windows. But where one library is required twice, under
markers that exclude each other, uv resolves each side apart. So one of the worker's libraries is
also required "not on Linux", where it is the only requirement, and that side is thrown away.
"""

import copy
import re
from pathlib import Path

import trio
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from supervisor._common.checks import invalid
from supervisor._service.environments import credentials, lockfile, venv
from supervisor._service.environments.declared import OURSELVES, Declared, require_remote
from supervisor._service.environments.libraries import WORKER_LIBRARIES
from supervisor._service.environments.uv import Uv, UvFailed, write_project

OLDEST_PYTHON = "3.11"

_ON_LINUX, _ELSEWHERE = 'sys_platform == "linux"', 'sys_platform != "linux"'
# How uv's explanations speak of that marker, which the author never wrote.
_OUR_MARKER = re.compile(
    r" for split \(markers: {0}\)| and {0}|{0} and |\{{{0}\}}".format("sys_platform == 'linux'")
)
_NOWHERE = "python_version < '0'"


async def resolve(uv: Uv, scratch: Path, declared: Declared, earlier: bytes | None) -> bytes:
    output = scratch / "pins.txt"
    inputs = await trio.to_thread.run_sync(_write_inputs, output, declared, earlier)
    try:
        await uv.run(
            *("pip", "compile", *inputs, "--output-file", output),
            *("--universal", "--python-version", OLDEST_PYTHON, "--python", venv.base_python()),
            *("--generate-hashes", "--no-header", "--no-annotate"),
            # Otherwise uv trusts its copy of an index's pages for some minutes.
            *([] if uv.configuration.is_offline else ["--refresh"]),
        )
    except UvFailed as failure:
        failure.explanation = _OUR_MARKER.sub("", failure.explanation)
        raise failure.as_error("resolve the package's dependencies", _advice(failure)) from None
    pins = _pins(await trio.Path(output).read_text("utf-8"))
    return lockfile.heading(declared.fingerprint) + lockfile.render(pins).encode()


def _write_inputs(output: Path, declared: Declared, earlier: bytes | None) -> list[str | Path]:
    """Returns the arguments that name them."""
    where = [_ON_LINUX]
    for clause in sorted(declared.python, key=str):
        where.append(f"python_full_version {clause.operator[:2]} '{clause.version}'")
    wanted = [*declared.requirements, *map(Requirement, WORKER_LIBRARIES)]
    dependencies = [_only(each, " and ".join(where)) for each in wanted]
    dependencies.append(f"{WORKER_LIBRARIES[0]} ; {_ELSEWHERE}")
    table = {"sources": declared.sources, "index": declared.settings.get("index", [])}
    project = write_project(output.parent, dependencies, table)
    # An override replaces every requirement of that name, also those of other libraries.
    overrides = output.with_name("overrides.txt")
    overrides.write_text(f"{OURSELVES} ; {_NOWHERE}\n")
    if earlier is not None:  # uv prefers the pins that it finds in its output
        output.write_text(lockfile.render(lockfile.read(earlier)), "utf-8")
    return [project, "--overrides", overrides]


def _only(requirement: Requirement, where: str) -> str:
    limited = copy.copy(requirement)
    limited.marker = Marker(f"({requirement.marker}) and {where}" if requirement.marker else where)
    return str(limited)


def _pins(output: str) -> list[lockfile.Pin]:
    try:
        pins = list(filter(None, map(_on_linux, lockfile.parse(output))))
    except ValueError:  # an editable one is written as an option
        raise invalid("A dependency needs a local path, which a version cannot cover.") from None
    for pin in pins:
        name, url = pin.requirement.name, pin.requirement.url
        if url:  # the package's own were checked, but a repository may name more
            require_remote(url, f"The indirect dependency {name}")
            if any(credentials.in_urls(url)):
                raise invalid(f"The address of {name} has a credential, which would be stored.")
        if not pin.is_exact:
            raise invalid(f"Cannot lock {name}, because its index gives no hash of it.")
    return pins


def _on_linux(pin: lockfile.Pin) -> lockfile.Pin | None:
    """The pin with Linux taken for granted, or `None` if it is only for other systems."""
    if pin.requirement.marker is None:
        return pin
    # uv writes every marker in the form `(a and b) or (c and d)`.
    cases = [case.strip("()").split(" and ") for case in str(pin.requirement.marker).split(" or ")]
    kept = [
        " and ".join(condition for condition in case if condition != _ON_LINUX)
        for case in cases
        if _ELSEWHERE not in case
    ]
    if not kept:
        return None
    requirement = copy.copy(pin.requirement)
    requirement.marker = Marker(" or ".join(kept)) if all(kept) else None
    return lockfile.Pin(requirement, pin.hashes)


def _advice(failure: UvFailed) -> str:
    for library in WORKER_LIBRARIES:
        name = canonicalize_name(Requirement(library).name)
        if failure.mentions(rf"\b{name}\S* was not found"):
            return f"The index must also have {library}, which the package's worker itself needs."
        if failure.mentions(rf"(depends? on|requires?) {name}(\{{.*?\}})?(<|==|>)"):
            return f"They conflict with {library}, which the package's worker itself needs."
    if failure.mentions(r"does not satisfy Python|(depends on|requires) Python"):
        return (
            f"They are locked for every Python from {OLDEST_PYTHON} on. If they need a later one, "
            "say so in `requires-python`."
        )
    return "Check their names and versions."
