"""A named job, whose output and end are copied to the state folder for later generations.

The runtime does the copying, and not the package, because a job's last output comes while its
generation is ending, when the worker may be dead. The job never waits for the disk. What has not
been written yet waits in memory, where only the head and the tail are kept.
"""

import dataclasses
import time
from collections.abc import Callable

import trio

from supervisor._common.job_records import SEGMENT_BYTES, TAIL_BYTES, End, Facts, RecordWriter
from supervisor._common.limits import abridged
from supervisor._engine import LocalJob, Spec, observe
from supervisor._service.workers.host import WorkerHost
from supervisor._service.workers.process import WorkerProcess
from supervisor._store import timestamp
from supervisor._worker import protocol
from supervisor.errors import ExecError

# A write that takes longer than this counts as stalled.
_STALLED_SECONDS = 2
_STALLED = "The disk does not answer"
# Between writes, so that a flood of output costs the disk at most one tail in this time.
_PAUSE_SECONDS = 0.2
_LABEL_CHARACTERS = 4096


class RecordedJob(LocalJob):
    def __init__(
        self,
        host: WorkerHost,
        worker: WorkerProcess,
        request: protocol.StartJob,
        spec: Spec,
        caller: str | None,
        on_ended: Callable[[], None],
    ) -> None:
        super().__init__(host.driver, spec, on_ended)
        self.recorded = trio.Event()  # set when nothing more will be written
        self.stopped_because: str | None = None  # if its generation's end is what stops it
        self._mask = mask = worker.mask
        self._turn = host.job_record_turn
        self._writer = RecordWriter(host.location.jobs, worker.package)
        label = abridged(mask(request.label), _LABEL_CHARACTERS)
        self._facts = Facts(mask(request.name or ""), label, caller, 0, timestamp(), spec.text)
        self._head, self._tail = bytearray(), bytearray()
        self._output_bytes = 0
        self._held_back = b""  # what may be the beginning of a secret
        self._first_write = trio.Event()
        self._writing_since: float | None = None
        self._error: str | None = None
        self._state.unread.on_add = self._copy

    def submit(self) -> None:
        super().submit()
        trio.lowlevel.spawn_system_task(self._record)

    async def started(self) -> int:
        """Whoever hears that it has started can count on its record, or can learn why not."""
        pid = await super().started()
        with trio.move_on_after(_STALLED_SECONDS):
            await self._first_write.wait()
        if not self._first_write.is_set():
            self._error = _STALLED
        return pid

    async def save_error(self) -> str | None:
        since = self._writing_since
        is_stalled = since is not None and time.monotonic() - since >= _STALLED_SECONDS
        return _STALLED if is_stalled else self._error

    def _copy(self, chunk: bytes) -> None:
        output = self._held_back + chunk
        _, self._held_back = self._mask.split(output)
        self._keep(output[: len(output) - len(self._held_back)])

    def _keep(self, output: bytes) -> None:
        output = self._mask.blank(output)
        self._head += output[: SEGMENT_BYTES - len(self._head)]
        self._tail += output
        del self._tail[:-TAIL_BYTES]
        self._output_bytes += len(output)

    async def _record(self) -> None:
        try:
            await self._until(lambda: self.pid)
            if self.pid:
                await self._record_until_over(self._facts._replace(pid=self.pid))
        finally:
            self._writer.close()
            self.recorded.set()

    async def _record_until_over(self, facts: Facts) -> None:
        def has_new_output() -> bool:
            return self._output_bytes > tried

        while not self.over:
            tried = self._output_bytes
            await self._write(facts, facts)
            await self._until(lambda: False, _PAUSE_SECONDS)
            await self._until(has_new_output)
        self._keep(self._held_back)
        await self._write(facts, facts._replace(end=self._end()))

    async def _write(self, before: Facts, after: Facts) -> None:
        """The end is written after the output, so that a reader who sees it has all there is."""
        writer, end = self._writer, self._output_bytes
        pieces = [(0, bytes(self._head)), (end - len(self._tail), bytes(self._tail))]

        def write() -> None:
            writer.write_facts(before)
            try:
                for piece in pieces:
                    writer.write_output(*piece)
            finally:
                writer.write_facts(after)

        self._writing_since = time.monotonic()
        try:
            await trio.to_thread.run_sync(write, limiter=self._turn, abandon_on_cancel=True)
        except (OSError, RuntimeError) as error:  # RuntimeError: no thread could be started
            self._error = getattr(error, "strerror", None) or str(error)
        else:
            self._error = None
            del self._tail[: max(len(self._tail) - (self._output_bytes - end), 0)]
        self._writing_since = None
        self._first_write.set()

    def _end(self) -> End:
        size = self._state.unread.end
        try:
            result = observe(self._spec, self._outcome())
        except ExecError as error:
            return End(size, None, self._mask(error.message))
        # The arguments and a separate stderr may be large, and may hold secrets.
        left_out = dict.fromkeys(("stdout", "stderr", "stdout_tail", "stderr_tail"), "")
        fields = dataclasses.asdict(result) | left_out | {"argv": self._mask(result.argv[:1])}
        because = result.ended == "stopped" and self.stopped_because
        return End(size, fields, f"It was stopped because {because}." if because else None)
