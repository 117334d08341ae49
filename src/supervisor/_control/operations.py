"""What a client can ask of the runtime. Each public method is one `op`."""

import os
from collections.abc import Callable
from types import EllipsisType
from typing import Any

import msgspec
import trio

from supervisor._common import checks
from supervisor._common.arguments import encode_arguments
from supervisor._common.documents import Document, error_document
from supervisor._common.source import normalise
from supervisor._control import processes
from supervisor._control.peer import Peer
from supervisor._engine import encode_environment, host_environment
from supervisor._service import CallRequest, Changer, Core, Request, actor, resolve
from supervisor._store import holds
from supervisor._version import VERSION
from supervisor._worker import Progress, describes_object
from supervisor.errors import SupervisorError

Term = str | None


def unknown_request(how: str = "") -> SupervisorError:
    return SupervisorError(
        "UNAVAILABLE",
        f"This runtime, of release {VERSION}, does not know that request{how}. Restart it, or use "
        "a client of its release.",
    )


class Operations:
    """For one request. `report` sends its client a progress document."""

    def __init__(self, core: Core, peer: Peer, report: Callable[..., None]) -> None:
        self._core = core
        self._peer = peer
        self._report = report

    async def introduce(self, door: str, env: dict[str, str]) -> Document:
        """For a client that stays: its door, and the environment of calls that bring none."""
        self._peer.door, self._peer.actor = door, actor(door)
        self._peer.env = encode_environment(env)
        return {}

    async def cancel(self, request: int) -> Document:
        if scope := self._peer.requests.get(request):
            scope.cancel()
        return {}

    async def watch(self) -> Document:
        """Reports each change in what is served, and answers when a shutdown begins."""
        services = self._core.services
        while not services.closing:
            self._report({}, droppable=False)
            await services.news.wait()
        if error := self._core.fatal_error:  # nobody meant it to end, so a client may start another
            raise SupervisorError(error.code, error.message)
        return {}

    async def call(
        self,
        tool: str,
        arguments: object,
        texts: list[list[str]],
        env: dict[str, str] | None,
        timeout: float | EllipsisType | None = ...,
        describe: bool = False,
        key: str | None = None,
    ) -> Document:
        if texts:
            encode_arguments({"texts": texts})  # the same bounds hold for them
        own_env = self._peer.env if env is None else encode_environment(env)
        request = CallRequest(
            tool,
            encode_arguments(arguments),
            [(name, text) for name, text in texts],
            host_environment() if self._peer.serving else own_env,
            self._peer.actor,
            key,
            self._on_progress,
            lenient=self._peer.door == "mcp",
        )
        answer = await self._core.call(request, timeout)
        value = answer.value()
        document = {"value": value, "digest": answer.digest}
        if key is not None:
            document["replayed"] = answer.replayed
        if describe:  # by the version that answered, which may no longer be the active one
            schema = answer.info and answer.info.output_schema
            document["is_object"] = describes_object(schema) if schema else isinstance(value, dict)
        return document

    async def resolve(self, key: str, done: bool, value: object, **terms: Term) -> Document:
        return await resolve(self._core, key, done, value, self._request(terms))

    def _request(self, terms: dict[str, Term]) -> Request:
        """`terms` are a change's `reason`, `expect` and `token`."""
        if unknown := terms.keys() - {"reason", "expect", "token"}:
            raise unknown_request(f" (it takes no {min(unknown)!r})")
        return Request(self._peer.actor, **terms, heeds_holds=True)

    def _on_progress(self, progress: Progress) -> None:
        self._report({"done": progress.done, "total": progress.total, "message": progress.message})

    async def tools(self, package: str | None) -> Document:
        tools, broken = (
            (await self._core.tools(package), {}) if package else await self._core.all_tools()
        )
        documents = [msgspec.structs.asdict(info) for info in tools]
        for document in documents:
            if document["timeout"] == float("inf"):
                document["timeout"] = None
        stopped = sorted(name for name, error in broken.items() if error.details.get("stopped"))
        unavailable = {
            name: error_document(broken[name]) for name in sorted(broken.keys() - stopped)
        }
        return {"tools": documents, "stopped": stopped, "unavailable": unavailable}

    async def stage(self, package: str, source: str, **terms: Term) -> Document:
        data, request = _source_bytes(source), self._request(terms)
        digest = await self._core.change(lambda changer: changer.stage(package, data, request))
        return {"package": package, "digest": digest}

    async def promote(
        self, package: str, source: str | None, digest: str, **terms: Term
    ) -> Document:
        """Promotes `source` if it is given, else the staged `digest`."""
        request = self._request(terms)

        async def stage_and_promote(changer: Changer) -> Document:
            version = digest
            if source is not None:
                await changer.check_fence(package, request)  # a refusal stages nothing either
                version = await changer.stage(package, _source_bytes(source), request)
            return (await changer.promote(package, version, request)).as_json()

        return await self._core.change(stage_and_promote)

    async def rollback(self, package: str, to: str | None, **terms: Term) -> Document:
        request = self._request(terms)
        switched = await self._core.change(
            lambda changer: changer.rollback(package, to, request), is_remedy=True
        )
        return switched.as_json()

    async def start(self, package: str, **terms: Term) -> Document:
        return {"package": package, "digest": await self._core.start(package, self._request(terms))}

    async def stop(self, package: str, **terms: Term) -> Document:
        request = self._request(terms)
        return await self._core.change(lambda changer: changer.stop(package, request))

    async def remove(self, package: str, **terms: Term) -> Document:
        request = self._request(terms)
        return await self._core.change(lambda changer: changer.remove(package, request))

    async def check(self, package: str, source: str | None, digest: str, **terms: Term) -> Document:
        version, request = digest if source is None else _source_bytes(source), self._request(terms)
        return await self._core.change(lambda changer: changer.check(package, version, request))

    async def accept(self, evidence: str, **terms: Term) -> Document:
        request = self._request(terms)
        return await self._core.change(lambda changer: changer.gating.accept(evidence, request))

    async def set_contract(
        self, package: str, source: str, controls: list[list[str]], rules: Document, **terms: Term
    ) -> Document:
        data, request = _source_bytes(source), self._request(terms)
        bad = [(_source_bytes(text), test) for text, test in controls]
        return await self._core.change(
            lambda c: c.gating.set_contract(package, data, bad, request, **rules)
        )

    async def remove_contract(self, package: str, approve: bool, **terms: Term) -> Document:
        request = self._request(terms)
        return await self._core.change(
            lambda c: c.gating.remove_contract(package, request, approve=approve)
        )

    async def hold(self, packages: list[str], holder: str, ttl: float, **terms: Term) -> Document:
        """The hold is released when this client leaves, unless it has sent `confirm_hold`."""
        token, request = holds.new_token(), self._request(terms)
        self._peer.unconfirmed_tokens.add(token)
        with trio.CancelScope(shield=True):  # or the withdrawal could overtake the offer
            hold = await self._on_holds(holds.offer, token, packages, holder, ttl, **request.facts)
        return hold | {"token": token}

    async def confirm_hold(self, token: str) -> Document:
        """Part of the `hold` that was admitted, so it is taken during a drain too."""
        services = self._core.services
        if services.disposing:
            raise SupervisorError("SHUTTING_DOWN", "The runtime is shutting down.")
        await services.mutations.start(
            services.in_store, holds.confirm, services.store, token
        ).result()
        self._peer.unconfirmed_tokens.discard(token)
        return {}

    async def renew(self, token: str, ttl: float | None) -> Document:
        return await self._on_holds(holds.renew, token, ttl, self._peer.actor)

    async def release(self, target: str, force: bool, **terms: Term) -> Document:
        """`target` is a token or, with `force`, a package. Gives the hold as it was."""
        end = holds.break_hold if force else holds.release
        return await self._on_holds(end, target, **self._request(terms).facts)

    async def _on_holds(
        self, change: Callable[..., holds.Hold], *given: Any, **facts: Any
    ) -> Document:
        services = self._core.services
        hold = await self._core.change(
            lambda _: services.in_store(change, services.store, *given, **facts),
            is_remedy=change is not holds.offer,
        )
        services.log("hold", change=change.__name__, holder=hold.holder, packages=hold.packages)
        return hold.as_json()

    async def gc(self, dry_run: bool) -> Document:
        return await self._core.change(
            lambda c: c.collect_garbage(self._peer.actor, dry_run=dry_run)
        )

    async def ps(self) -> Document:
        return processes.describe(self._core.generations)

    async def shutdown(self, drain: float) -> Document:
        drain = checks.seconds("drain", drain)
        # Once closing has begun the lock may be gone, and the marker a later `serve`'s.
        if not self._core.services.disposing:
            self._core.services.store.unmark_served()
        await self._core.begin_shutdown(drain).result()
        return {"pid": os.getpid(), "stopped_jobs": self._core.services.jobs_stopped_at_exit}


def _source_bytes(source: str) -> bytes:
    return normalise(source.encode("latin-1"))  # one character a byte, whatever the encoding
