"""One package as the whole server. If it wraps one, a client sees that server as it is."""

from mcp import MCPError, types
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from supervisor._api import calls
from supervisor._common.documents import Document
from supervisor._mcp.backend import Backend
from supervisor._mcp.sessions import Requester, is_modern
from supervisor._mcp.stdio import complain
from supervisor._mcp.wrapped import answers
from supervisor._mcp.wrapped.call import call_request
from supervisor._mcp.wrapped.relayer import Relayer
from supervisor.errors import SupervisorError

_LISTS = ("tools", "prompts", "resources")
_TASKS = "io.modelcontextprotocol/tasks"


class Alone:
    def __init__(self, package: str, backend: Backend, relayer: Relayer) -> None:
        self.package = package
        self._backend = backend
        self._relayer = relayer
        self._known: Document = {}  # replaced at each change, so that a late answer is lost with it

    def forget(self) -> None:
        self._known = {}

    async def is_wrapped(self) -> bool:
        """Raises if the package does not serve."""
        known = self._known
        if "is_wrapped" not in known:
            listed = await self._backend.request(calls.ToolsRequest(self.package))
            known["is_wrapped"] = self.package in listed.wrapped
        return bool(known["is_wrapped"])

    async def package_of_uri(self, _requester: Requester, _uri: str) -> str:
        return self.package

    async def packages_of(self, _requester: Requester, uris: list[str]) -> dict[str, str]:
        return dict.fromkeys(uris, self.package)

    async def answer(self, requester: Requester) -> Document:
        if not await self.is_wrapped():
            if requester.method in answers.LISTS:  # its client may have met a server before a swap
                return answers.with_defaults(
                    requester.method, {answers.LISTS[requester.method]: []}
                )
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found", requester.method)
        result = await self._relayer.result(self.package, requester, requester.params)
        return await self.signed(requester, result)

    async def signed(self, requester: Requester, result: Document) -> Document:
        """With the server's name, where the SDK would put ours."""
        if not is_modern(requester.revision):
            return result
        known = self._known
        if "info" not in known:
            try:
                introduction = await self._relayer.introduction(self.package, requester)
            except (SupervisorError, MCPError):  # the result matters more
                return result
            known["info"] = introduction.get("serverInfo")
        return answers.stamped(result, known["info"])

    async def introduce(self, requester: Requester, ours: Document) -> Document:
        """The answer to `initialize` or `server/discover`, given what it is for our own server.

        It does not fail for want of the package, since few clients would try again.
        """
        try:
            if not await self.is_wrapped():
                return ours | {"capabilities": {"tools": {"listChanged": True}}}
            request = call_request(self.package, requester, requester.method, requester.params)
            theirs = answers.result_of(await self._backend.request(request))
        except (SupervisorError, MCPError) as error:
            complain(f"{self.package} is not serving: {error}")
            return ours | {"instructions": f"{self.package} is not serving yet: {error!s:.2000}"}
        theirs = theirs | {"capabilities": _as_we_serve_them(theirs.get("capabilities") or {})}
        if requester.method == "initialize":
            return theirs | {"protocolVersion": ours["protocolVersion"]}
        if "supportedVersions" not in theirs:
            rest = answers.without(theirs, "protocolVersion", "serverInfo")
            info = theirs.get("serverInfo", {})
            theirs = answers.stamped(answers.with_defaults(requester.method, rest), info)
        return {"supportedVersions": list(MODERN_PROTOCOL_VERSIONS)} | theirs


def _as_we_serve_them(capabilities: Document) -> Document:
    """Any list may change with a swap. A task would outlive its call, and so be lost in one."""
    served = answers.without(capabilities, "tasks")
    if isinstance(extensions := served.get("extensions"), dict):
        served["extensions"] = answers.without(extensions, _TASKS)
    for name in _LISTS:
        if isinstance(served.get(name), dict):
            served[name] = served[name] | {"listChanged": True}
    return served
