"""The keys of a runtime: whose turn it is to write one, and a person's decision about one."""

import weakref
from typing import Any

import trio

from supervisor._service.services import Services
from supervisor._store import Operation, keys
from supervisor.errors import SupervisorError


class Keys:
    """Whoever has a key's turn alone may write its record.

    An attempt keeps the turn until its handler has ended and its commands are gone. What it
    answers after it was stopped is dropped, so no answer can reach a key that has moved on.
    """

    def __init__(self, services: Services) -> None:
        self.services = services
        self._turns: weakref.WeakValueDictionary[str, trio.Lock] = weakref.WeakValueDictionary()

    def turn(self, key: str) -> trio.Lock:
        return self._turns.setdefault(key, trio.Lock())

    async def find(self, key: str) -> Operation | None:
        return await self.services.in_store(keys.find, self.services.store.database, key)

    async def may_still_act(self, operation: Operation) -> bool:
        """For whoever has the turn: whether the attempt's runtime, killed, has processes left."""
        return await self.services.in_store(operation.is_running, self.services.location)

    async def resolve(
        self, key: str, value: bytes | None, actor: str, reason: str | None
    ) -> dict[str, Any]:
        """Record a person's decision: done with this JSON value or, with none, not done."""
        services, turn = self.services, self.turn(key)
        if turn.locked():
            raise _still_running(key)
        async with turn:
            operation = await self.find(key)
            if operation is None:
                message = (
                    f"No call has the key {key!r}. `supervisor operations` lists the open ones."
                )
                raise SupervisorError("NOT_FOUND", message)
            if operation.is_done:
                message = f"The key {key!r} is already known to be done. Nothing was changed."
                raise SupervisorError("CONFLICT", message)
            if await self.may_still_act(operation):
                raise _still_running(key)
            decided = operation.not_done() if value is None else operation.done(value)
            await services.in_store(keys.write, services.store, "resolved", decided, actor, reason)
        services.log("resolved", key=key, done=value is not None, actor=actor)
        return {"key": key, "tool": operation.tool, "done": value is not None}


def _still_running(key: str) -> SupervisorError:
    message = f"A call with the key {key!r} may still be at work, so wait for its end to decide."
    return SupervisorError("BUSY", message)
