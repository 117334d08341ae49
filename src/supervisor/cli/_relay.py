"""Runs one command in a session of its own: our signals stop it, and its output is ours."""

import contextlib
import os
import select
import signal
import termios
import tty
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import Any

import trio

from supervisor._common import codes
from supervisor._common.log_writer import write_all
from supervisor._engine import Driver, LocalJob, Spec
from supervisor.errors import ExecError, SupervisorError
from supervisor.exec import ExecResult, Job

# Past this, a slow reader of ours holds the command back.
_CHUNKS_AHEAD = 8
_TYPED_BYTES = 64 * 1024

_Output = AsyncGenerator[tuple[int, bytes], None]


class Relay:
    """One command, stopped by a signal to us or by our own reader going away.

    What comes from the descriptor `keyboard` is typed into its terminal while it runs. With
    `follows_size`, that terminal keeps the size of ours.
    """

    def __init__(self, keyboard: int | None, *, relays: bool, follows_size: bool) -> None:
        self.interruption: int | None = None
        self._follows_size = follows_size
        self._keyboard = keyboard
        self._relays = relays
        self._relaying = trio.CancelScope()
        self._write_error: SupervisorError | None = None

    def run(self, spec: Spec, on_began: Callable[[], None]) -> ExecResult[Any]:
        self._on_began = on_began
        return trio.run(self._run, spec)

    async def _run(self, spec: Spec) -> ExecResult[Any]:
        driver = Driver(max_running=1, max_waiting=None)
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
        if self._follows_size:
            heeded.append(signal.SIGWINCH)
        end: ExecResult[Any] | SupervisorError
        with trio.open_signal_receiver(signal.SIGQUIT, *heeded) as signals:
            async with trio.open_nursery() as watcher:
                watcher.start_soon(self._heed, signals, driver)
                try:
                    if self._keyboard is None:
                        end = await self._run_command(driver, spec)
                    else:
                        end = await self._run_job(driver, spec, self._keyboard)
                except SupervisorError as error:
                    end = error
                await driver.aclose()
                watcher.cancel_scope.cancel()
        if self._write_error and not (
            isinstance(end, ExecError) and end.code == codes.EXEC_CLEANUP
        ):
            raise self._write_error
        if isinstance(end, SupervisorError):
            raise end
        return end

    async def _run_command(self, driver: Driver, spec: Spec) -> ExecResult[Any] | SupervisorError:
        chunks, unwritten = trio.open_memory_channel[tuple[int, bytes]](float("inf"))

        def sink(stream: int, chunk: bytes) -> None:
            chunks.send_nowait((stream, chunk))
            if chunks.statistics().current_buffer_used >= _CHUNKS_AHEAD:
                for run in driver.engine.runs():
                    run.pause()

        async def output() -> _Output:
            async for piece in unwritten:
                yield piece
                if unwritten.statistics().current_buffer_used < _CHUNKS_AHEAD:
                    for run in driver.engine.runs():
                        run.resume_if_room()

        async with trio.open_nursery() as writer:
            writer.start_soon(self._relay, output(), driver)
            with chunks:
                try:
                    shown = sink if self._relays else None
                    return await driver.run(spec, shown, on_began=self._on_began)
                except SupervisorError as error:
                    return error  # raised, it would cancel the writer

    async def _run_job(self, driver: Driver, spec: Spec, keyboard: int) -> ExecResult[Any]:
        async def output() -> _Output:
            while chunk := await job.read():
                yield 0, chunk

        local = await LocalJob.start(driver, spec)
        self._on_began()
        job: Job[bytes] = Job(local, spec, local.pid)
        with _raw(keyboard):
            async with trio.open_nursery() as typist:
                typist.start_soon(_type, keyboard, job)
                await self._relay(output(), driver)
                typist.cancel_scope.cancel()
        return await job.wait()

    async def _heed(self, signals: Any, driver: Driver) -> None:
        async for number in signals:
            if number == signal.SIGWINCH:
                if size := terminal_size():
                    for run in driver.engine.runs():
                        run.resize(*size)
                continue
            self._stop(number, driver)
            # What a trap prints is still passed on, but a reader that has stalled is left.
            self._relaying.deadline = trio.current_time() + 3

    def _stop(self, number: int | None, driver: Driver) -> None:
        self.interruption = self.interruption or number
        if not driver.engine.closing:
            driver.engine.close()

    async def _relay(self, output: _Output, driver: Driver) -> None:
        with self._relaying:
            async with contextlib.aclosing(output):
                async for stream, chunk in output:
                    if not await self._pass_on(stream, chunk, driver):
                        return

    async def _pass_on(self, stream: int, chunk: bytes, driver: Driver) -> bool:
        try:
            await trio.to_thread.run_sync(write_all, stream + 1, chunk, abandon_on_cancel=True)
        except BrokenPipeError:
            self._stop(signal.SIGPIPE, driver)
            return False
        except OSError as error:
            message = f"Cannot pass the command's output on: {error.strerror}."
            self._write_error = SupervisorError(codes.UNAVAILABLE, message)
            self._stop(None, driver)
            return False
        return True


def terminal_size() -> tuple[int, int] | None:
    """The rows and columns of our own terminal, if we have one and it knows them."""
    with contextlib.suppress(OSError):
        if all(size := os.get_terminal_size(1)):
            return size.lines, size.columns
    return None


@contextlib.contextmanager
def _raw(fd: int) -> Iterator[None]:
    """Echo, line editing and Ctrl-C are left to the command's own terminal."""
    if not os.isatty(fd):
        yield
        return
    mode = termios.tcgetattr(fd)
    tty.setraw(fd, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # it has hung up
            termios.tcsetattr(fd, termios.TCSANOW, mode)


async def _type(fd: int, job: Job[bytes]) -> None:
    with contextlib.suppress(SupervisorError):  # it has ended
        while keys := await trio.to_thread.run_sync(_read, fd, abandon_on_cancel=True):
            await job.write(keys)
        await job.close_stdin()


def _read(fd: int) -> bytes:
    with contextlib.suppress(OSError):
        select.select([fd], [], [])
        return os.read(fd, _TYPED_BYTES)
    return b""
