"""The format of a lock: a requirements file with hashes, which pip can read too.

    # supervisor lock 1
    # made for 3b5d...
    attrs==25.1.0 \\
        --hash=sha256:1c97...

The second line has the fingerprint of what the package declared. A lock is part of a version's
digest, so it holds nothing of the machine that made it: no path, time, index or release of uv. That
is why uv's output is parsed and written anew.
"""

import re
from dataclasses import dataclass

from packaging.requirements import Requirement

from supervisor._common.checks import invalid
from supervisor._service.environments.declared import require_remote

_FIRST_LINE = b"# supervisor lock 1\n"
_HASH = re.compile(r"\s--hash=(\w+:[0-9a-f]+)")
_COMMIT = re.compile(r"git\+.*@[0-9a-f]{40,64}(#.*)?")


@dataclass(frozen=True)
class Pin:
    requirement: Requirement
    hashes: frozenset[str]

    @property
    def is_exact(self) -> bool:
        """Whether it fixes the bytes that are installed. A commit's id is a hash too."""
        return bool(self.hashes or _COMMIT.fullmatch(self.requirement.url or ""))

    @property
    def applies_here(self) -> bool:
        return self.requirement.marker is None or self.requirement.marker.evaluate()


def heading(fingerprint: str) -> bytes:
    return _FIRST_LINE + f"# made for {fingerprint}\n".encode()


def render(pins: list[Pin]) -> str:
    entries = [
        [_spelt(pin.requirement), *(f"--hash={h}" for h in sorted(pin.hashes))] for pin in pins
    ]
    return "".join(" \\\n    ".join(entry) + "\n" for entry in sorted(entries))


def _spelt(requirement: Requirement) -> str:
    """`str` would do, but its spacing differs between releases of `packaging`."""
    which = f" @ {requirement.url}" if requirement.url else requirement.specifier
    return f"{requirement.name}{which}" + (f" ; {requirement.marker}" if requirement.marker else "")


def parse(text: str) -> list[Pin]:
    """Raises `ValueError` for a line that is no requirement, such as an option."""
    lines = [line.strip() for line in text.replace("\\\n", " ").splitlines()]
    return [
        Pin(Requirement(_HASH.sub("", line).strip()), frozenset(_HASH.findall(line)))
        for line in lines
        if line and not line.startswith("#")
    ]


def read(lock: bytes) -> list[Pin]:
    """A lock comes in a bundle, which may come from anywhere, so it is checked like any input."""
    try:
        if not lock.startswith(_FIRST_LINE):
            raise ValueError("it is in a format that this release does not know")
        pins = parse(lock.decode())
        if loose := [pin.requirement.name for pin in pins if not pin.is_exact]:
            raise ValueError(f"it has no hash for {loose[0]}")
    except ValueError as error:
        reason = str(error).partition("\n")[0]
        advice = "Stage the package's source with --upgrade."
        raise invalid(f"Cannot use the version's lock: {reason}. {advice}") from None
    for requirement in (pin.requirement for pin in pins if pin.requirement.url):
        require_remote(requirement.url, f"In the version's lock, {requirement.name}")
    return pins
