"""The prompts and resources of all wrapped servers, side by side."""

import contextlib
from dataclasses import dataclass, field

import trio
from mcp import MCPError, types
from mcp.shared.uri_template import InvalidUriTemplate, UriTemplate

from supervisor._common.documents import Document
from supervisor._mcp import translate
from supervisor._mcp.backend import Backend
from supervisor._mcp.listing import Listing
from supervisor._mcp.sessions import Requester, is_modern
from supervisor._mcp.stdio import complain
from supervisor._mcp.wrapped import answers
from supervisor._mcp.wrapped.call import call_request
from supervisor._mcp.wrapped.relayer import Relayer
from supervisor.errors import SupervisorError

_LIST_SECONDS = 5  # for each server
_MOST_PAGES = 100
_RESOURCE_NOT_FOUND = -32002  # 2026-07-28 has no code of its own for that
_KEYS = {"prompts": "name", "resources": "uri", "resourceTemplates": "uriTemplate"}


@dataclass
class _Owners:
    """The package of each URI, and of each template. The first by name wins."""

    uris: dict[str, str] = field(default_factory=dict)
    templates: dict[str, str] = field(default_factory=dict)
    sole: str | None = None  # if no other package has resources

    def of(self, uri: str) -> str | None:
        if package := self.uris.get(uri) or self.templates.get(uri):
            return package
        for template, package in self.templates.items():
            with contextlib.suppress(InvalidUriTemplate):
                if UriTemplate.parse(template).match(uri) is not None:
                    return package
        return self.sole  # a tool's result may link to a resource that no list has


class Together:
    def __init__(self, backend: Backend, listing: Listing, relayer: Relayer) -> None:
        self._backend = backend
        self._listing = listing
        self._relayer = relayer
        self._owners = _Owners()

    def forget(self) -> None:
        self._owners = _Owners()

    async def answer(self, requester: Requester) -> Document:
        method, params = requester.method, requester.params
        if member := answers.LISTS.get(method):
            entries: dict[str, Document] = {}
            for package, its_entries in (await self._lists(requester, method)).items():
                for entry in its_entries:
                    if member == "prompts":
                        entry = entry | {"name": translate.mcp_name(f"{package}.{entry['name']}")}
                    entries.setdefault(entry[_KEYS[member]], entry)
            raise answers.shared_list(requester, {member: list(entries.values())})
        if method == "completion/complete":
            package, reference = await self._route(requester, params["ref"])
            params = params | {"ref": reference}
        else:
            package, params = await self._route(requester, params)
        return await self._relayer.result(package, requester, params)

    async def packages_of(self, requester: Requester, uris: list[str]) -> dict[str, str]:
        """Leaves out the URIs that no package has."""
        owners = self._owners
        if not all(map(owners.of, uris)):
            resources = await self._lists(requester, "resources/list")
            templates = await self._lists(requester, "resources/templates/list")
            owners.uris = _by_key(resources, "uri")
            owners.templates = _by_key(templates, "uriTemplate")
            owners.sole = next(iter(resources)) if len(resources) == 1 else None
        return {uri: package for uri in uris if (package := owners.of(uri))}

    async def package_of_uri(self, requester: Requester, uri: str) -> str:
        if package := (await self.packages_of(requester, [uri])).get(uri):
            return package
        code = types.INVALID_PARAMS if is_modern(requester.revision) else _RESOURCE_NOT_FOUND
        raise MCPError(code, f"No package has the resource {uri!r:.200}.", {"uri": uri})

    async def _route(self, requester: Requester, named: Document) -> tuple[str, Document]:
        """The package of a prompt or a resource, and what its server calls that."""
        if requester.method != "prompts/get" and named.get("type") != "ref/prompt":
            return await self.package_of_uri(requester, named["uri"]), named
        package, _, name = translate.own_name(named["name"]).partition(".")
        if package not in self._listing.wrapped:
            await self._listing.tools()
        if not name or package not in self._listing.wrapped:
            why = "A prompt is named PACKAGE__PROMPT, and its package must be serving."
            raise MCPError(types.INVALID_PARAMS, f"There is no prompt {named['name']!r}. {why}")
        return package, named | {"name": name}

    async def _lists(self, requester: Requester, method: str) -> dict[str, list[Document]]:
        """By package, for those that offer it. A server that fails does not hide the others."""
        lists: dict[str, list[Document]] = {}

        async def add(package: str) -> None:
            try:
                with trio.fail_after(_LIST_SECONDS):
                    introduction = await self._relayer.introduction(package, requester)
                    if method.partition("/")[0] in introduction.get("capabilities", {}):
                        lists[package] = []
                        await self._read_pages(package, requester, method, lists[package])
            except (SupervisorError, MCPError, trio.TooSlowError) as error:
                complain(f"{method} may lack those of {package}: {str(error) or 'it is too slow'}")

        await self._listing.tools()
        async with trio.open_nursery() as nursery:
            for package in self._listing.wrapped:
                nursery.start_soon(add, package)
        return dict(sorted(lists.items()))

    async def _read_pages(
        self, package: str, requester: Requester, method: str, entries: list[Document]
    ) -> None:
        member = answers.LISTS[method]
        params = {"_meta": requester.params["_meta"]} if is_modern(requester.revision) else {}
        for _ in range(_MOST_PAGES):
            request = call_request(package, requester, method, params)
            page = answers.result_of(await self._backend.request(request))
            entries += [
                entry
                for entry in (page[member] if isinstance(page.get(member), list) else [])
                if answers.is_valid_entry(method, member, requester.revision, entry)
            ]
            if not (cursor := page.get("nextCursor")):
                return
            params = params | {"cursor": cursor}
        complain(f"{method} has only the first {_MOST_PAGES} pages of {package}")


def _by_key(lists: dict[str, list[Document]], key: str) -> dict[str, str]:
    return {entry[key]: package for package in reversed(lists) for entry in lists[package]}
