"""Keyed calls: a key stands for one effect, which is never repeated on a guess.

Before the tool runs, its *intent* is written to disk. Afterwards the outcome is: done with a value,
surely not done, or unknown. So a repeat finds one of three things:

    no record   it is a first attempt, and the tool runs
    done        the stored value is returned, and the tool does not run
    unknown     the tool's `reconcile` may find a receipt, or an `idempotent` tool may run again;
                otherwise the repeat raises OUTCOME_UNKNOWN, until a person resolves it

A crash between the intent and the outcome leaves the intent, which reads as unknown.
"""

import contextlib
import dataclasses
import json
from collections.abc import Iterator

import trio

from supervisor._common import codes
from supervisor._common.limits import abridged
from supervisor._common.outcomes import NotBegun, NothingDone
from supervisor._service.calls.key_locks import KeyLocks
from supervisor._service.calls.route import CallResult, Route
from supervisor._service.workers import Generation, RuntimeHost, ToolCall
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
    def __init__(self, host: RuntimeHost, locks: KeyLocks, call: ToolCall, route: Route) -> None:
        assert call.key
        self._host = host
        self._store = host.store
        self._keys = locks
        self._call = call
        self._key = call.key
        self._call_digest = _digest_as_sent(call)
        self._route = route
        self._outcome: Outcome | None = None  # what is known of the key's effect so far
        self._in_doubt: Operation | None = None  # an earlier attempt, until a new one begins
        self._until_tool_ends = contextlib.AsyncExitStack()  # holds the key, and the attempt's mark

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Add to each error, a timeout too, what is then known of the key's effect."""
        try:
            yield
        except SupervisorError as error:
            if self._in_doubt and error.code not in (codes.SHUTTING_DOWN, codes.EXEC_CLEANUP):
                raise _still_unknown(self._in_doubt, error.message) from None
            if self._outcome:
                error.details |= {"key": self._key, "outcome": self._outcome}
                error.message += "\n" + _IN_WORDS[self._outcome].format(self._key)
            raise

    async def run(self) -> CallResult:
        lock = self._keys.lock(self._key)
        if not lock.value:
            # A CONFLICT, or a value, need not wait for the lock.
            if (operation := await self._find_earlier()) and operation.is_done:
                return self._replay(operation)
            self._outcome = "unknown"
            with contextlib.suppress(SupervisorError):
                await self._route.generation()  # so that the wait has the tool's own timeout
        await self._until_tool_ends.enter_async_context(lock)
        try:
            operation = await self._find_earlier()
            if operation is None:
                return await self._first_attempt()
            if operation.is_done:
                return self._replay(operation)
            return await self._recover(operation)
        finally:
            if generation := self._route.stuck_in:
                self._until_tool_ends.push_async_callback(generation.wait_disposed)
                self._host.lifecycle.changes.start(self._until_tool_ends.aclose)
            else:
                await self._until_tool_ends.aclose()

    def _replay(self, operation: Operation) -> CallResult:
        self._outcome = "done"
        self._call.notes.node = None  # one may have read its arguments, but none runs it
        if operation.value is None:
            message = f"`gc` has dropped the value, which was recorded on {operation.at[:10]}."
            raise SupervisorError(codes.NOT_FOUND, f"{operation.tool} did not run again. {message}")
        return CallResult(operation.value, operation.digest, replayed=True)

    # Is it a repeat?

    async def _find_earlier(self) -> Operation | None:
        operation = await self._keys.find(self._key)
        self._outcome = None
        if operation is None:
            return None
        used = f"The key {self._key!r} was used for {operation.tool}"
        if operation.tool == self._call.tool:
            try:
                if await self._has_our_arguments(operation):
                    return operation
            except SupervisorError as error:
                error.message += f"\n{used} before, and this call could not be compared with that."
                raise
            used += " with other arguments"
        advice = "Repeat a call as it was, and give a new operation a key of its own."
        raise SupervisorError(codes.CONFLICT, f"{used}, so nothing ran. {advice}", key=self._key)

    async def _has_our_arguments(self, operation: Operation) -> bool:
        if operation.request_digest == self._call_digest:
            return True  # whatever has become of the tool since
        with (await self._route.generation()).reserved() as generation:
            ours = await generation.call(self._call, "read")
            if digest_of(ours) == operation.arguments_digest:
                return True
            if operation.arguments is None or not _preserves(ours, operation.arguments):
                return False
            # This version may spell out a default that the earlier one did not have.
            try:
                return ours == await generation.call(self._as_recorded(operation), "read")
            except SupervisorError as error:
                if error.code != codes.INVALID_ARGUMENT:
                    raise
                return False

    def _as_recorded(self, operation: Operation) -> ToolCall:
        """With the first attempt's defaults, which a later version may have changed."""
        assert operation.arguments
        return dataclasses.replace(self._call, arguments=operation.arguments, texts=[])

    # What to do. The caller holds the key's lock.

    async def _first_attempt(self) -> CallResult:
        self._outcome = "not_done"
        call = self._call
        while True:
            with (await self._route.generation()).reserved() as generation:
                try:
                    arguments = await generation.call(call, "read")
                except NotBegun:
                    if generation.state == "draining":  # replaced while the call waited for a node
                        continue
                    raise
                return await self._attempt(generation, call, self._unused(generation, arguments))

    def _unused(self, generation: Generation, arguments: bytes) -> Operation:
        return Operation(
            key=self._key,
            tool=self._call.tool,
            digest=generation.digest,
            state="not_done",
            at="",
            cause=None,
            mark=0,
            may_run_again=generation.tools[self._call.tool].idempotent,
            request_digest=self._call_digest,
            arguments_digest=digest_of(arguments),
            arguments=arguments,
        )

    async def _recover(self, operation: Operation) -> CallResult:
        """Any error before a receipt is found, or a new attempt begins, is `OUTCOME_UNKNOWN`."""
        self._outcome, self._in_doubt = "unknown", operation
        call = self._as_recorded(operation)
        # Before the lookup too: "no receipt" is stale if the attempt can still act.
        while operation.may_run_again and await self._keys.may_still_act(operation):
            await trio.sleep(_LOOK_AGAIN_SECONDS)
        with (await self._route.generation()).reserved() as generation:
            info = generation.tools[call.tool]
            if info.reconciles:
                value = await generation.call(call, "reconcile")
                if value != NO_RECEIPT:
                    await self._record_done(
                        "call_reconciled", operation.done(value, generation.digest)
                    )
                    return CallResult(value, generation.digest, replayed=True)
            if not (operation.may_run_again and info.idempotent):
                further = "The lookup found no receipt." if info.reconciles else ""
                raise SupervisorError(codes.OUTCOME_UNKNOWN, further)
            if not _preserves(await generation.call(call, "read"), call.arguments):
                further = "It did not run again: it now reads the recorded arguments as others."
                raise SupervisorError(codes.OUTCOME_UNKNOWN, further)
            return await self._attempt(generation, call, operation.unknown(operation.why_unknown))

    async def _attempt(
        self, generation: Generation, call: ToolCall, before: Operation
    ) -> CallResult:
        """Run the tool. If it surely does nothing, the key's record goes back to `before`."""
        await trio.lowlevel.checkpoint_if_cancelled()
        mark = self._until_tool_ends.enter_context(self._store.blocking.liveness.marked())
        intent = before.started(generation.digest, mark)
        await self._write("call_started", intent)
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            generation.raise_unless_serving(call.tool)
        except BaseException as error:
            await self._record_failure(before, error)
            raise
        self._outcome, self._in_doubt = "unknown", None
        survivors_before = self._host.survivors_seen
        try:
            value = await generation.call(call)
        except BaseException as error:
            if self._host.survivors_seen > survivors_before:
                # That process may yet act, so only a receipt or a person can settle this.
                left = intent.unknown("a process could not be killed while it ran")
                left = dataclasses.replace(left, may_run_again=False)
            elif isinstance(error, NothingDone | NotBegun):
                left = before
                self._in_doubt = before if before.state == "unknown" else None
            else:
                left = intent.unknown(_cause(error))
            if self._route.stuck_in:  # until it is gone, the intent says that it is running
                self._until_tool_ends.push_async_callback(self._record_failure, left, error)
            else:
                await self._record_failure(left, error)
            if isinstance(error, NothingDone) and left is not before:
                raise SupervisorError(error.code, error.message) from None
            raise
        await self._record_done("call_done", intent.done(value))
        return CallResult(value, generation.digest)

    # Records.

    async def _record_done(self, kind: str, done: Operation) -> None:
        self._outcome, self._in_doubt = "done", None
        try:
            await self._write(kind, done)
        except SupervisorError as error:
            # No repeat can give the value, so this is the one place where it is still known.
            assert done.value
            error.details["value"] = CallResult(done.value, done.digest).value()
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
            self._store.log("record_failed", key=self._key, reason=failure.message)
            if left.outcome == "not_done" and isinstance(error, SupervisorError):
                error.message += f"\n{_not_recorded(left)} {failure.message}"

    async def _write(self, kind: str, operation: Operation) -> None:
        store, actor = self._store, self._call.actor
        with trio.CancelScope(shield=True):
            await store.run(keys.write, store.blocking, kind, operation, actor, operation.cause)


def _digest_as_sent(call: ToolCall) -> str:
    texts = sorted(call.texts, key=lambda pair: pair[0])
    sent = json.dumps([json.loads(call.arguments), texts], sort_keys=True)
    return digest_of(sent.encode())


def _preserves(read: bytes, recorded: bytes) -> bool:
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
        codes.OUTCOME_UNKNOWN,
        f"It is not known whether {operation.tool} took effect under the key {operation.key!r}: "
        f"{operation.why_unknown}. Find out, then record it with `supervisor resolve`."
        f"\n{further}".rstrip(),
        key=operation.key,
        outcome="unknown",
    )
