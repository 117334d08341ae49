"""Who may write a key's record: an attempt that is under way, or a person who resolves it."""

import weakref

import trio

from supervisor._common import codes
from supervisor._service.storage import AsyncStore
from supervisor._store import Operation, keys
from supervisor.errors import SupervisorError


class KeyLocks:
    """Only the holder of a key's lock may write its record.

    An attempt keeps the lock until its tool has ended and its commands are gone. Whatever the tool
    answers after it was stopped is dropped, so no late answer can reach a key that has moved on.

    A `def` tool may run on after its caller has been answered. Another task then takes the lock
    over, which is why it is a semaphore: a `trio.Lock` stays with the task that took it.
    """

    def __init__(self, store: AsyncStore) -> None:
        self._store = store
        self._locks: weakref.WeakValueDictionary[str, trio.Semaphore] = (
            weakref.WeakValueDictionary()
        )

    def lock(self, key: str) -> trio.Semaphore:
        return self._locks.setdefault(key, trio.Semaphore(1))

    async def find(self, key: str) -> Operation | None:
        return await self._store.run(keys.find, self._store.blocking.database, key)

    async def may_still_act(self, operation: Operation) -> bool:
        """Whether the attempt's runtime was killed and has processes left. Hold the lock."""
        return await self._store.run(operation.is_running, self._store.location)

    async def resolve(self, key: str, value: bytes | None, actor: str, reason: str | None) -> str:
        """Record a person's decision: done with this JSON value, or not done. Returns the tool."""
        store, lock = self._store, self.lock(key)
        if not lock.value:
            raise _still_running(key)
        async with lock:
            operation = await self.find(key)
            if operation is None:
                message = (
                    f"No call has the key {key!r}. `supervisor operations` lists the open ones."
                )
                raise SupervisorError(codes.NOT_FOUND, message)
            if operation.is_done:
                message = f"The key {key!r} is already known to be done. Nothing was changed."
                raise SupervisorError(codes.CONFLICT, message)
            if await self.may_still_act(operation):
                raise _still_running(key)
            decided = operation.not_done() if value is None else operation.done(value)
            await store.run(keys.write, store.blocking, "resolved", decided, actor, reason)
        store.log("resolved", key=key, done=value is not None, actor=actor)
        return operation.tool


def _still_running(key: str) -> SupervisorError:
    message = f"A call with the key {key!r} may still be at work, so wait for its end to decide."
    return SupervisorError(codes.BUSY, message)
