"""Writes the record of calls, and keeps its summary in memory."""

import itertools
import math
import os
import time
from collections.abc import Callable
from functools import partial

import msgspec
import trio

from supervisor._common.masking import Mask
from supervisor._common.tasks import Notifier
from supervisor._service.observing.notes import CallNotes, clipped
from supervisor._service.observing.tracing import Tracer
from supervisor._service.storage import AsyncStore
from supervisor._store import Entry, Summary, call_record
from supervisor.errors import SupervisorError

# Waking a thread costs more than a trivial call, so there is at most one write in this long.
_BATCH_SECONDS = 0.05
_LEAST_DELAY_SECONDS = 0.005  # a lone call is written soon, but only after it has been answered
# Entries are added up and encoded together too, which is quicker than one at a time.
_MOST_WAITING = 256
_MOST_UNWRITTEN_BYTES = call_record.SEGMENT_BYTES
# This bounds how many lines a reader has to add to the saved summary.
_SUMMARY_EVERY_BYTES = 256 * 1024
_SUMMARY_EVERY_SECONDS = 60 * 60  # old segments are deleted after each save
_LONGEST_FLUSH_SECONDS = 5


class Recorder:
    """If the disk stalls or fails, entries are dropped and counted. The summary still has them."""

    def __init__(self, store: AsyncStore, summary: Summary, *, with_arguments: bool) -> None:
        self._summary = summary
        self.tracer = Tracer(store.log)
        self._store = store
        self._with_arguments = with_arguments
        self._writer = call_record.RecordWriter(store.location)
        self._id_prefix, self._numbers = os.urandom(6).hex(), itertools.count(1)
        self._encoder = msgspec.json.Encoder()
        self._waiting: list[Entry] = []  # neither in the summary nor encoded yet
        self._unwritten = bytearray()
        self._bytes_since_summary, self._summary_saved_at = 0, -math.inf
        self._must_save_summary = self._is_failing = False
        self._changes = self._changes_written = 0
        self._changed, self._written = Notifier(), Notifier()
        self._batching, self._running = trio.CancelScope(), trio.CancelScope()
        trio.lowlevel.spawn_system_task(self._run, name="record of calls")

    def begin(self, caller: str, client: str | None, masks: Callable[[], list[Mask]]) -> CallNotes:
        if client:
            caller += f" ({clipped(client, 60)})"
        call_id = f"{self._id_prefix}-{next(self._numbers)}"
        return CallNotes(call_id, caller, self._with_arguments, masks)

    def add(self, entry: Entry) -> None:
        self._waiting.append(entry)
        if len(self._waiting) == 1:
            self._note_change()
        elif len(self._waiting) == _MOST_WAITING:
            self._take_waiting()

    @property
    def summary(self) -> Summary:
        """Of every call that has ended."""
        self._take_waiting()
        return self._summary

    def _take_waiting(self) -> None:
        entries, self._waiting, unwritten = self._waiting, [], self._unwritten
        for entry in entries:
            self._summary.add(entry)
            size = len(unwritten)
            try:
                self._encoder.encode_into(entry, unwritten, -1)
                unwritten += b"\n"
                is_kept = len(unwritten) <= _MOST_UNWRITTEN_BYTES
            except (ValueError, OverflowError, RecursionError):
                is_kept = False
            if not is_kept:
                del unwritten[size:]
                self._count_dropped(1)

    def count_restart(self, package: str) -> None:
        self._summary.events[package, "restarts"] += 1
        self._must_save_summary = True
        self._note_change()

    def _count_dropped(self, count: int) -> None:
        self._summary.dropped += count
        self._must_save_summary = True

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
        if self._changes:
            self._must_save_summary = True
            self._note_change()
        await self.flush()
        self._running.cancel()
        await self.tracer.aclose()

    async def _run(self) -> None:
        with self._running:
            next_write = -math.inf
            while True:
                with trio.move_on_after(_SUMMARY_EVERY_SECONDS):
                    await self._changed.until(lambda: self._changes > self._changes_written)
                with self._batching:
                    await trio.sleep(max(next_write - trio.current_time(), _LEAST_DELAY_SECONDS))
                next_write = trio.current_time() + _BATCH_SECONDS
                self._batching = trio.CancelScope()
                await self._write_batch()

    async def _write_batch(self) -> None:
        self._take_waiting()
        changes, lines, self._unwritten = self._changes, self._unwritten, bytearray()
        self._bytes_since_summary += len(lines)
        summary = None
        if (
            self._must_save_summary
            or self._bytes_since_summary >= _SUMMARY_EVERY_BYTES
            or time.monotonic() - self._summary_saved_at >= _SUMMARY_EVERY_SECONDS
        ):
            summary = self._encoder.encode(self._summary.to_json())
            self._must_save_summary = False
            self._bytes_since_summary, self._summary_saved_at = 0, time.monotonic()
        unwritten = [lines]
        try:
            write = partial(self._write, unwritten, summary)
            await trio.to_thread.run_sync(write, abandon_on_cancel=True)
            self._is_failing = False
        except (OSError, RuntimeError, SupervisorError) as error:  # RuntimeError: no thread
            # The next call's batch tries again. Trying at once would spin on a full disk.
            self._count_dropped(sum(each.count(b"\n") for each in unwritten))
            if not self._is_failing:
                self._store.log("call_record_failed", reason=str(error))
            self._is_failing = True
        self._changes_written = changes
        self._written.notify()

    def _write(self, unwritten: list[bytearray], summary: bytes | None) -> None:
        """On a thread of its own, so that it neither waits for the store nor holds it up."""
        self._store.blocking.check_in_place()
        if unwritten[0]:
            self._writer.append(bytes(unwritten[0]))
        unwritten.clear()
        if summary:
            self._writer.save_summary(summary)
            self._writer.prune()  # only now, or the counts of what it deletes could be lost
