"""A worker's event loop, on asyncio. `schedulers` says what each method is for.

asyncio differs from trio in three ways that matter here. A cancellation is raised only once, so a
shield has to catch it, and raise it afterwards. A task that is cancelled before its first step
never runs, and could not answer its call. And `SystemExit` or `KeyboardInterrupt` in any task
leaves the loop, which therefore has to be entered again.
"""

import asyncio
import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from supervisor._common import codes
from supervisor._common.channel import MessageSocket, Work
from supervisor._worker import faults
from supervisor.errors import ExecError


class _TaskScope:
    def __init__(self) -> None:
        self.cancel_called = False
        self._task: asyncio.Task[Any] | None = None

    def cancel(self) -> None:
        self.cancel_called = True
        if self._task:
            self._task.cancel()

    def __enter__(self) -> None:
        self._task = asyncio.current_task()

    def __exit__(self, kind: object, error: object, traceback: object) -> bool:
        self._task = None
        return self.cancel_called and isinstance(error, asyncio.CancelledError)


class AsyncioLoop:
    cancellation = asyncio.CancelledError

    def __init__(self, connection: MessageSocket) -> None:
        self._connection = connection
        self._loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[None]] = set()  # the loop holds them only weakly
        # For each task that is inside a shield, the cancellation that it has put off, if any.
        self._shielded: dict[object, asyncio.CancelledError | None] = {}

    def run(
        self,
        start: Work,
        handle: Callable[[bytes | None], Work | None],
        on_crash: Callable[[], None],
    ) -> None:
        def on_readable() -> None:
            try:
                if not self._connection.receive_some():
                    handle(None)
                for payload in iter(self._connection.frames.next, None):
                    if work := handle(payload):
                        self._spawn(work)
            except BaseException:  # asyncio would log it, and go on with a message lost
                self._loop.remove_reader(self._connection.socket)
                traceback.print_exc()
                on_crash()

        asyncio.set_event_loop(self._loop)
        self._loop.add_reader(self._connection.socket, on_readable)
        self._spawn(start)
        while True:
            try:
                self._loop.run_forever()
            except (SystemExit, KeyboardInterrupt) as error:  # whoever awaits its task gets it too
                print(f"A task or a callback raised {faults.describe(error)}", file=sys.stderr)

    def _spawn(self, work: Work) -> None:
        async def run() -> None:
            try:
                await work()
            finally:
                self._tasks.discard(asyncio.current_task())  # a done callback costs a loop's turn

        # Not `create_task`: an eager task factory would begin a call before its `Cancel` is read.
        self._tasks.add(asyncio.Task(run(), loop=self._loop))

    def new_scope(self) -> _TaskScope:
        return _TaskScope()

    def call_soon(self, function: Callable[..., object], *arguments: object) -> None:
        self._loop.call_soon_threadsafe(function, *arguments)

    def send_rest(self, send_some: Callable[[], bool]) -> None:
        def on_writable() -> None:
            if send_some():
                self._loop.remove_writer(self._connection.socket)

        self._loop.add_writer(self._connection.socket, on_writable)

    def call_first_in_fork(self, function: Callable[[], object]) -> None:
        # asyncio has no public way to go ahead of the other tasks that are ready to run.
        self._loop._ready.appendleft(asyncio.Handle(function, (), self._loop))  # type: ignore[attr-defined]

    def new_event(self) -> asyncio.Event:
        return asyncio.Event()

    async def wait(self, event: asyncio.Event) -> None:
        while not event.is_set():
            try:
                await event.wait()
            except asyncio.CancelledError as error:
                if (task := asyncio.current_task()) not in self._shielded:
                    raise
                self._shielded[task] = error

    @contextlib.contextmanager
    def shield(self) -> Iterator[None]:
        task = asyncio.current_task()
        if task in self._shielded:
            yield
            return
        self._shielded[task] = None
        # A scope of anyio's would cancel us at every turn of the loop, and use a whole core.
        anyio: Any = sys.modules.get("anyio")
        try:
            with anyio.CancelScope(shield=True) if anyio else contextlib.nullcontext():
                yield
        except ExecError as error:
            if error.code == codes.EXEC_CLEANUP:  # it takes the place of a cancellation
                self._shielded[task] = None
            raise
        finally:
            if cancellation := self._shielded.pop(task):
                raise cancellation

    async def checkpoint_if_cancelled(self) -> None:
        """asyncio cancels a task only while it waits."""

    async def checkpoint(self, *, call_is_cancelled: bool = False) -> None:
        await asyncio.sleep(0)
        if call_is_cancelled:
            raise asyncio.CancelledError
