"""`supervisor diff`. It reads the state folder itself."""

import difflib
import os
from collections.abc import Iterator
from dataclasses import dataclass

import click

from supervisor._common import bundle, codes
from supervisor._common.escapes import escaped
from supervisor._common.location import Location
from supervisor._common.manifest import manifest_of
from supervisor._common.source import name_for
from supervisor._common.version_source import read_version
from supervisor._store import (
    History,
    check_known,
    digest_of,
    package_states,
    reading,
    stored_version,
)
from supervisor.cli._invocation import Invocation, command, complete_package
from supervisor.cli._text import printable, short, wants_colour, write_content
from supervisor.errors import SupervisorError

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@dataclass(frozen=True)
class _Side:
    label: str
    contents: bundle.Contents
    digest: str | None  # not known for a source whose dependencies are yet to be locked

    def label_of(self, path: str) -> str:
        if path not in self.contents.files:
            return os.devnull
        if not self.contents.is_folder:
            return self.label
        return f"{self.label.removesuffix('/')}/{escaped(path, one_line=True)}"


@command("diff")
@click.argument("first", metavar="[OLD] NEW", shell_complete=complete_package)
@click.argument("second", metavar="", required=False)
def diff_command(invocation: Invocation, first: str, second: str | None) -> None:
    """Compare two versions, each a NAME, a NAME@DIGEST or a PATH.

    Given one, it is compared with the active version; a NAME alone, with the version that a
    rollback would return to. If a folder has the name of a package, write it with a slash.
    """
    location = invocation.location
    with reading(location) as database:
        history = History(database)
        for name in filter(None, (first, second)):
            if _is_package_folder(name) and not _is_path(history, name):
                invocation.remark(f"{name} means the package. For the folder, write {name}/.")
        old, new = (
            _on_disk(name) if _is_path(history, name) else _stored(location, history, name)
            for name in ((first, second) if second else (_baseline(history, first), first))
        )
    diff = "".join(_differences(old, new))
    document = {"old": old.digest, "new": new.digest, "diff": diff}
    invocation.answer(document, lambda: _print(diff))


def _is_package_folder(name: str) -> bool:
    return os.path.isfile(os.path.join(name, bundle.INIT))


def _is_path(history: History, name: str) -> bool:
    if name.endswith((".py", ".bundle")) or os.sep in name:
        return True
    return _is_package_folder(name) and name not in package_states(history)


def _baseline(history: History, name: str) -> str:
    if _is_path(history, name):
        package = name_for(name, None)
        check_known(history, package)
        return package
    package, at, _ = name.partition("@")
    check_known(history, package)
    if at:
        return package
    if targets := history.rollback_targets(package):
        return f"{package}@{targets[0]}"
    message = f"{package} has no earlier working version to compare with. Name two versions."
    raise SupervisorError(codes.NOT_FOUND, message)


def _stored(location: Location, history: History, name: str) -> _Side:
    package, digest, version = stored_version(location, history, name)
    return _Side(f"{package}@{short(digest)}", bundle.decode(version), digest)


def _on_disk(path: str) -> _Side:
    version, _ = read_version(path)
    contents = bundle.decode(version)
    awaits_lock = contents.lock is None and manifest_of(contents).dependencies
    return _Side(path, contents, None if awaits_lock else digest_of(version))


def _differences(old: _Side, new: _Side) -> Iterator[str]:
    for path in sorted(old.contents.files.keys() | new.contents.files.keys()):
        before, after = (side.contents.files.get(path) for side in (old, new))
        labels = old.label_of(path), new.label_of(path)
        was, is_now = (path in side.contents.executables for side in (old, new))
        if was != is_now and after is not None:
            yield f"{labels[1]} is {'now' if is_now else 'no longer'} executable\n"
        if before == after:
            continue
        if not (before or after):
            yield f"{labels[0]} is removed\n" if after is None else f"{labels[1]} is added\n"
        elif all(bundle.is_text(path, data or b"") for data in (before, after)):
            yield from difflib.unified_diff(_lines(before), _lines(after), *labels)
        else:
            yield f"Binary files {labels[0]} and {labels[1]} differ\n"
    if old.digest and new.digest:
        locks = _lines(old.contents.lock), _lines(new.contents.lock)
        yield from difflib.unified_diff(*locks, f"{old.label} (lock)", f"{new.label} (lock)")


def _lines(data: bytes | None) -> list[str]:
    *whole, last = (data or b"").decode(errors="surrogateescape").split("\n")
    unended = [f"{last}\n\\ No newline at end of file\n"] if last else []
    return [f"{line}\n" for line in whole] + unended


def _print(diff: str) -> None:
    if not wants_colour():
        write_content(diff)
        return
    for line in printable(diff).splitlines():
        click.secho(line, fg=_COLOURS.get(line[:1]))
