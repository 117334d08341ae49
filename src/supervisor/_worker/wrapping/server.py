"""A wrapped server as a whole: its sessions, its tools and its subscriptions.

A connection keeps to one era of MCP: 2026-07-28, or the revisions that begin with `initialize`.
A server that has both may act differently in each. So if it has chosen 2026-07-28 and an earlier
client comes, a second process is started for such clients. If that fails, the first serves all.
"""

import sys
from collections.abc import Callable

import trio

from supervisor._common.documents import Document
from supervisor._worker.wrapping.callers import Caller
from supervisor._worker.wrapping.process import Launch
from supervisor._worker.wrapping.session import (
    ENVELOPE,
    LEGACY,
    LOG_LEVELS,
    MODERN,
    ServerEnded,
    Session,
    result_of,
)
from supervisor.errors import SupervisorError

_SECOND_START_SECONDS = 30
_OWN_REQUEST_SECONDS = 5
_MOST_PAGES = 1000
_MOST_ROUNDS = 100
_ROUND_PAUSE_SECONDS = 0.05
_MOST_SUBSCRIPTIONS = 10_000
_INTERNAL_ERROR = -32603
_LISTS = ("toolsListChanged", "promptsListChanged", "resourcesListChanged")


class WrappedServer:
    """`on_crash` is told how a process that was in use has ended."""

    def __init__(
        self,
        nursery: trio.Nursery,
        launch: Launch,
        announce: Callable[[Document], None],
        on_crash: Callable[[str], None],
    ) -> None:
        self._nursery = nursery
        self._launch = launch
        self._announce = announce
        self._on_crash = on_crash
        self._sessions: list[Session] = []  # those in use
        self._running: set[Session] = set()
        self._ended = trio.Event()
        self._second_tried: trio.Event | None = None
        self._may_start_second = False
        self._subscribers: dict[str, set[object]] = {}  # by URI
        self._subscribing = trio.Lock()

    # Its processes.

    async def start(self, revision: str | None) -> None:
        """With a `revision`, one process serves all clients."""
        session = await self._start_process()
        try:
            if revision == LEGACY:
                await session.initialize()
            else:
                await session.discover(or_initialize=revision is None)
        except ServerEnded:
            if revision or not session.process.has_read_all:
                raise
            print("Starting it again, in case it was `server/discover` that it could not take.")
            session = await self._start_process()
            await session.initialize()
        self._sessions.append(session)
        self._may_start_second = session.is_modern and revision is None
        await self._follow_changes(session)

    async def _start_process(self) -> Session:
        session = Session(self._nursery, self._announce)
        await self._nursery.start(self._run, session)
        return session

    async def _run(self, session: Session, task_status: trio.TaskStatus[None]) -> None:
        self._running.add(session)
        try:
            await session.process.run(self._launch, task_status)
        finally:
            self._running.remove(session)
        if session in self._sessions:
            self._on_crash(session.process.ending)
        session.note_end()
        self._ended.set()

    async def _session_for(self, caller: Caller) -> Session:
        if not self._may_start_second or caller.relay.get("revision", MODERN) == MODERN:
            return self._sessions[0]
        if self._second_tried is None:
            self._second_tried = trio.Event()
            self._nursery.start_soon(self._start_second, self._second_tried)
        if not self._second_tried.is_set():
            await self._second_tried.wait()
        return self._sessions[-1]

    async def _start_second(self, tried: trio.Event) -> None:
        session = None
        try:
            with trio.fail_after(_SECOND_START_SECONDS):
                session = await self._start_process()
                await session.initialize()
            for uri in self._subscribers:  # with no wait, in which it could miss another
                session.begin("resources/subscribe", {"uri": uri}, None)
            self._sessions.append(session)
        except (ServerEnded, ValueError, OSError, SupervisorError, trio.TooSlowError) as error:
            print(f"One process serves all revisions: {error!r}", file=sys.stderr)
            if session:
                session.process.close()
        tried.set()

    async def aclose(self) -> None:
        self._sessions = []
        while self._running:
            self._ended = trio.Event()
            for session in self._running:
                session.process.close()
            await self._ended.wait()

    # Requests.

    async def tools(self) -> list[Document]:
        session, params = self._sessions[0], Document()
        tools: list[Document] = []
        for _ in range(_MOST_PAGES if session.offers("tools") else 0):
            page = result_of("tools/list", await session.request("tools/list", params, None))
            tools += page.get("tools") or []
            if not (cursor := page.get("nextCursor")):
                return tools
            params = {"cursor": cursor}
        if tools:
            raise ValueError(f"the server's list of tools has over {_MOST_PAGES} pages")
        return tools

    async def request(self, method: str, params: Document, caller: Caller) -> Document:
        """The server's `result` or `error`, and the `revision` in which it gave that."""
        session = await self._session_for(caller)
        is_modern_client = caller.relay.get("revision") == MODERN
        is_untouched = session.is_modern and is_modern_client
        if method == "initialize" or (method == "server/discover" and not is_untouched):
            answer = {"result": _introduction(session)}
        elif method in ("resources/subscribe", "resources/unsubscribe"):
            answer = await self._change_subscription(session, method, params, caller)
        elif session.is_modern and not is_modern_client:
            answer = await _answering_rounds(session, method, params, caller)
        else:
            await _widen_logging(session, caller.relay.get("log_level"))
            answer = await session.request(method, params, caller)
        return answer | {"revision": session.revision}

    # Subscriptions. Every process is told of them, since any may be the one that sees a change.

    async def _change_subscription(
        self, own: Session, method: str, params: Document, caller: Caller
    ) -> Document:
        uri, answer = str(params.get("uri")), Document(result={})
        async with self._subscribing:
            before = self._subscribers.get(uri, set())
            is_new = method == "resources/subscribe"
            after = before | {caller.client} if is_new else before - {caller.client}
            if after and not before and len(self._subscribers) >= _MOST_SUBSCRIPTIONS:
                return _error(f"The server has {_MOST_SUBSCRIPTIONS} subscriptions already.")
            if not (before and after) and not own.is_modern:
                # If this is cancelled, the server may or may not have the subscription.
                self._subscribers.pop(uri, None)
                answer = await own.request(method, params, caller)
                if is_new and "error" in answer:
                    return answer
            self._subscribers[uri] = after
            if not after:
                del self._subscribers[uri]
            if bool(before) != bool(after):
                await self._tell_others(own, method, uri)
        return answer

    async def _tell_others(self, own: Session, method: str, uri: str) -> None:
        """Each request is sent before the first wait, so that a cancellation leaves none out."""
        others = [each for each in self._sessions if not (each.is_modern or each is own)]
        told = [each.begin(method, {"uri": uri}, None) for each in others]
        await self._follow_changes(self._sessions[0])
        with trio.move_on_after(_OWN_REQUEST_SECONDS):
            for exchange in told:
                await exchange.settled.wait()

    async def _follow_changes(self, session: Session) -> None:
        """Under 2026-07-28 a server tells of changes only on request, and a request is for good."""
        offered = [each for each in session.greeting["capabilities"].values() if each]
        if not session.is_modern or not (offered or self._subscribers):
            return
        wanted = dict.fromkeys(_LISTS, True) | {"resourceSubscriptions": list(self._subscribers)}
        params = session.in_revision({"notifications": wanted}, None)
        earlier, session.acknowledged = session.listening, trio.Event()
        session.listening = session.begin("subscriptions/listen", params, None)
        session.listening.settled = session.acknowledged  # a refusal ends the wait too
        try:
            with trio.move_on_after(_OWN_REQUEST_SECONDS):
                await session.acknowledged.wait()
        finally:
            if earlier:
                session.cancel(earlier)


def _introduction(session: Session) -> Document:
    if not session.is_modern:
        return session.greeting
    greeting = session.greeting
    info = greeting.get("_meta", {}).get(f"{ENVELOPE}serverInfo") or greeting.get("serverInfo")
    kept = {key: greeting[key] for key in ("capabilities", "instructions") if greeting.get(key)}
    return {"capabilities": {}, "serverInfo": info or {"name": "server", "version": ""}} | kept


async def _widen_logging(session: Session, level: str | None) -> None:
    """The level of an earlier revision is for the whole connection, so the lowest must hold."""
    if session.is_modern or level not in LOG_LEVELS or not session.offers("logging"):
        return
    if session.log_level is None or LOG_LEVELS.index(level) < LOG_LEVELS.index(session.log_level):
        session.log_level = level
        with trio.move_on_after(_OWN_REQUEST_SECONDS):
            await session.request("logging/setLevel", {"level": level}, None)


async def _answering_rounds(
    session: Session, method: str, params: Document, caller: Caller
) -> Document:
    """For a client that knows no result which asks for input, and so must be sent requests."""
    added: Document = {}
    for _ in range(_MOST_ROUNDS):
        answer = await session.request(method, params | added, caller)
        result = answer.get("result", {})
        if result.get("resultType") != "input_required":
            return answer
        state = result.get("requestState")
        added = {} if state is None else {"requestState": state}
        for key, request in (result.get("inputRequests") or {}).items():
            reply = await caller.ask(request["method"], request.get("params"))
            if reply is None or "error" in reply:
                return reply or _error("The call has ended.")
            added.setdefault("inputResponses", {})[key] = reply["result"]
        if "inputResponses" not in added:
            await trio.sleep(_ROUND_PAUSE_SECONDS)
    return _error(f"The server still asked for input after {_MOST_ROUNDS} rounds.")


def _error(message: str) -> Document:
    return {"error": {"code": _INTERNAL_ERROR, "message": message}}
