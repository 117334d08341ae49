"""Hears what wrapped servers say outside any call."""

import contextlib
from collections.abc import Callable

import trio

from supervisor._api import calls, relaying
from supervisor._common.documents import Document
from supervisor._mcp.backend import Backend
from supervisor.errors import SupervisorError


class Notices:
    """`on_gap` is called when it hears again, after a time in which it may have missed some."""

    def __init__(
        self, backend: Backend, on_notice: Callable[[Document], None], on_gap: Callable[[], None]
    ) -> None:
        self._backend = backend
        self._on_notice = on_notice
        self._on_gap = on_gap
        self._worth_trying = trio.Event()
        self._tried = trio.Event()

    def note_runtime_news(self) -> None:
        """Only then does it try again, so that it never starts a runtime of its own accord."""
        self._worth_trying.set()

    async def wait_for_first_try(self) -> None:
        """So that what a request makes a server say is not missed."""
        if not self._tried.is_set():
            await self._tried.wait()

    async def listen(self) -> None:
        """Until cancelled."""
        while True:
            self._worth_trying = trio.Event()
            with contextlib.suppress(SupervisorError):  # no runtime, or one of an earlier release
                await self._backend.request(relaying.ListenRequest(), self._hear)
            self._tried.set()
            await self._worth_trying.wait()

    async def _hear(self, report: calls.Progress) -> None:
        if report.relayed:
            self._on_notice(report.relayed)
            await trio.lowlevel.checkpoint()  # lets the clients' queues drain during a burst
            return
        if self._tried.is_set():
            self._on_gap()
        self._tried.set()
