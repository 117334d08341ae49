"""Keyed calls: a key stands for one effect, which is never repeated on a guess."""

import contextlib
import dataclasses
import json
import weakref
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import trio

from supervisor.errors import SupervisorError
from supervisor.runtime._call import Answer, CallRequest
from supervisor.runtime._generation import Generation
from supervisor.runtime._services import Services
from supervisor.sdk import NothingDone
from supervisor.store import keys, lock
from supervisor.store.files import digest_of
from supervisor.store.keys import Operation

_LOOK_AGAIN_SECONDS = 0.05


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
        """Whether a runtime that was killed has processes left, which may be the attempt's."""
        services = self.services
        if operation.state != "started" or operation.runtime == services.store.presence.number:
            return False
        path = services.location.presence
        return await services.in_store(lock.is_present, path, operation.runtime)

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
            write: Callable[..., object] = keys.free if value is None else keys.write
            operation = _done(operation, value, operation.digest)
            await services.in_store(write, services.store, "resolved", operation, actor, reason)
        services.log("resolved", key=key, done=value is not None, actor=actor)
        return {"key": key, "tool": operation.tool, "done": value is not None}


class KeyedCall:
    """`reach` gives the active generation, which has the tool, with no checkpoint after."""

    def __init__(
        self, all_keys: Keys, request: CallRequest, reach: Callable[[], Awaitable[Generation]]
    ) -> None:
        assert request.key
        self._keys = all_keys
        self._services = all_keys.services
        self._request = request
        self._key = request.key
        self._request_digest = _digest_as_sent(request)
        self._reach = reach
        self._uncertain = False  # some attempt under this key may have had its effect
        self._recovering: Operation | None = None  # until a new attempt begins

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Makes each failure say what it leaves known. It encloses the call's deadline."""
        try:
            yield
        except SupervisorError as error:
            if self._recovering and error.code != "SHUTTING_DOWN":
                raise self._unknown(self._recovering, error.message) from None
            if self._uncertain:
                error.details |= {"key": self._key, "outcome": "unknown"}
                error.message += (
                    f"\nWhether it took effect is not known. Repeating it with the key "
                    f"{self._key!r} is safe; with another key it may act twice."
                )
            raise

    async def run(self) -> Answer:
        turn = self._keys.turn(self._key)
        if turn.locked():  # a CONFLICT need not wait for the attempt to end
            await self._earlier()
        async with turn:
            operation = await self._earlier()
            if operation is None:
                return await self._first_attempt()
            if not operation.is_done:
                return await self._recover(operation)
        if operation.value is None:
            raise SupervisorError(
                "NOT_FOUND",
                f"The call with the key {self._key!r} was done on {operation.at[:10]}, so it did "
                "not run again, but `gc` has dropped its value.",
                outcome="done",
            )
        return Answer(operation.value, operation.digest, replayed=True)

    async def _earlier(self) -> Operation | None:
        self._uncertain = False
        operation = await self._keys.find(self._key)
        if operation is None:
            return None
        if operation.tool != self._request.tool or not await self._has_our_arguments(operation):
            raise SupervisorError(
                "CONFLICT",
                f"The key {self._key!r} was used for {operation.tool}"
                f"{' with other arguments' * (operation.tool == self._request.tool)}, so nothing "
                "ran. Give each operation a key of its own.",
            )
        self._uncertain = not operation.is_done
        return operation

    async def _has_our_arguments(self, operation: Operation) -> bool:
        if operation.request_digest == self._request_digest:
            return True  # whatever has become of the tool since
        with (await self._reach()).reserved() as generation:
            ours = await generation.call(self._request, "read")
            if digest_of(ours) == operation.arguments_digest or operation.arguments is None:
                return digest_of(ours) == operation.arguments_digest
            # This version may spell out a default that the earlier one did not have.
            try:
                return ours == await generation.call(self._as_recorded(operation), "read")
            except SupervisorError as error:
                if error.code != "INVALID_ARGUMENT":
                    raise
                return False

    def _as_recorded(self, operation: Operation) -> CallRequest:
        """With the first attempt's defaults, which a later version may have changed."""
        assert operation.arguments
        return dataclasses.replace(self._request, arguments=operation.arguments, texts=[])

    async def _first_attempt(self) -> Answer:
        request = self._request
        with (await self._reach()).reserved() as generation:
            arguments = await generation.call(request, "read")
            intent = Operation(
                key=self._key,
                tool=request.tool,
                digest=generation.digest,
                state="started",
                at="",
                cause=None,
                runtime=self._services.store.presence.number,
                may_run_again=generation.tools[request.tool].idempotent,
                request_digest=self._request_digest,
                arguments_digest=digest_of(arguments),
                arguments=arguments,
            )
            return await self._attempt(generation, request, intent, earlier=None)

    async def _recover(self, operation: Operation) -> Answer:
        """Whatever this raises before a new attempt begins becomes `OUTCOME_UNKNOWN`."""
        self._recovering = operation
        request = self._as_recorded(operation)
        while operation.may_run_again and await self._keys.may_still_act(operation):
            await trio.sleep(_LOOK_AGAIN_SECONDS)
        with (await self._reach()).reserved() as generation:
            info = generation.tools[request.tool]
            may_run_again = operation.may_run_again and info.idempotent
            if info.reconciles:
                try:
                    value = await generation.call(request, "reconcile")
                except SupervisorError as error:
                    if not (may_run_again and error.details.get("no_receipt")):
                        raise
                else:
                    done = _done(operation, value, generation.digest)
                    await self._write("call_reconciled", done)
                    self._recovering, self._uncertain = None, False
                    return Answer(value, generation.digest, replayed=True)
            if not may_run_again:
                raise SupervisorError("OUTCOME_UNKNOWN", "")
            await generation.call(request, "read")
            ours = self._services.store.presence.number
            intent = dataclasses.replace(
                operation, digest=generation.digest, state="started", cause=None, runtime=ours
            )
            return await self._attempt(generation, request, intent, earlier=operation)

    async def _attempt(
        self,
        generation: Generation,
        request: CallRequest,
        intent: Operation,
        earlier: Operation | None,
    ) -> Answer:
        await trio.lowlevel.checkpoint_if_cancelled()
        await self._write("call_started", intent)
        unclean = len(self._services.unclean)
        began = False
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            generation.raise_unless_serving(request.tool)
            began, self._uncertain, self._recovering = True, True, None
            value = await generation.call(request)
        except BaseException as error:
            # A process that could not be killed may yet act, and then only a receipt will do.
            clean = len(self._services.unclean) == unclean
            did_nothing = not began or (clean and isinstance(error, NothingDone))
            await self._record_failure(intent, earlier, error, did_nothing=did_nothing, clean=clean)
            raise
        try:
            await self._write("call_done", _done(intent, value, generation.digest))
        except SupervisorError as error:
            error.message = f"{request.tool} answered, but that is not recorded. {error.message}"
            raise
        self._uncertain = False
        return Answer(value, generation.digest)

    async def _record_failure(
        self,
        intent: Operation,
        earlier: Operation | None,
        error: BaseException,
        *,
        did_nothing: bool,
        clean: bool,
    ) -> None:
        # The code alone: a tool's message may quote what the history must not keep.
        cause = "it was stopped before it answered"
        if isinstance(error, SupervisorError):
            cause = f"it ended with {error.code}"
        if did_nothing and earlier:  # which says nothing of the attempt before
            self._recovering, cause = earlier, earlier.why_unknown
        try:
            if did_nothing and not earlier:
                await self._write("call_not_done", intent, write=keys.free)
                self._uncertain = False
                if isinstance(error, SupervisorError):
                    error.details |= {"key": self._key, "outcome": "not_done"}
            else:
                again = intent.may_run_again and clean
                left = dataclasses.replace(
                    intent, state="unknown", cause=cause, may_run_again=again
                )
                await self._write("call_unknown", left, cause)
        except SupervisorError as failure:  # the intent stands, and reads as unknown
            self._uncertain = True
            self._services.log("record_failed", key=self._key, reason=failure.message)

    async def _write(
        self,
        kind: str,
        operation: Operation,
        reason: str | None = None,
        write: Callable[..., object] = keys.write,
    ) -> None:
        services = self._services
        with trio.CancelScope(shield=True):
            await services.in_store(
                write, services.store, kind, operation, self._request.actor, reason
            )

    def _unknown(self, operation: Operation, further: str) -> SupervisorError:
        return SupervisorError(
            "OUTCOME_UNKNOWN",
            f"It is not known whether {operation.tool} took effect under the key {self._key!r}: "
            f"{operation.why_unknown}. Find out, then record it with `supervisor resolve`."
            f"\n{further}".rstrip(),
            key=self._key,
            outcome="unknown",
        )


def _done(operation: Operation, value: bytes | None, digest: str) -> Operation:
    return dataclasses.replace(operation, state="done", cause=None, value=value, digest=digest)


def _digest_as_sent(request: CallRequest) -> str:
    texts = sorted(request.texts, key=lambda pair: pair[0])
    return digest_of(json.dumps([json.loads(request.arguments), texts], sort_keys=True).encode())


def _still_running(key: str) -> SupervisorError:
    message = f"A call with the key {key!r} may still be at work, so wait for its end to decide."
    return SupervisorError("BUSY", message)
