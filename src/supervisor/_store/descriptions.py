"""Writes and reads a description: a folder that says which version and contract each package has.

    supervisor.lock   JSON, with the digests
    hashes/           each version, contract and control, named by its digest

It is made to be committed, so the same state gives the same bytes, and it holds no time, path or
setting. It may come from anywhere, so reading checks everything and follows no name but a digest.
"""

import codecs
import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Container, Iterator
from typing import Annotated, Any

import msgspec

from supervisor._common import codes, limits
from supervisor._common.checks import invalid
from supervisor._common.location import Location
from supervisor._common.manifest import manifest_of
from supervisor._common.names import check_label, check_name
from supervisor._common.source import normalise, read_file
from supervisor._common.version_source import contents_of
from supervisor._store import contracts, files, starters
from supervisor._store.contracts import Contract, Control
from supervisor._store.history import History
from supervisor._store.store import reading
from supervisor.errors import SupervisorError

LOCK_FILE = "supervisor.lock"
FORMAT = 1
_LOCK_BYTES = 4 * 1024 * 1024
_EXPORT_AGAIN = "Restore it from version control, or run `supervisor export` again."
_GIT_ATTRIBUTES = (
    b"# These files are named by their digests, so git must not convert them.\n* -text\n"
)

_Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class _Control(msgspec.Struct, forbid_unknown_fields=True):
    test: str
    digest: _Digest


class _Contract(msgspec.Struct, forbid_unknown_fields=True):
    digest: _Digest
    controls: Annotated[list[_Control], msgspec.Meta(max_length=limits.CONTROLS)]
    needs_acceptance: bool
    timeout: Annotated[float, msgspec.Meta(gt=0, le=limits.CONTRACT_SECONDS)]


class Described(msgspec.Struct, forbid_unknown_fields=True):
    """What the lock file says of one package."""

    digest: _Digest
    contract: _Contract | None

    @property
    def contract_files(self) -> list[str]:
        terms = self.contract
        return [terms.digest, *(control.digest for control in terms.controls)] if terms else []


@dataclasses.dataclass(frozen=True)
class Entry:
    """One package of the description in a folder."""

    folder: str
    package: str
    described: Described

    @property
    def digest(self) -> str:
        return self.described.digest

    @property
    def contract(self) -> Contract | None:
        if (terms := self.described.contract) is None:
            return None
        controls = sorted({Control(each.test, each.digest) for each in terms.controls})
        return Contract(terms.digest, tuple(controls), terms.needs_acceptance, terms.timeout)

    def read_files(self) -> tuple[bytes, list[bytes]]:
        """Its version, and then its contract and controls, each checked against its digest."""
        with _naming(self.folder, self.package):
            digests = (self.digest, *self.described.contract_files)
            version, *others = (_file(self.folder, digest) for digest in digests)
            for each in (version, *others[1:]):
                manifest_of(contents := contents_of(each))
                if contents.encode() != each:
                    raise invalid(f"{files.digest_of(each)} is not a version as `stage` stores one")
            if others and normalise(others[0]) != others[0]:
                raise invalid("its contract is not as `contract set` stores one")
            return version, others


def describe(history: History, shipped: Container[str]) -> dict[str, Described]:
    """The packages that an operator has set up. A starter otherwise comes with the release."""
    found = {}
    for name in history.packages():
        state, contract = history.state_of(name), contracts.current(history, name)
        is_shipped = name in shipped and not (state.chosen_by_operator or contract)
        if state.digest and not is_shipped:
            found[name] = Described(state.digest, _terms_of(contract) if contract else None)
    return found


def _terms_of(contract: Contract) -> _Contract:
    controls = [_Control(control.test, control.digest) for control in contract.controls]
    return _Contract(contract.digest, controls, contract.needs_acceptance, contract.timeout)


def export(location: Location, folder: str) -> tuple[dict[str, Described], list[str]]:
    """Returns the entries, and the names that only an earlier description in the folder had.

    That one stays whole until its lock file is replaced.
    """
    hashes = os.path.join(folder, "hashes")
    if os.path.realpath(hashes) == location.hashes:
        raise invalid("A description cannot be written into the state folder. Name another.")
    earlier: dict[str, Described] = {}
    with contextlib.suppress(SupervisorError):
        earlier = _read_lock(folder)
    try:
        os.makedirs(hashes, exist_ok=True)
        packages = _copy_files(location, hashes)
        if earlier and not packages:  # as in a new worktree, where `apply` was meant
            raise SupervisorError(
                codes.CONFLICT,
                f"This workspace has no package to export, and {folder} describes {len(earlier)}. "
                "Nothing was changed. To take those over, run `apply`; to drop them, delete it.",
            )
        lock = json.dumps({"format": FORMAT, "packages": msgspec.to_builtins(packages)}, indent=2)
        _write(os.path.join(folder, LOCK_FILE), f"{lock}\n".encode())
        for digest in _digests(earlier) - _digests(packages):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(files.path_of(hashes, digest))
    except OSError as error:
        message = f"Cannot write the description to {folder}: {error.strerror}."
        raise SupervisorError(codes.STATE_WRITE_FAILED, message) from None
    return packages, sorted(earlier.keys() - packages)


def _copy_files(location: Location, hashes: str) -> dict[str, Described]:
    """It copies outside the snapshot, since the runtime cannot write while one is open."""

    def described() -> dict[str, Described]:
        with reading(location) as database:
            return describe(History(database), starters.shipped())

    while True:
        packages = described()
        try:
            for entry in packages.values():
                _share(files.read(location.hashes, entry.digest), hashes)
                for digest in entry.contract_files:
                    _share(contracts.read_file(location, digest), hashes)
            return packages
        except SupervisorError:
            if described() == packages:  # or else `gc` may have taken what is no longer active
                raise


def _digests(packages: dict[str, Described]) -> set[str]:
    return {digest for each in packages.values() for digest in (each.digest, *each.contract_files)}


def _share(data: bytes, hashes: str) -> None:
    _write(os.path.join(hashes, f"{files.digest_of(data)}.{files.kind_of(data)}"), data)
    # `_file` can undo what git does to line ends only if there was no CR among them to begin with.
    if b"\r" in data and not os.path.lexists(path := os.path.join(hashes, ".gitattributes")):
        _write(path, _GIT_ATTRIBUTES)


def _write(path: str, data: bytes) -> None:
    with files.replacing(path) as temporary, open(temporary, "wb") as file:
        file.write(data)
        os.fchmod(file.fileno(), 0o644)


def read(folder: str) -> dict[str, Entry]:
    """Raises `INVALID_ARGUMENT` for anything that `export` would not have written."""
    entries = {name: Entry(folder, name, each) for name, each in _read_lock(folder).items()}
    for entry in entries.values():
        entry.read_files()
    return entries


def _read_lock(folder: str) -> dict[str, Described]:
    path = os.path.join(folder, LOCK_FILE)
    data = read_file(path, _LOCK_BYTES, "a folder that `supervisor export` has written")
    if len(data) > _LOCK_BYTES:
        raise invalid(f"{path} is over the limit of {_LOCK_BYTES} bytes. {_EXPORT_AGAIN}")
    try:
        lock = json.loads(data, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise invalid(f"{path} is damaged: {_why_unreadable(error)}. {_EXPORT_AGAIN}") from None
    match lock:
        case {"format": int(found)} if found > FORMAT:
            raise invalid(f"{path} has format {found}, from a newer release. Upgrade supervisor.")
        case {"format": 1, "packages": dict(entries)} if len(lock) == 2:
            return {name: _entry(path, name, entries[name]) for name in sorted(entries)}
    wanted = f'`"format": {FORMAT}` and the object `packages`'
    raise invalid(f"{path} must have only {wanted}. {_EXPORT_AGAIN}")


def _why_unreadable(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8 text"
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    is_conflict = error.doc.startswith("<<<<<<<", error.pos)
    what = "has the marks of a merge conflict" if is_conflict else f"is not JSON ({error.msg})"
    names = re.findall(r'^ {4}"(\w{1,80})": {', error.doc[: error.pos], re.MULTILINE)
    near = f", near the entry {names[-1]!r}," if names else ""
    return f"line {error.lineno}{near} {what}"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = {}
    for name, value in pairs:
        if name in members:
            raise ValueError(f"{name!r:.80} is in it twice")
        members[name] = value
    return members


def _entry(path: str, name: str, members: object) -> Described:
    with _naming(path, name):
        check_name("package", name)
        entry = msgspec.convert(members, Described)
        for control in entry.contract.controls if entry.contract else ():
            check_label("test's name", control.test)
        return entry


@contextlib.contextmanager
def _naming(where: str, package: str) -> Iterator[None]:
    try:
        yield
    except (msgspec.ValidationError, SupervisorError) as error:
        why = (error.message if isinstance(error, SupervisorError) else str(error)).rstrip(".")
        message = f"The entry {package!r:.80} of {where} is damaged: {why}. {_EXPORT_AGAIN}"
        raise SupervisorError(codes.INVALID_ARGUMENT, message, package=package[:80]) from None


def _file(folder: str, digest: str) -> bytes:
    path = files.path_of(os.path.join(folder, "hashes"), digest)
    if not os.path.isfile(path):
        raise invalid(f"hashes/ has no file for {digest}; perhaps it was not committed")
    data = read_file(path, limits.BUNDLE_BYTES, "a folder that you may read")
    # A checkout may have changed the line ends. The digest shows whether undoing that is right.
    for form in (data, data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")):
        if files.digest_of(form) == digest:
            return form
    name = os.path.basename(path)
    raise invalid(f"hashes/{name} does not match its digest; an editor or a formatter changed it")
