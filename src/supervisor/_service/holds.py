"""The operations on holds. Their rules are in `_store.holds`.

A hold is taken in two steps, since one whose token never arrives would lock everybody out. First it
is *offered*, and binds at once. The caller *confirms* it once the token is safe. If the caller is
cancelled or leaves before that, the offer is withdrawn.
"""

import math
from collections.abc import Callable
from typing import Any

import trio

from supervisor._api import Done
from supervisor._api import holds as api
from supervisor._common import codes
from supervisor._service.handlers import Caller, RequestContext, RunsAs, implements
from supervisor._service.lifecycle import Lifecycle
from supervisor._service.storage import AsyncStore
from supervisor._store import holds
from supervisor.errors import SupervisorError


class HoldOperations:
    def __init__(self, store: AsyncStore, lifecycle: Lifecycle) -> None:
        self._store = store
        self._lifecycle = lifecycle

    @implements(api.HoldRequest)
    async def hold(self, request: api.HoldRequest, context: RequestContext) -> api.GrantedHold:
        caller, token = context.caller, holds.new_token()
        terms = (request.packages, request.holder, request.ttl, caller.actor, request.reason)
        with trio.CancelScope(shield=True):  # or the withdrawal could overtake the offer
            try:
                caller.unconfirmed_tokens.add(token)
                hold = await self._lifecycle.run_change(self._change, holds.offer, token, *terms)
            except SupervisorError as error:
                if error.details.get("outcome") != "unknown":
                    caller.unconfirmed_tokens.discard(token)
                raise
        if trio.current_effective_deadline() == -math.inf:  # the caller was cancelled meanwhile
            with trio.CancelScope(shield=True):
                await self._withdraw(caller, token)
            await trio.lowlevel.checkpoint()
        return api.GrantedHold(hold.holder, hold.packages, hold.expires_at, hold.state, token)

    @implements(api.ConfirmHoldRequest)
    async def confirm(self, request: api.ConfirmHoldRequest, context: RequestContext) -> Done:
        """It is part of a `hold` that was accepted, so it is taken during the drain too."""
        if self._lifecycle.disposing:
            raise SupervisorError(codes.SHUTTING_DOWN, "The runtime is shutting down.")
        if request.token not in context.caller.unconfirmed_tokens:
            message = "The connection broke before the hold was confirmed, so there is no hold."
            raise SupervisorError(codes.UNAVAILABLE, f"{message} Try again.")
        store = self._store
        confirmation = (store.run, holds.confirm, store.blocking, request.token)
        with trio.CancelScope(shield=True):  # it takes effect, so the caller must get its token
            await self._lifecycle.changes.start(*confirmation).result()
        context.caller.unconfirmed_tokens.discard(request.token)
        return Done()

    @implements(api.RenewRequest, RunsAs.REMEDY)
    async def renew(self, request: api.RenewRequest, context: RequestContext) -> api.HoldInfo:
        return await self._change(holds.renew, request.token, request.ttl, context.caller.actor)

    @implements(api.ReleaseRequest, RunsAs.REMEDY)
    async def release(self, request: api.ReleaseRequest, context: RequestContext) -> api.HoldInfo:
        end = holds.break_hold if request.force else holds.release
        return await self._change(end, request.target, context.caller.actor, request.reason)

    async def _change(self, change: Callable[..., holds.Hold], *arguments: Any) -> api.HoldInfo:
        hold = await self._store.run(change, self._store.blocking, *arguments)
        self._store.log("hold", change=change.__name__, holder=hold.holder, packages=hold.packages)
        return api.HoldInfo.from_json(hold.as_json())

    async def withdraw_offers(self, caller: Caller) -> None:
        for token in list(caller.unconfirmed_tokens):
            await self._withdraw(caller, token)

    async def _withdraw(self, caller: Caller, token: str) -> None:
        """If this fails, or comes too late, the next runtime does it as it starts."""
        caller.unconfirmed_tokens.discard(token)
        if not self._lifecycle.disposing:
            withdrawal = (self._store.run, holds.withdraw_offers, self._store.blocking, token)
            try:
                await self._lifecycle.changes.start(*withdrawal).result()
            except SupervisorError as error:
                self._store.log("release_failed", reason=error.message)
