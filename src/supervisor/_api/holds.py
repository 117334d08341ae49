"""Holds: claims on packages for the length of a rollout."""

from supervisor._api.base import Done, Request, Requester, method
from supervisor._api.records import Record
from supervisor._common.documents import Document

_UNDELIVERED = "its token was not delivered"


class HoldInfo(Record):
    """A hold. Its `state` is "held", or else says how it was lost."""

    holder: str
    packages: list[str]
    expires_at: str
    state: str


class GrantedHold(HoldInfo):
    """A new hold, with the token that every change to its packages now needs."""

    token: str


class HoldRequest(Request[GrantedHold], op="hold"):
    """The hold is released when its client leaves, unless that has sent `ConfirmHoldRequest`."""

    packages: list[str]
    holder: str
    ttl: float
    reason: str | None = None

    waits_when_cancelled = True

    def undo(self, result: Document | None) -> "ReleaseRequest | None":
        return ReleaseRequest(result["token"], reason=_UNDELIVERED) if result else None


class ConfirmHoldRequest(Request[Done], op="confirm_hold"):
    """Says that the token has reached the holder."""

    token: str

    waits_when_cancelled = True

    def undo(self, result: Document | None) -> "ReleaseRequest":
        return ReleaseRequest(self.token, reason=_UNDELIVERED)


class RenewRequest(Request[HoldInfo], op="renew"):
    token: str
    ttl: float | None = None


class ReleaseRequest(Request[HoldInfo], op="release"):
    """`target` is a token or, with `force`, a package. The reply is the hold as it was before."""

    target: str
    force: bool = False
    reason: str | None = None


class ReleasedHold(HoldInfo):
    """A hold that is over. `changed` is false if it had already ended."""

    changed: bool


def released(request: ReleaseRequest, before: HoldInfo) -> ReleasedHold:
    changed = before.state == "held"
    state = ("broken" if request.force else "released") if changed else before.state
    return ReleasedHold(before.holder, before.packages, before.expires_at, state, changed)


class HoldMethods(Requester):
    @method
    async def hold(
        self, packages: list[str], holder: str, ttl: float, *, reason: str | None = None
    ) -> GrantedHold:
        """Claim all of the packages, or none, for `ttl` seconds.

        Until the hold ends, every change to them needs its `token`. Whoever is refused is shown the
        name `holder`. Raises `HELD` if somebody else holds one of them.
        """
        hold = await self._request(HoldRequest(packages, holder, ttl, reason))
        await self._request(ConfirmHoldRequest(hold.token))
        return hold

    @method
    async def renew(self, token: str, ttl: float | None = None) -> HoldInfo:
        """Extend a hold from now: by `ttl` seconds, or else by as long as the last time."""
        return await self._request(RenewRequest(token, ttl))

    @method
    async def release(
        self, token: str, *, force: bool = False, reason: str | None = None
    ) -> ReleasedHold:
        """End a hold. With `force`, give a package's name for `token`, and its hold is broken."""
        request = ReleaseRequest(token, force, reason)
        return released(request, await self._request(request))
