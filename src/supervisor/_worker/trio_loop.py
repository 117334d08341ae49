"""A worker's event loop, on trio. `schedulers` says what each method is for."""

import contextlib
from collections.abc import Callable

import trio

from supervisor._common.channel import Channel, Work


class _AfterTaskStep(trio.abc.Instrument):
    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self._function()


class TrioLoop:
    cancellation = trio.Cancelled
    new_event = staticmethod(trio.Event)
    new_scope = staticmethod(trio.CancelScope)
    wait = staticmethod(trio.Event.wait)
    checkpoint_if_cancelled = staticmethod(trio.lowlevel.checkpoint_if_cancelled)
    _token: trio.lowlevel.TrioToken  # once it runs

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def run(
        self,
        start: Work,
        handle: Callable[[bytes | None], Work | None],
        on_crash: Callable[[], None],
    ) -> None:
        async def next_work() -> Work:
            while True:
                if work := handle(await self._channel.receive()):
                    return work

        async def serve() -> None:
            self._token = trio.lowlevel.current_trio_token()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(start)
                nursery.start_soon(self._channel.serve, nursery, next_work)
                try:
                    await trio.sleep_forever()
                finally:  # some task has crashed
                    trio.lowlevel.notify_closing(self._channel.socket)
                    on_crash()

        trio.run(serve)

    def call_soon(self, function: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function, *arguments)

    def send_rest(self, send_some: Callable[[], bool]) -> None:
        self._channel.send_rest(send_some)

    def call_first_in_fork(self, function: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # forked from a thread, which runs no loop
            if trio.lowlevel.current_trio_token() is self._token:
                trio.lowlevel.add_instrument(_AfterTaskStep(function))

    def shield(self) -> trio.CancelScope:
        return trio.CancelScope(shield=True)

    async def checkpoint(self, *, call_is_cancelled: bool = False) -> None:
        await trio.lowlevel.checkpoint()
