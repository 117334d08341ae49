"""Writes the record of calls, and keeps its summary in memory."""

import contextlib
import itertools
import os
from functools import partial
from typing import Any

import msgspec
import trio

from supervisor._service.observing.notes import CallNotes, clipped
from supervisor._service.observing.tracing import Tracer
from supervisor._service.storage import AsyncStore
from supervisor._service.tasks import Notifier
from supervisor._store import Entry, Summary, call_record
from supervisor.errors import SupervisorError

# Waking a thread costs more than a trivial call, so the calls of this long are written together.
_BATCH_SECONDS = 0.02
_MOST_UNWRITTEN_BYTES = call_record.SEGMENT_BYTES
# This bounds how many lines a reader has to add to the saved summary.
_SUMMARY_EVERY_BYTES = 256 * 1024
_LONGEST_FLUSH_SECONDS = 2


class Recorder:
    """If the disk stalls or fails, entries are dropped and counted. The summary still has them."""

    def __init__(self, store: AsyncStore, summary: Summary, *, with_arguments: bool) -> None:
        self.summary = summary
        self.tracer = Tracer(store.log)
        self._store = store
        self._with_arguments = with_arguments
        self._writer = call_record.RecordWriter(store.location)
        self._id_prefix, self._numbers = os.urandom(6).hex(), itertools.count(1)
        self._encode = msgspec.json.Encoder().encode_into
        self._unwritten = bytearray()
        self._bytes_since_summary = 0
        self._must_save_summary = self._is_failing = False
        self._changes = self._changes_written = 0
        self._changed, self._written = Notifier(), Notifier()
        self._batching, self._running = trio.CancelScope(), trio.CancelScope()
        trio.lowlevel.spawn_system_task(self._run, name="record of calls")

    def begin(self, caller: str, client: str | None) -> CallNotes:
        if client:
            caller += f" ({clipped(client, 60)})"
        return CallNotes(f"{self._id_prefix}-{next(self._numbers)}", caller, self._with_arguments)

    def add(self, entry: Entry) -> None:
        self.summary.add(entry)
        size = len(self._unwritten)
        try:
            self._encode(entry, self._unwritten, -1)
            self._unwritten += b"\n"
            is_kept = len(self._unwritten) <= _MOST_UNWRITTEN_BYTES
        except (ValueError, OverflowError, RecursionError):
            is_kept = False
        if not is_kept:
            del self._unwritten[size:]
            self._count_dropped(1)
        elif not size:
            self._note_change()

    def count_restart(self, package: str) -> None:
        self.summary.events[package, "restarts"] += 1
        self._must_save_summary = True
        self._note_change()

    def _count_dropped(self, count: int) -> None:
        self.summary.dropped += count
        self._must_save_summary = True
        self._note_change()

    def _note_change(self) -> None:
        self._changes += 1
        self._changed.notify()

    async def flush(self) -> None:
        """Wait briefly until the calls that have ended can be read."""
        wanted = self._changes
        self._batching.cancel()
        with trio.move_on_after(_LONGEST_FLUSH_SECONDS):
            await self._written.until(lambda: self._changes_written >= wanted)

    async def aclose(self) -> None:
        if self._bytes_since_summary or self._unwritten or self._must_save_summary:
            self._must_save_summary = True
            self._note_change()
        await self.flush()
        self._running.cancel()
        await self.tracer.aclose()

    async def _run(self) -> None:
        with self._running:
            while True:
                with trio.move_on_after(call_record.PRUNE_SECONDS):
                    await self._changed.until(lambda: self._changes > self._changes_written)
                with self._batching:
                    await trio.sleep(_BATCH_SECONDS)
                self._batching = trio.CancelScope()
                await self._write_batch()

    async def _write_batch(self) -> None:
        changes, lines, self._unwritten = self._changes, self._unwritten, bytearray()
        self._bytes_since_summary += len(lines)
        summary = None
        if self._must_save_summary or self._bytes_since_summary >= _SUMMARY_EVERY_BYTES:
            summary = self.summary.to_json()
            self._must_save_summary, self._bytes_since_summary = False, 0
        unwritten = [lines]
        try:
            write = partial(self._write, unwritten, summary)
            await trio.to_thread.run_sync(write, abandon_on_cancel=True)
            self._is_failing = False
        except (OSError, RuntimeError, SupervisorError) as error:  # RuntimeError: no thread
            # The next call's batch tries again. Trying at once would spin on a full disk.
            self.summary.dropped += sum(each.count(b"\n") for each in unwritten)
            self._must_save_summary = True
            if not self._is_failing:
                self._store.log("call_record_failed", reason=str(error))
            self._is_failing = True
        self._changes_written = changes
        self._written.notify()

    def _write(self, unwritten: list[bytearray], summary: dict[str, Any] | None) -> None:
        """On a thread of its own, so that it neither waits for the store nor holds it up."""
        self._store.blocking.check_in_place()
        if unwritten[0]:
            self._writer.append(bytes(unwritten[0]))
        unwritten.clear()
        if summary:
            self._writer.save_summary(summary)
        with contextlib.suppress(FileNotFoundError):
            self._writer.prune_if_due()
