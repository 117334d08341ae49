"""Who has subscribed to which resource. The worker counts each client, so each is passed on."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple

from mcp import MCPError, types
from mcp.shared.subscriptions import ResourceUpdated

from supervisor._common.documents import Document
from supervisor._mcp.announcer import Announcer
from supervisor._mcp.backend import Backend
from supervisor._mcp.background import Background
from supervisor._mcp.sessions import Requester, Session
from supervisor._mcp.stdio import complain
from supervisor._mcp.wrapped import answers
from supervisor._mcp.wrapped.call import own_request
from supervisor.errors import SupervisorError

UPDATED = "notifications/resources/updated"
MOST_SUBSCRIPTIONS = 1000  # for one session, or one `subscriptions/listen`


class _Subscriber(NamedTuple):
    """A session, or else one `subscriptions/listen`."""

    client: str
    revision: str
    session: Session | None


class Subscriptions:
    def __init__(self, backend: Backend, background: Background, announcer: Announcer) -> None:
        self._backend = backend
        self._background = background
        self._announcer = announcer
        self._held: dict[_Subscriber, dict[str, str]] = {}  # the package of each URI
        self._listens = 0

    async def subscribe(self, package: str, requester: Requester) -> None:
        subscriber = _subscriber(requester)
        if requester.session and subscriber not in self._held:
            self._held[subscriber] = {}
            requester.session.at_end.push_async_callback(self._end, subscriber)
        await self._add(subscriber, package, requester.params["uri"])

    async def unsubscribe(self, requester: Requester) -> None:
        subscriber, uri = _subscriber(requester), requester.params["uri"]
        if package := self._held.get(subscriber, {}).pop(uri, None):
            await self._release(subscriber, {uri: package})

    @contextlib.asynccontextmanager
    async def listening(
        self, requester: Requester, packages: dict[str, str]
    ) -> AsyncIterator[None]:
        """`packages` has that of each URI. As in MCP, one that is refused just never fires."""
        self._listens += 1  # a connection may have several, which end apart
        subscriber = _Subscriber(f"{requester.id}/{self._listens}", requester.revision, None)
        if len(packages) > MOST_SUBSCRIPTIONS:
            raise _too_many()
        self._held[subscriber] = packages
        try:
            for uri, package in packages.items():
                with contextlib.suppress(MCPError, SupervisorError):
                    await self._send(subscriber, package, "resources/subscribe", uri)
            yield
        finally:
            await self._end(subscriber)

    def note_update(self, package: str, params: Document) -> None:
        """The resource may be a part of the one that was subscribed to."""
        uri = str(params.get("uri"))
        for subscriber, held in self._held.items():
            if subscriber.session and any(
                its_package == package and f"{uri}/".startswith(f"{whole.removesuffix('/')}/")
                for whole, its_package in held.items()
            ):
                subscriber.session.notify(UPDATED, params)
        if any(held.get(uri) == package for held in self._held.values()):
            self._announcer.tell_listeners(ResourceUpdated(uri))

    def renew(self, package: str | None) -> None:
        """After its server was replaced, or all were. Any resource may have changed with that."""
        for subscriber, held in self._held.items():
            if uris := [uri for uri in held if package in (held[uri], None)]:
                self._background.start(partial(self._renew, subscriber, held, uris))

    async def _renew(self, subscriber: _Subscriber, held: dict[str, str], uris: list[str]) -> None:
        for uri in uris:
            if not (package := held.get(uri)):
                continue
            try:
                await self._send(subscriber, package, "resources/subscribe", uri)
            except SupervisorError:  # it is not serving, and this is done again once it is
                continue
            except MCPError as error:
                complain(f"{package} refused to renew the subscription to {uri}: {error}")
            if uri not in held or subscriber not in self._held:  # it was given up meanwhile
                await self._release(subscriber, {uri: package})
            elif subscriber.session:
                subscriber.session.notify(UPDATED, {"uri": uri})
            else:
                self._announcer.tell_listeners(ResourceUpdated(uri))

    async def _add(self, subscriber: _Subscriber, package: str, uri: str) -> None:
        held = self._held[subscriber]
        is_new = uri not in held
        if is_new and len(held) >= MOST_SUBSCRIPTIONS:
            raise _too_many()
        held[uri] = package  # first, since an update or a swap may come before the answer
        try:
            await self._send(subscriber, package, "resources/subscribe", uri)
        except (MCPError, SupervisorError):
            if is_new:
                held.pop(uri, None)
            raise

    async def _end(self, subscriber: _Subscriber) -> None:
        if held := self._held.pop(subscriber):
            await self._background.finish(partial(self._release, subscriber, held))

    async def _release(self, subscriber: _Subscriber, held: dict[str, str]) -> None:
        for uri, package in held.items():
            with contextlib.suppress(MCPError, SupervisorError):  # nothing is passed on anyway
                await self._send(subscriber, package, "resources/unsubscribe", uri)

    async def _send(self, subscriber: _Subscriber, package: str, method: str, uri: str) -> None:
        request = own_request(package, subscriber.client, subscriber.revision, method, {"uri": uri})
        answers.result_of(await self._backend.request(request))


def _subscriber(requester: Requester) -> _Subscriber:
    return _Subscriber(requester.id, requester.revision, requester.session)


def _too_many() -> MCPError:
    return MCPError(types.INVALID_PARAMS, f"A client may have {MOST_SUBSCRIPTIONS} subscriptions.")
