"""A command while a keeper runs it: its input, its output, and the limits that the host checks.

The keeper passes no data on. The host reads and writes the command's pipes itself, so it is also
the host that enforces `max_bytes`, `idle_timeout` and `max_memory`, by asking the keeper to stop.
"""

import math
import os
import time
from collections.abc import Callable, Sequence
from functools import partial

from supervisor._engine.host.poller import Poller
from supervisor._engine.host.processes import check_memory
from supervisor._engine.host.resources import Resources
from supervisor._engine.model.capture import STDOUT, Capture
from supervisor._engine.model.outcome import Outcome
from supervisor._engine.model.redirection import Streams
from supervisor._engine.model.signals import raise_if_from_handler, suppress
from supervisor._engine.model.start_errors import cannot_open_terminal, start_error
from supervisor._engine.pool.command import Command
from supervisor._engine.streams.pipes import JobWriter, OutputPipe, StdinWriter, TerminalOutput
from supervisor._engine.streams.terminal import TerminalWriter
from supervisor._keeper import linux, messages
from supervisor._keeper.report import Report

_SAMPLE_SECONDS = 0.1
_FINAL_OUTPUT_BYTES = 1024 * 1024


class RunningCommand:
    """`KeeperLink` calls `open`, sends the request, calls `attach`, and at the end `finish`."""

    # These defaults are on the class, so that a plain command spends no time on setting them.
    stdin: StdinWriter | None = None
    passed: Sequence[int] = ()
    stop_sent = False
    surely_began = False
    ticks_overdue = 0
    _timer: int | None = None
    _paused = False
    _reader_is_behind = False
    _memory_unknown = False
    _limit_reached = False
    _next_sample = 0.0

    def __init__(
        self, poller: Poller, command: Command, keeper_pid: int, stop: Callable[[str], None]
    ) -> None:
        spec = command.spec
        self.command = command
        self.started = self._last_output = time.monotonic()
        self.shortest_grace = spec.grace
        # When the keeper should have reported, at the latest.
        self.due = self.started + (spec.timeout or math.inf) + spec.linger + spec.grace
        self._poller = poller
        self._resources = poller.resources
        self._keeper_pid = keeper_pid
        self._stop = stop
        self._files = command.files
        self._capture = Capture(
            spec.max_bytes, command.sink, spec.tail_bytes or 0, spec.other_encoding
        )
        self._outputs: list[OutputPipe] = []
        self._lent: list[int] = []  # closed once the keeper has its copies
        self._held: list[int] = []  # closed at the end

    def flags(self) -> int:
        command, spec, files = self.command, self.command.spec, self._files
        return (
            command.flags
            | (files.redirects.flags if files and files.redirects else 0)
            | (spec.sandbox.flags if spec.sandbox else 0)
            | messages.MERGE_STDERR * spec.merge_stderr
            | messages.LOOPBACK_ONLY * (spec.network == "loopback")
            | messages.KEEP_DAEMONS * (spec.daemons == "keep")
            | messages.SHELL_FALLBACK * spec.shell_fallback
            | messages.REPORT_START
            * bool(command.job_state or files or spec.pty or command.on_began)
        )

    def open(self) -> dict[int, int]:
        """Return the descriptors to send to the keeper, by slot. After an error, call `close`."""
        spec, job = self.command.spec, self.command.job_state
        given = dict(self.command.stdio)
        if spec.streams:
            self._redirect(spec.streams, given)
        if (cwd_fd := _open_if_current(self._resources, spec.cwd)) is not None:
            self._lent.append(cwd_fd)
            given[messages.CWD_SLOT] = cwd_fd
        if spec.network == "shared":
            assert self.command.network
            reader, writer = self.command.network.mailbox()
            given |= {messages.MAILBOX_READER_SLOT: reader, messages.MAILBOX_WRITER_SLOT: writer}
        if spec.pty:
            given |= self._open_terminal()
        elif spec.input is not None or (job and 0 not in given):
            given[0], writer = self._resources.open(os.pipe)
            # Only a job needs to learn that its program has stopped reading. Otherwise the read end
            # stays open here too, which is the cheapest way to avoid SIGPIPE.
            (self._lent if job else self._held).append(given[0])
            self.stdin = (JobWriter if job else StdinWriter)(self._poller, writer, self._changed)
            self._write_input()
        if spec.idle_timeout or spec.max_memory:
            self._timer = linux.timer_fd(self._resources.open)
            self._poller.add(self._timer, self._check_limits)
            linux.set_timer(self._timer, _SAMPLE_SECONDS)
        return given

    def _redirect(self, streams: Streams, given: dict[int, int]) -> None:
        # This comes first, since a descriptor that we open could take the number of a closed one.
        for redirect in (*streams.stdio, *streams.passed):
            if redirect.kind == "fd" and not redirect.is_unchanged():
                raise start_error(f"descriptor {redirect.fd} was closed while the command waited")
        self.passed = [redirect.fd for redirect in streams.passed]
        if self._files and self._files.redirects:
            given |= self._files.redirects.stdio
        for number, redirect in enumerate(streams.stdio):
            if redirect.kind == "fd":
                given[number] = redirect.fd
            elif redirect.kind == "null" and number not in given:
                given[number] = self._resources.open(os.open, os.devnull, os.O_RDWR)
                self._lent.append(given[number])

    def _write_input(self) -> None:
        spec = self.command.spec
        if self.stdin and (spec.input is not None or not self.command.job_state):
            self.stdin.write(spec.input or b"")
            self.stdin.end()

    def _open_terminal(self) -> dict[int, int]:
        try:
            master, terminal = self._resources.open(os.openpty)
        except OSError as error:
            raise_if_from_handler(error)
            raise cannot_open_terminal(error) from None
        self._lent += (master, terminal)
        copy_master = partial(self._resources.open, os.dup, master)
        self.stdin = writer = TerminalWriter(self._poller, copy_master(), self._changed)
        writer.resize(*self.command.spec.pty_size)
        deliver = partial(self._take, STDOUT)
        self._outputs.append(TerminalOutput(self._poller, copy_master(), deliver))
        return {messages.MASTER_SLOT: master, messages.TERMINAL_SLOT: terminal}

    def attach(self, pipes: list[int]) -> None:
        """Take over the read ends of the output pipes, now that the request has been sent."""
        self._resources.close(*self._lent)
        self._lent = []
        for stream, fd in enumerate(pipes):
            self._outputs.append(OutputPipe(self._poller, fd, partial(self._take, stream)))
            if self.command.job_state and not self.command.spec.pty:
                self._outputs[-1].on_end = partial(self._on_pipe_end, stream)

    def _on_pipe_end(self, stream: int) -> None:
        assert self.command.job_state
        self.command.job_state.outputs[stream].close()
        self._changed()

    def resize(self, rows: int, columns: int) -> None:
        if isinstance(self.stdin, TerminalWriter):
            self.stdin.resize(rows, columns)

    def began(self, pid: int, for_next_stage: Sequence[int]) -> None:
        self.surely_began = True
        if self._files:
            self._files.begin()
        if self.command.on_began:
            self.command.on_began(*for_next_stage)
        if self.command.spec.pty:  # any earlier, a failed start would have the echo as output
            self._write_input()
        if job := self.command.job_state:
            job.pid = pid
            job.on_change()

    def _changed(self) -> None:
        if job := self.command.job_state:
            job.on_change()

    def _take(self, stream: int, chunk: bytes) -> None:
        spec, job = self.command.spec, self.command.job_state
        if spec.idle_timeout:
            self._last_output = time.monotonic()
        if job and stream == STDOUT:
            self._capture.counts[stream] += len(chunk)
        else:
            self._capture.add(stream, chunk)
        if job:
            job.outputs[stream].add(chunk)
            if job.unread.holds_back:
                self.pause()
            job.on_change()
        if self._files:
            self._files.write(stream, chunk)
            self.follow_files()
        if self._capture.overflowed and not spec.spill:
            self._on_full()

    def follow_files(self) -> None:
        """Hold the command back while a file is behind, and stop it if its spill file is full."""
        assert self._files
        self._pause_or_resume()
        if self._files.is_spill_truncated:
            self._on_full()
        self._changed()  # a job's reader may be waiting for the file

    def _on_full(self) -> None:
        if self.command.stops_when_full:
            self._limit_reached = True
            self._stop("output_limit")

    def pause(self) -> None:
        """Stop reading, which holds the command back once its pipes are full."""
        self._reader_is_behind = True
        self._pause_or_resume()

    def resume_if_room(self) -> None:
        job = self.command.job_state
        if self._reader_is_behind and not (job and job.unread.holds_back):
            self._reader_is_behind = False
            self._pause_or_resume()

    def _pause_or_resume(self) -> None:
        paused = self._reader_is_behind or bool(self._files and self._files.holds_back)
        if paused != self._paused:
            self._paused, self._last_output = paused, time.monotonic()
            for output in self._outputs:
                if paused:
                    output.pause()
                else:
                    output.resume()

    def make_room_for_final_output(self) -> None:
        """Let a signal handler that prints finish its clean-up, even if nobody reads the job."""
        if self.command.job_state:
            self.command.job_state.unread.stop_holding_back(_FINAL_OUTPUT_BYTES)
            self.resume_if_room()

    def _check_limits(self) -> None:
        assert self._timer is not None
        linux.discard_pending(self._timer)
        spec = self.command.spec
        if self.stop_sent:
            return
        if spec.idle_timeout and self._is_idle(spec.idle_timeout):
            self._stop("idle_timeout")
        if spec.max_memory and (began := time.monotonic()) >= self._next_sample:
            with suppress(OSError):  # no descriptor is free; the next sample may work
                memory = check_memory(self._keeper_pid, spec.max_memory)
                self._memory_unknown = self._memory_unknown or memory.partly_hidden
                if memory.exceeded:
                    self._stop("memory_limit")
            # A large tree is slow to measure, and gets a fifth of the host's time at most.
            self._next_sample = began + 5 * (time.monotonic() - began)

    def _is_idle(self, limit: float) -> bool:
        """A job that we hold back is not idle, nor is one whose output we have yet to read."""
        if self._paused or time.monotonic() - self._last_output < limit:
            return False
        for output in self._outputs:
            output.catch_up()
        return time.monotonic() - self._last_output >= limit

    def tick(self) -> None:
        if self.stdin:
            self.stdin.tick()

    def close(self) -> bool:
        """Read the last output and close everything. True if some process still holds a pipe."""
        if self.stdin:
            self.stdin.close()
        # They refer back to us, and would keep all the output until the cyclic collector runs.
        outputs, self._outputs, self.stdin = self._outputs, [], None
        held = [output.finish() for output in outputs]
        if self._timer is not None:
            self._poller.remove(self._timer)
            self._held.append(self._timer)
        self._resources.close(*self._lent, *self._held)
        return any(held)

    def finish(self, report: Report) -> Outcome:
        if self._files and not report.spawn_error:
            self._files.begin()  # its keeper may have been lost before it reported the start
        held = self.close()
        capture = self._capture
        capture.finish()
        return Outcome(
            report,
            capture.kept,
            capture.tails,
            capture.counts,
            capture.left_out,
            capture.overflowed,
            self._limit_reached,
            self._files is not None and self._files.is_spill_truncated,
            held,
            self.command.job_state is not None,
            self._memory_unknown,
        )


def _open_if_current(resources: Resources, cwd: bytes) -> int | None:
    """Open `cwd` if it is the host's own folder, whose path its user may be unable to follow."""
    try:
        return resources.open(os.open, ".", os.O_PATH) if cwd == os.getcwdb() else None
    except (FileNotFoundError, PermissionError) as error:
        raise_if_from_handler(error)
        return None
