"""The packages' tools for `tools/list`. Clients drop a server whose list fails or never comes."""

import contextlib
from collections.abc import Callable

import trio

from supervisor._api import calls, runtime
from supervisor._common.documents import Document
from supervisor._mcp.backend import Backend
from supervisor._mcp.stdio import complain
from supervisor.errors import SupervisorError

# Together they stay well within the 10 s that Codex waits.
_PATIENCE_SECONDS = 5
_PARTIAL_LIST_SECONDS = 2


class Listing:
    def __init__(self, backend: Backend, on_change: Callable[[], None]) -> None:
        self._backend = backend
        self._on_change = on_change
        self._partial: list[Document] = []
        self._partial_given = trio.Event()
        self.wrapped: set[str] = set()  # the packages that were wrapped servers when last listed

    async def tools(self) -> list[Document]:
        """Leaves out the packages that are slow to start, for `follow_up` to announce."""
        try:
            with trio.move_on_after(_PATIENCE_SECONDS):
                return await self._tools_of(None)
        except SupervisorError as error:
            # `list_tools` gives an agent this error, and reaching a runtime is announced.
            complain(f"no package's tools are listed: {error}")
            return []
        self._partial = await self._of_running_packages()
        self._partial_given.set()
        return self._partial

    async def follow_up(self) -> None:
        """Until cancelled."""
        while True:
            await self._partial_given.wait()
            self._partial_given = trio.Event()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._announce_packages_as_they_start)
                with contextlib.suppress(SupervisorError):
                    self._announce_if_changed(await self._tools_of(None))
                nursery.cancel_scope.cancel()

    async def _announce_packages_as_they_start(self) -> None:
        """Only a few start at once, so the last may be minutes behind the first."""
        while True:
            await trio.sleep(_PATIENCE_SECONDS)
            self._announce_if_changed(await self._of_running_packages())

    def _announce_if_changed(self, tools: list[Document]) -> None:
        if tools != self._partial:
            self._partial = tools
            self._on_change()

    async def _tools_of(self, package: str | None) -> list[Document]:
        listed = await self._backend.request(calls.ToolsRequest(package))
        others = self.wrapped - {package} if package else set()
        self.wrapped = others | set(listed.wrapped)
        return [tool.to_json() for tool in listed.tools]

    async def _of_running_packages(self) -> list[Document]:
        tools = []
        with trio.move_on_after(_PARTIAL_LIST_SECONDS), contextlib.suppress(SupervisorError):
            generations = (await self._backend.request(runtime.ProcessesRequest())).generations
            for package in {each.package for each in generations if each.state == "active"}:
                with contextlib.suppress(SupervisorError):  # stopped since
                    tools += await self._tools_of(package)
        return sorted(tools, key=lambda tool: tool["name"])
