"""Each package's settings. They are apart from the history, which is shown and kept for ever."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from supervisor._common.masking import MASKED, Mask
from supervisor._store.database import Database, Statement


@dataclasses.dataclass(frozen=True)
class Settings:
    """`encoded` has each value as JSON. A key that has become secret stays so until it is unset."""

    encoded: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)
    secret_keys: frozenset[str] = frozenset()

    def values(self) -> dict[str, Any]:
        return {key: json.loads(value) for key, value in sorted(self.encoded.items())}

    def shown(self) -> dict[str, Any]:
        return self.values() | dict.fromkeys(self.secret_keys, MASKED)

    def mask(self) -> Mask:
        return self._mask

    @functools.cached_property
    def _mask(self) -> Mask:
        values = (json.loads(self.encoded[key]) for key in self.secret_keys)
        return Mask(text for value in values for text in _texts_to_mask(value))

    def with_secret_keys(self, keys: Iterable[str]) -> Self:
        return type(self)(self.encoded, self.secret_keys | (self.encoded.keys() & set(keys)))

    def statements(self, package: str) -> list[Statement]:
        """What stores these in place of the package's present ones."""
        rows = [(package, k, value, k in self.secret_keys) for k, value in self.encoded.items()]
        inserts: list[Statement] = [("INSERT INTO settings VALUES (?, ?, ?, ?)", r) for r in rows]
        return [("DELETE FROM settings WHERE package = ?", [package]), *inserts]


def _texts_to_mask(secret: object) -> Iterator[str]:
    """The secret itself, and each string in it if it is a list or an object, even as JSON text."""
    if not isinstance(secret, list | dict | None):
        yield str(secret)
    if isinstance(secret, str):
        with contextlib.suppress(ValueError, RecursionError):
            secret = json.loads(secret)
    parts = [secret]
    for part in parts:  # it grows meanwhile
        if isinstance(part, list | dict):
            parts += part.values() if isinstance(part, dict) else part
        elif isinstance(part, str):
            yield part


def read(database: Database, package: str) -> Settings:
    rows = database.query("SELECT key, value, is_secret FROM settings WHERE package = ?", package)
    settings = Settings(
        {key: value for key, value, _ in rows},
        frozenset(key for key, _, is_secret in rows if is_secret),
    )
    try:
        settings.values()
    except (TypeError, ValueError):
        raise database.damaged(f"a setting of {package} is garbled") from None
    return settings
