"""Checks what a package's manifest asks for, with no I/O.

A version must be everything that it runs. So a requirement is taken only if a lock can fix its
bytes on any machine: one from an index, from a URL, or from git, but none from a local path.
"""

import hashlib
import json
import platform
import re
from dataclasses import dataclass
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from supervisor._common.checks import invalid
from supervisor._common.manifest import Manifest
from supervisor._service.environments import credentials

OURSELVES = "exec-supervisor"

_REMOTE = re.compile(r"(https?|git\+(https?|ssh))://\S+")
_LOCAL_ADVICE = (
    "A version cannot cover files outside it. Copy the code into the package's folder, or name "
    "it in an index, at an https:// address or in a git repository."
)
# The keys of [tool.uv] that are passed on to uv.
_HONOURED = frozenset(
    [
        *("index", "index-url", "extra-index-url", "find-links", "no-index", "index-strategy"),
        *("keyring-provider", "allow-insecure-host", "constraint-dependencies"),
        *("override-dependencies", "build-constraint-dependencies", "dependency-metadata"),
        *("resolution", "prerelease", "fork-strategy", "exclude-newer", "exclude-newer-package"),
        *("no-build", "no-build-package", "no-binary", "no-binary-package", "config-settings"),
        *("config-settings-package", "extra-build-dependencies", "extra-build-variables"),
    ]
)
# These are about working on the package with uv, and say nothing of what it needs to run.
_IGNORED = frozenset(
    [
        *("add-bounds", "build-backend", "cache-dir", "cache-keys", "check-url"),
        *("compile-bytecode", "conflicts", "default-groups", "dependency-groups"),
        *("dev-dependencies", "environments", "link-mode", "managed", "native-tls", "package"),
        *("pip", "preview", "publish-url", "python-downloads", "python-preference"),
        *("required-environments", "required-version", "system-certs", "trusted-publishing"),
        "workspace",
    ]
)
_LISTS_OF_REQUIREMENTS = (
    "constraint-dependencies",
    "override-dependencies",
    "build-constraint-dependencies",
)


@dataclass(frozen=True)
class Declared:
    requirements: list[Requirement]  # without exec-supervisor, which the runtime satisfies
    python: SpecifierSet
    settings: dict[str, Any]  # the honoured keys of [tool.uv]
    sources: dict[str, list[dict[str, Any]]]  # of [tool.uv.sources], by canonical name

    @property
    def fingerprint(self) -> str:
        """The same for manifests that differ only in order, spacing or the spelling of names."""
        requirements = {
            (
                canonicalize_name(each.name),
                ",".join(sorted(map(canonicalize_name, each.extras))),
                each.url or str(each.specifier),
                str(each.marker or ""),
            )
            for each in self.requirements
        }
        facts = [sorted(requirements), str(self.python), self.settings, self.sources]
        return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()


def declared_by(manifest: Manifest) -> Declared:
    """Raises `INVALID_ARGUMENT`."""
    _refuse_credentials(manifest)
    python = _python(manifest.requires_python)
    requirements = _requirements(manifest.dependencies)
    if not requirements:
        return Declared([], python, {}, {})
    settings = _settings(manifest.uv)
    named = [*requirements]
    for key in _LISTS_OF_REQUIREMENTS:
        if key in settings:
            named += (listed := _requirements(_list_of(str, settings, key)))
            settings[key] = list(map(str, listed))
    names = {canonicalize_name(each.name) for each in named}
    return Declared(requirements, python, settings, _sources(manifest.uv, set(map(str, names))))


def _refuse_credentials(manifest: Manifest) -> None:
    for text in credentials.strings_in([manifest.dependencies, manifest.uv]):
        if any(credentials.in_urls(text)):
            raise invalid(
                f"The package has a credential in {credentials.masked(text)!r}, which would be "
                "stored with its source. Take it out. Put it in ~/.netrc, or give the index a "
                "name and set UV_INDEX_<NAME>_USERNAME and UV_INDEX_<NAME>_PASSWORD."
            )


def _python(text: str | None) -> SpecifierSet:
    try:
        wanted = SpecifierSet(text or "")
    except InvalidSpecifier:
        raise invalid(
            f'`requires-python` must be a range such as ">=3.12", not {text!r}.'
        ) from None
    # A release candidate counts as its release, as it does for pip and uv.
    ours = re.split(r"[^\d.]", platform.python_version())[0]
    if not wanted.contains(ours):
        raise invalid(
            f"The package requires Python {wanted}, and the runtime runs on {ours}. Change its "
            "`requires-python`, or install exec-supervisor for a Python that meets it."
        )
    return wanted


def _requirements(texts: list[str]) -> list[Requirement]:
    requirements = []
    for text in texts:
        if text.lstrip().startswith((".", "/", "~", "-e", "--editable", "file:")):
            raise invalid(f"The dependency {text!r} is a local path. {_LOCAL_ADVICE}")
        try:
            if not text.replace("\t", " ").isprintable():
                raise InvalidRequirement("It has a line break or a control character")
            requirement = Requirement(text)
        except InvalidRequirement as error:
            reason = str(error).partition("\n")[0]
            raise invalid(
                f"The dependency {text!r} is not a requirement such as 'aiohttp>=3.9'. {reason}."
            ) from None
        if canonicalize_name(requirement.name) != OURSELVES:
            if requirement.url:
                require_remote(requirement.url, f"The dependency {requirement.name}")
            requirements.append(requirement)
    return requirements


def require_remote(url: object, what: str) -> None:
    if not (isinstance(url, str) and _REMOTE.fullmatch(url)):
        shown = credentials.masked(str(url))
        raise invalid(f"{what} is at {shown!r}, which no other machine can reach. {_LOCAL_ADVICE}")
    if "${" in url:  # uv would put the variable's value in the lock
        raise invalid(f"{what} has a variable in its address. Write the address out.")


def _list_of(kind: type, table: dict[str, Any], key: str) -> list[Any]:
    items = table.get(key, [])
    if not (isinstance(items, list) and all(isinstance(item, kind) for item in items)):
        what = "strings" if kind is str else "tables"
        raise invalid(f"In [tool.uv], `{key}` must be a list of {what}.")
    return items


def _settings(table: dict[str, Any]) -> dict[str, Any]:
    for key in sorted(table.keys() - _HONOURED - _IGNORED - {"sources"}):
        raise invalid(f"A package cannot use `{key}` in [tool.uv]. Take it out.")
    addresses = [index.get("url") for index in _list_of(dict, table, "index")]
    addresses += _list_of(str, table, "extra-index-url") + _list_of(str, table, "find-links")
    for address in addresses + ([table["index-url"]] if "index-url" in table else []):
        require_remote(address, "An index in [tool.uv]")
    return {key: value for key, value in table.items() if key in _HONOURED}


def _sources(table: dict[str, Any], names: set[str]) -> dict[str, list[dict[str, Any]]]:
    """Only those of the package's requirements count. The others are for its author's tools."""
    given = table.get("sources", {})
    if not isinstance(given, dict):
        raise invalid("In [tool.uv], `sources` must be a table.")
    indexes = [index.get("name") for index in table.get("index", [])]
    sources: dict[str, list[dict[str, Any]]] = {}
    for name, choices in given.items():
        if canonicalize_name(name) not in names:
            continue
        what = f"In [tool.uv.sources], {name}"
        for source in choices if isinstance(choices, list) else [choices]:
            match source:
                case {"extra": _} | {"group": _}:
                    continue
                case {"path": _} | {"workspace": _} | {"editable": True}:
                    raise invalid(f"{what} is a local path. {_LOCAL_ADVICE}")
                case {"git": str(url)}:
                    require_remote(url if url.startswith("git+") else f"git+{url}", what)
                case {"url": url}:
                    require_remote(url, what)
                case {"index": index}:
                    if index not in indexes:
                        raise invalid(f"{what} names an index that no [[tool.uv.index]] defines.")
                case _:
                    raise invalid(f"{what} must be a table with an `index`, a `url` or a `git`.")
            sources.setdefault(canonicalize_name(name), []).append(source)
    return sources
