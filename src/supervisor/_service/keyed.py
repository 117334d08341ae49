"""A keyed call: its key stands for one effect, which is never repeated on a guess."""

import contextlib
import dataclasses
import json
from collections.abc import Awaitable, Callable, Iterator

import trio

from supervisor._common.limits import abridged
from supervisor._common.outcomes import NothingDone
from supervisor._service.call import Answer, CallRequest
from supervisor._service.generation import Generation
from supervisor._service.keys import Keys
from supervisor._store import Operation, Outcome, digest_of, keys
from supervisor._worker import NO_RECEIPT
from supervisor.errors import SupervisorError

_LOOK_AGAIN_SECONDS = 0.05
_VALUE_SHOWN = 2000  # characters

_IN_WORDS: dict[Outcome, str] = {
    "not_done": "Nothing was done under the key {!r}.",
    "unknown": "Whether it took effect is not known. Repeating it with the key {!r} is safe; "
    "with another key it may act twice.",
    "done": "The call with the key {!r} did take effect; with another key it would act twice.",
}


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
        self._outcome: Outcome | None = None  # what is known of the key's effect so far
        self._in_doubt: Operation | None = None  # an earlier attempt, until a new one begins

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Makes each failure say what it leaves known. It encloses the call's deadline."""
        try:
            yield
        except SupervisorError as error:
            if self._in_doubt and error.code not in ("SHUTTING_DOWN", "EXEC_CLEANUP"):
                raise _still_unknown(self._in_doubt, error.message) from None
            if self._outcome:
                error.details |= {"key": self._key, "outcome": self._outcome}
                error.message += "\n" + _IN_WORDS[self._outcome].format(self._key)
            raise

    async def run(self) -> Answer:
        turn = self._keys.turn(self._key)
        if turn.locked():
            # A CONFLICT, or a value, need not wait for the turn.
            if (operation := await self._earlier()) and operation.is_done:
                return self._replay(operation)
            self._outcome = "unknown"
            with contextlib.suppress(SupervisorError):
                await self._reach()  # so that the wait has the tool's own timeout
        async with turn:
            operation = await self._earlier()
            if operation is None:
                return await self._first_attempt()
            if operation.is_done:
                return self._replay(operation)
            return await self._recover(operation)

    def _replay(self, operation: Operation) -> Answer:
        self._outcome = "done"
        if operation.value is None:
            message = f"`gc` has dropped the value, which was recorded on {operation.at[:10]}."
            raise SupervisorError("NOT_FOUND", f"{operation.tool} did not run again. {message}")
        return Answer(operation.value, operation.digest, replayed=True)

    # Is it a repeat?

    async def _earlier(self) -> Operation | None:
        operation = await self._keys.find(self._key)
        self._outcome = None
        if operation is None:
            return None
        used = f"The key {self._key!r} was used for {operation.tool}"
        if operation.tool == self._request.tool:
            try:
                if await self._has_our_arguments(operation):
                    return operation
            except SupervisorError as error:
                error.message += f"\n{used} before, and this call could not be compared with that."
                raise
            used += " with other arguments"
        advice = "Repeat a call as it was, and give a new operation a key of its own."
        raise SupervisorError("CONFLICT", f"{used}, so nothing ran. {advice}", key=self._key)

    async def _has_our_arguments(self, operation: Operation) -> bool:
        if operation.request_digest == self._request_digest:
            return True  # whatever has become of the tool since
        with (await self._reach()).reserved() as generation:
            ours = await generation.call(self._request, "read")
            if digest_of(ours) == operation.arguments_digest:
                return True
            if operation.arguments is None or not _keeps(ours, operation.arguments):
                return False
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

    # What to do. The caller has the turn.

    async def _first_attempt(self) -> Answer:
        self._outcome = "not_done"
        request = self._request
        with (await self._reach()).reserved() as generation:
            arguments = await generation.call(request, "read")
            unused = Operation(
                key=self._key,
                tool=request.tool,
                digest=generation.digest,
                state="not_done",
                at="",
                cause=None,
                mark=0,
                may_run_again=generation.tools[request.tool].idempotent,
                request_digest=self._request_digest,
                arguments_digest=digest_of(arguments),
                arguments=arguments,
            )
            return await self._attempt(generation, request, unused)

    async def _recover(self, operation: Operation) -> Answer:
        """What this raises before a receipt or a new attempt becomes `OUTCOME_UNKNOWN`."""
        self._outcome, self._in_doubt = "unknown", operation
        request = self._as_recorded(operation)
        # Before the lookup too: "no receipt" is stale if the attempt can still act.
        while operation.may_run_again and await self._keys.may_still_act(operation):
            await trio.sleep(_LOOK_AGAIN_SECONDS)
        with (await self._reach()).reserved() as generation:
            info = generation.tools[request.tool]
            if info.reconciles:
                value = await generation.call(request, "reconcile")
                if value != NO_RECEIPT:
                    await self._settle("call_reconciled", operation.done(value, generation.digest))
                    return Answer(value, generation.digest, replayed=True)
            if not (operation.may_run_again and info.idempotent):
                further = "The lookup found no receipt." if info.reconciles else ""
                raise SupervisorError("OUTCOME_UNKNOWN", further)
            if not _keeps(await generation.call(request, "read"), request.arguments):
                further = "It did not run again: it now reads the recorded arguments as others."
                raise SupervisorError("OUTCOME_UNKNOWN", further)
            return await self._attempt(
                generation, request, operation.unknown(operation.why_unknown)
            )

    async def _attempt(
        self, generation: Generation, request: CallRequest, before: Operation
    ) -> Answer:
        """`before` is what stands if this attempt turns out to have done nothing."""
        await trio.lowlevel.checkpoint_if_cancelled()
        with self._services.store.presence.marked() as mark:
            intent = before.started(generation.digest, mark)
            await self._write("call_started", intent)
            try:
                await trio.lowlevel.checkpoint_if_cancelled()
                generation.raise_unless_serving(request.tool)
            except BaseException as error:
                await self._record_failure(before, error)
                raise
            self._outcome, self._in_doubt = "unknown", None
            unclean = len(self._services.unclean)
            try:
                value = await generation.call(request)
            except BaseException as error:
                if len(self._services.unclean) > unclean:
                    # That process may yet act, so only a receipt or a person can settle this.
                    left = intent.unknown("a process could not be killed while it ran")
                    left = dataclasses.replace(left, may_run_again=False)
                elif isinstance(error, NothingDone):
                    left = before
                    self._in_doubt = before if before.state == "unknown" else None
                else:
                    left = intent.unknown(_cause(error))
                await self._record_failure(left, error)
                if isinstance(error, NothingDone) and left is not before:
                    raise SupervisorError(error.code, error.message) from None
                raise
            await self._settle("call_done", intent.done(value))
        return Answer(value, generation.digest)

    # Records.

    async def _settle(self, kind: str, done: Operation) -> None:
        self._outcome, self._in_doubt = "done", None
        try:
            await self._write(kind, done)
        except SupervisorError as error:
            # No repeat can give the value, so this is the one place where it is still known.
            assert done.value
            error.details["value"] = Answer(done.value, done.digest).value()
            error.message = (
                f"{_not_recorded(done)} {error.message}\n"
                f"Its value was: {abridged(done.value.decode(), _VALUE_SHOWN)}\n"
                "Once the folder can be written, record that with `supervisor resolve KEY --done "
                "--value JSON`."
            )
            raise

    async def _record_failure(self, left: Operation, error: BaseException) -> None:
        self._outcome = left.outcome
        try:
            await self._write(f"call_{left.outcome}", left)
        except SupervisorError as failure:  # the intent stands, and reads as unknown
            self._services.log("record_failed", key=self._key, reason=failure.message)
            if left.outcome == "not_done" and isinstance(error, SupervisorError):
                error.message += f"\n{_not_recorded(left)} {failure.message}"

    async def _write(self, kind: str, operation: Operation) -> None:
        services, actor = self._services, self._request.actor
        with trio.CancelScope(shield=True):
            await services.in_store(
                keys.write, services.store, kind, operation, actor, operation.cause
            )


def _digest_as_sent(request: CallRequest) -> str:
    texts = sorted(request.texts, key=lambda pair: pair[0])
    sent = json.dumps([json.loads(request.arguments), texts], sort_keys=True)
    return digest_of(sent.encode())


def _keeps(read: bytes, recorded: bytes) -> bool:
    """Whether a reading has all of the recorded arguments unchanged. It may add defaults."""
    pairs = [(json.loads(read), json.loads(recorded))]
    for new, old in pairs:
        if isinstance(new, dict) and isinstance(old, dict) and new.keys() >= old.keys():
            pairs += [(new[name], each) for name, each in old.items()]
        elif isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
            pairs += zip(new, old, strict=True)
        elif new != old:
            return False
    return True


def _cause(error: BaseException) -> str:
    """The code alone: a tool's message may quote what the history must not keep."""
    if isinstance(error, SupervisorError):
        return f"it ended with {error.code}"
    return "it was stopped before it answered"


def _not_recorded(operation: Operation) -> str:
    return f"Recording the outcome of {operation.tool} failed, so a repeat may find it unknown."


def _still_unknown(operation: Operation, further: str) -> SupervisorError:
    return SupervisorError(
        "OUTCOME_UNKNOWN",
        f"It is not known whether {operation.tool} took effect under the key {operation.key!r}: "
        f"{operation.why_unknown}. Find out, then record it with `supervisor resolve`."
        f"\n{further}".rstrip(),
        key=operation.key,
        outcome="unknown",
    )
