"""Runs one command as if it were this process: our signals stop it, and its output is ours."""

import contextlib
import os
import select
import signal
from typing import Any

import trio

from supervisor.errors import ExecError, SupervisorError
from supervisor.exec import ExecResult
from supervisor.exec._driver import Driver
from supervisor.exec._options import Spec

# Past this, a slow reader of ours holds the command back.
_CHUNKS_AHEAD = 32


class Foreground:
    """One command, stopped by a signal to us or by our own reader going away."""

    def __init__(self, stdio: dict[int, int], *, relays: bool) -> None:
        self.interruption: int | None = None
        self._stdio = stdio
        self._relays = relays
        self._relaying = trio.CancelScope()
        self._write_error: SupervisorError | None = None

    async def run(self, spec: Spec) -> ExecResult[Any]:
        driver = Driver(max_running=1, max_waiting=None)
        chunks, unwritten = trio.open_memory_channel[tuple[int, bytes]](float("inf"))

        def sink(stream: int, chunk: bytes) -> None:
            chunks.send_nowait((stream, chunk))
            if chunks.statistics().current_buffer_used >= _CHUNKS_AHEAD:
                for run in driver.engine.runs():
                    run.pause()

        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
        end: ExecResult[Any] | SupervisorError
        with trio.open_signal_receiver(signal.SIGQUIT, *heeded) as signals:
            async with trio.open_nursery() as watcher:
                watcher.start_soon(self._heed, signals, driver)
                async with trio.open_nursery() as writer:
                    writer.start_soon(self._relay, unwritten, driver)
                    try:
                        end = await driver.run(spec, self._stdio, sink if self._relays else None)
                    except SupervisorError as error:
                        end = error
                    chunks.close()
                await driver.aclose()
                watcher.cancel_scope.cancel()
        if self._write_error and not (isinstance(end, ExecError) and end.code == "EXEC_CLEANUP"):
            raise self._write_error
        if isinstance(end, SupervisorError):
            raise end
        return end

    async def _heed(self, signals: Any, driver: Driver) -> None:
        async for number in signals:
            self._stop(number, driver)
            # What a trap prints is still passed on, but a reader that has stalled is left.
            self._relaying.deadline = trio.current_time() + 3

    def _stop(self, number: int | None, driver: Driver) -> None:
        self.interruption = self.interruption or number
        if not driver.engine.closing:
            driver.engine.close()

    async def _relay(
        self, unwritten: trio.MemoryReceiveChannel[tuple[int, bytes]], driver: Driver
    ) -> None:
        with self._relaying:
            async for stream, chunk in unwritten:
                try:
                    await trio.to_thread.run_sync(_write, stream + 1, chunk, abandon_on_cancel=True)
                except BrokenPipeError:
                    self._stop(signal.SIGPIPE, driver)
                    return
                except OSError as error:
                    message = f"Cannot pass the command's output on: {error.strerror}."
                    self._write_error = SupervisorError("UNAVAILABLE", message)
                    self._stop(None, driver)
                    return
                if unwritten.statistics().current_buffer_used < _CHUNKS_AHEAD:
                    for run in driver.engine.runs():
                        run.resume_if_room()


def _write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        select.select([], [fd], [])
        with contextlib.suppress(BlockingIOError):
            rest = rest[os.write(fd, rest) :]
