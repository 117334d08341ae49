"""Writes and reads a description: a folder that says which version and contract each package has.

    supervisor.lock   JSON, with the digests
    hashes/           each version, contract and control, named by its digest

It is made to be committed, so the same state gives the same bytes, and it holds no time, path or
setting. It may come from anywhere, so reading checks everything and follows no name but a digest.
"""

import codecs
import contextlib
import json
import os
from collections.abc import Iterator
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
    """One package's entry."""

    digest: _Digest
    terms: _Contract | None = msgspec.field(name="contract")

    @property
    def contract(self) -> Contract | None:
        if (terms := self.terms) is None:
            return None
        controls = sorted({Control(each.test, each.digest) for each in terms.controls})
        return Contract(terms.digest, tuple(controls), terms.needs_acceptance, terms.timeout)

    @property
    def contract_files(self) -> list[str]:
        terms = self.terms
        return [terms.digest, *(control.digest for control in terms.controls)] if terms else []


def describe(history: History) -> dict[str, Described]:
    """The packages that an operator has set up. A starter otherwise comes with the release."""
    found = {}
    for name in history.packages():
        state, contract = history.state_of(name), contracts.current(history, name)
        is_shipped = name in starters.shipped() and not (state.chosen_by_operator or contract)
        if state.digest and not is_shipped:
            found[name] = Described(state.digest, _terms_of(contract) if contract else None)
    return found


def _terms_of(contract: Contract) -> _Contract:
    controls = [_Control(control.test, control.digest) for control in contract.controls]
    return _Contract(contract.digest, controls, contract.needs_acceptance, contract.timeout)


def export(location: Location, folder: str) -> dict[str, Described]:
    """An earlier description in the folder stays whole until its lock file is replaced."""
    hashes = os.path.join(folder, "hashes")
    if os.path.realpath(hashes) == location.hashes:
        raise invalid("A description cannot be written into the state folder. Name another.")
    earlier: dict[str, Described] = {}
    with contextlib.suppress(SupervisorError):
        earlier = read_lock(folder)
    try:
        os.makedirs(hashes, exist_ok=True)
        # Within the snapshot, `gc` cannot delete what has just stopped being active.
        with reading(location) as database:
            packages = describe(History(database))
            for entry in packages.values():
                _share(files.read(location.hashes, entry.digest), hashes)
                for digest in entry.contract_files:
                    _share(contracts.read_file(location, digest), hashes)
        lock = json.dumps({"format": FORMAT, "packages": msgspec.to_builtins(packages)}, indent=2)
        _write(os.path.join(folder, LOCK_FILE), f"{lock}\n".encode())
        for digest in _digests(earlier) - _digests(packages):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(files.path_of(hashes, digest))
    except OSError as error:
        message = f"Cannot write the description to {folder}: {error.strerror}."
        raise SupervisorError(codes.STATE_WRITE_FAILED, message) from None
    return packages


def _digests(packages: dict[str, Described]) -> set[str]:
    return {digest for each in packages.values() for digest in (each.digest, *each.contract_files)}


def _share(data: bytes, hashes: str) -> None:
    _write(os.path.join(hashes, f"{files.digest_of(data)}.{files.kind_of(data)}"), data)


def _write(path: str, data: bytes) -> None:
    with files.replacing(path) as temporary, open(temporary, "wb") as file:
        file.write(data)
        os.fchmod(file.fileno(), 0o644)


def read_lock(folder: str) -> dict[str, Described]:
    """Raises `INVALID_ARGUMENT` for anything that `export` would not have written."""
    path = os.path.join(folder, LOCK_FILE)
    data = read_file(path, _LOCK_BYTES, "a folder that `supervisor export` has written")
    limits.check_size(path, len(data), _LOCK_BYTES, _EXPORT_AGAIN)
    try:
        lock = json.loads(data, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        why = "it has the marks of a merge conflict" if b"<<<<<<<" in data else error
        raise invalid(f"{path} is damaged: {why}. {_EXPORT_AGAIN}") from None
    match lock:
        case {"format": int(found)} if found > FORMAT:
            raise invalid(f"{path} has format {found}, from a newer release. Upgrade supervisor.")
        case {"format": 1, "packages": dict(entries)} if len(lock) == 2:
            return {name: _entry(path, name, entries[name]) for name in sorted(entries)}
    raise invalid(f"{path} must have only `format` and `packages`. {_EXPORT_AGAIN}")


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
        for control in entry.terms.controls if entry.terms else ():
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


def read_files(folder: str, package: str, entry: Described) -> tuple[bytes, list[bytes]]:
    """The entry's version, and its contract and controls, each checked against its digest."""
    with _naming(folder, package):
        version, *others = (_file(folder, each) for each in (entry.digest, *entry.contract_files))
        for each in (version, *others[1:]):
            contents = contents_of(each)
            has_lock = contents.lock or not manifest_of(contents).dependencies
            if contents.encode() != each or not has_lock:
                raise invalid(f"{files.digest_of(each)} is not a version as `stage` stores one")
        if others and normalise(others[0]) != others[0]:
            raise invalid("its contract is not as `contract set` stores one")
        return version, others


def _file(folder: str, digest: str) -> bytes:
    path = files.path_of(os.path.join(folder, "hashes"), digest)
    if not os.path.isfile(path):
        raise invalid(f"hashes/ has no file for {digest}")
    data = read_file(path, limits.BUNDLE_BYTES)
    # A checkout may have changed the line ends. The digest shows whether undoing that is right.
    for form in (data, data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")):
        if files.digest_of(form) == digest:
            return form
    raise invalid(f"hashes/{os.path.basename(path)} does not match its digest, so it was changed")
