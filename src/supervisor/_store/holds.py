"""Holds: claims on packages for the length of a rollout.

While a hold is in force, every change to its packages must come with its token. A hold expires by
itself, so that a holder who has died does not lock the others out for ever.

A holder may only have been slow, though, and go on after its hold has expired and others have made
changes. So the token is also a fencing token: a change that comes with the token of a hold that has
ended is refused with `FENCED`, even if nobody holds the package now. That is why the rows of old
holds are kept. They have only a digest of the token, so reading the database does not reveal it.

A holder has one hold at a time, and takes all its packages at once. Two holders therefore never
wait for each other.

Each function here reads and then writes. That is safe because the store has one writer, which does
one thing at a time.
"""

import dataclasses
import json
import os
from collections.abc import Sequence
from typing import Any, Literal, get_args

from supervisor._common import checks, codes
from supervisor._common.documents import to_the_second
from supervisor._common.names import check_label, check_name
from supervisor._store import clock, files
from supervisor._store.clock import timestamp
from supervisor._store.database import Database, Statement
from supervisor._store.history import AUTOMATIC
from supervisor._store.store import Store
from supervisor.errors import SupervisorError

LONGEST_TTL_SECONDS = 30 * 24 * 60 * 60
_LOST_LISTED_SECONDS = 24 * 60 * 60
_NOT_RELEASED = "state IN ('offered', 'held', 'taken_over', 'broken')"

# "offered" is in force, like "held", but its token is not yet known to have reached the holder.
# "expired" is never stored. Those two states are read as "expired" once their time is up.
State = Literal["offered", "held", "expired", "taken_over", "broken", "released", "replaced"]
_HOW_IT_ENDED = {
    "expired": "expired",
    "taken_over": "expired and was taken over",
    "broken": "was broken with `release --force`",
    "released": "was released",
    "replaced": "was lost, and its holder has taken another",
}


@dataclasses.dataclass(frozen=True)
class Hold:
    token_digest: str  # the token itself is stored nowhere
    holder: str
    packages: list[str]
    ttl: float
    expires_at: str
    state: State

    @property
    def is_in_force(self) -> bool:
        return self.state in ("offered", "held")

    def as_json(self) -> dict[str, Any]:
        facts = {"holder": self.holder, "packages": self.packages, "expires_at": self.expires_at}
        return facts | {"state": "held" if self.is_in_force else self.state}

    def row(self) -> Statement:
        values = dataclasses.astuple(self)
        return "REPLACE INTO holds VALUES (?,?,?,?,?,?)", (
            *values[:2],
            json.dumps(self.packages),
            *values[3:],
        )

    def __str__(self) -> str:
        return f"{self.holder}'s hold on {', '.join(self.packages)}"


def new_token() -> str:
    return os.urandom(16).hex()


def _digest_of(token: str) -> str:
    return files.digest_of(token.encode(errors="replace"))


def _from_row(database: Database, row: tuple[Any, ...], now: str) -> Hold:
    """Raises `ValueError` or `TypeError` if the row is damaged."""
    token_digest, holder, encoded, ttl, expires_at, state = row
    packages = json.loads(encoded)
    if not (
        isinstance(packages, list)
        and packages
        and all(isinstance(text, str) for text in (holder, expires_at, *packages))
        and isinstance(ttl, float)
        and state in get_args(State)
    ):
        raise ValueError(row)
    expires_at = clock.corrected(database, expires_at)
    if state in ("offered", "held") and expires_at <= now:
        state = "expired"
    return Hold(token_digest, holder, packages, ttl, expires_at, state)


def _select(database: Database, condition: str, *parameters: object) -> list[Hold]:
    rows = database.query(f"SELECT * FROM holds WHERE {condition} ORDER BY expires_at", *parameters)
    now = timestamp()
    try:
        return [_from_row(database, row, now) for row in rows]
    except (TypeError, ValueError):
        raise database.damaged("the record of a hold is garbled") from None


def check_records(database: Database) -> None:
    """Raise `STATE_CORRUPT` if the row of any hold is damaged."""
    _select(database, "1")


def shown(database: Database) -> list[Hold]:
    """The holds that `status` lists: those in force, and those lost lately and not released."""
    since = timestamp(seconds_ago=_LOST_LISTED_SECONDS)
    return [hold for hold in _select(database, _NOT_RELEASED) if hold.expires_at > since]


def _in_force_on(database: Database, package: str) -> Hold | None:
    return next((h for h in shown(database) if h.is_in_force and package in h.packages), None)


def _by_token(database: Database, token: str) -> Hold | None:
    return next(iter(_select(database, "token_digest = ?", _digest_of(token))), None)


def _require_in_force(database: Database, token: str) -> Hold:
    hold = _by_token(database, token)
    if hold and hold.is_in_force:
        return hold
    what = f"{hold} {_HOW_IT_ENDED.get(hold.state)}" if hold else "No hold has that token"
    raise SupervisorError(
        codes.FENCED,
        f"{what}, so nothing was changed. Others may have acted since: see `supervisor history`, "
        "then take a new hold.",
    )


def _held_error(package: str, hold: Hold) -> SupervisorError:
    return SupervisorError(
        codes.HELD,
        f"{package} is held by {hold.holder} until {to_the_second(hold.expires_at)}, so nothing "
        "was changed. Give that hold's --token, or wait. In an emergency: "
        f"supervisor release --force {package}",
        holder=hold.holder,
        expires_at=hold.expires_at,
    )


def check_fence(database: Database, package: str, token: str | None) -> None:
    """Raises `HELD` or `FENCED`, unless a change that comes with this token may be made now."""
    if token is None:
        if hold := _in_force_on(database, package):
            raise _held_error(package, hold)
    elif package not in (hold := _require_in_force(database, token)).packages:
        message = f"The token is for {hold}, which leaves out {package}. Nothing was changed."
        raise SupervisorError(codes.FENCED, message)


def _checked_ttl(ttl: float) -> float:
    if not 0 < checks.seconds("ttl", ttl) <= LONGEST_TTL_SECONDS:
        raise checks.invalid(f"A hold lasts more than 0 s and at most 30 days, not {ttl:g} s.")
    return ttl


def _record(
    store: Store,
    kind: str,
    hold: Hold,
    actor: str,
    reason: str | None,
    others: Sequence[Hold] = (),
) -> Hold:
    first, *rest = hold.packages
    details: dict[str, Any] = {"holder": hold.holder, "expires_at": hold.expires_at}
    if taken_from := [other.holder for other in others if other.state == "taken_over"]:
        details["taken_from"] = taken_from
    rows = [each.row() for each in (hold, *others)]
    rows += [clock.anchor(each.expires_at) for each in (hold, *others)]
    store.record(
        kind, first, None, actor=actor, reason=reason, details=details, also=rows, also_for=rest
    )
    return hold


def offer(
    store: Store,
    token: str,
    packages: Sequence[str],
    holder: str,
    ttl: float,
    actor: str,
    reason: str | None,
) -> Hold:
    """Claim all of the packages, or none. `confirm` it once the holder has the token."""
    names = sorted({check_name("package", name) for name in packages})
    if not names:
        raise checks.invalid("Name at least one package to hold.")
    check_label("holder's name", holder)
    ttl = _checked_ttl(ttl)
    lost = []
    # Include holds that expired long ago. Unless they are marked as taken over, setting the clock
    # back would revive them, and give a package two holders.
    others = _select(store.database, _NOT_RELEASED)
    for other in sorted(others, key=lambda hold: hold.holder != holder):
        shared = sorted(set(names) & set(other.packages))
        if other.is_in_force and other.holder == holder:
            raise SupervisorError(
                codes.CONFLICT,
                f"{other} lasts until {to_the_second(other.expires_at)}, and a holder has one at "
                "a time. Release it, then hold all that you need at once.",
                hold=other.as_json(),
            )
        if other.is_in_force and shared:
            raise _held_error(shared[0], other)
        if other.holder == holder:
            lost.append(dataclasses.replace(other, state="replaced"))
        elif shared and other.state == "expired":
            lost.append(dataclasses.replace(other, state="taken_over"))
    hold = Hold(_digest_of(token), holder, names, ttl, timestamp(seconds_ago=-ttl), "offered")
    return _record(store, "held", hold, actor, reason, lost)


def confirm(store: Store, token: str) -> None:
    """Record that the token has reached its holder, even if the hold has expired by now."""
    sql = "UPDATE holds SET state = 'held' WHERE token_digest = ? AND state = 'offered'"
    store.commit([(sql, [_digest_of(token)])])


def withdraw_offers(store: Store, token: str | None = None) -> None:
    """Release what was never confirmed: this token's hold, or else every one."""
    for hold in _select(store.database, "state = 'offered'"):
        if token is None or hold.token_digest == _digest_of(token):
            released = dataclasses.replace(hold, state="released")
            _record(store, "released", released, AUTOMATIC, "its token was not delivered")


def renew(store: Store, token: str, ttl: float | None, actor: str) -> Hold:
    """Make the hold last `ttl` seconds from now, or else as long as the last time."""
    hold = _require_in_force(store.database, token)
    ttl = hold.ttl if ttl is None else _checked_ttl(ttl)
    until = timestamp(seconds_ago=-ttl)
    renewed = dataclasses.replace(hold, ttl=ttl, expires_at=until, state="held")
    return _record(store, "renewed", renewed, actor, None)


def release(store: Store, token: str, actor: str, reason: str | None) -> Hold:
    """End a hold, and return it as it was. If it was already lost, it is only no longer listed."""
    hold = _by_token(store.database, token)
    if hold is None:
        raise SupervisorError(
            codes.NOT_FOUND,
            "No hold has that token, so nothing was released. To break one by its package's name: "
            "supervisor release --force NAME",
        )
    released = dataclasses.replace(hold, state="released")
    if hold.is_in_force:
        _record(store, "released", released, actor, reason)
    elif hold != released:
        store.commit([released.row()])  # no event, which would suggest the package is free now
    return hold


def break_hold(store: Store, package: str, actor: str, reason: str | None) -> Hold:
    """End the hold on this package, and so on all of its others. Returns it as it was."""
    hold = _in_force_on(store.database, check_name("package", package))
    if hold is None:
        message = f"Nobody holds {package}, so nothing was released. See `supervisor status`."
        raise SupervisorError(codes.NOT_FOUND, message)
    broken = dataclasses.replace(hold, state="broken", expires_at=timestamp())
    _record(store, "hold_broken", broken, actor, reason)
    return hold
