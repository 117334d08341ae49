"""What a client can ask of the runtime. Each public method is one `op`."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable
from types import EllipsisType
from typing import Any

import msgspec
import trio

from supervisor import _checks
from supervisor._documents import error_document
from supervisor.exec._command import Command
from supervisor.exec._options import encode_environment, host_environment
from supervisor.runtime._api import actor, encode_arguments
from supervisor.runtime._changer import Changer, Request
from supervisor.runtime._core import Core
from supervisor.runtime._generation import Generation
from supervisor.sdk._protocol import Progress
from supervisor.sdk._schemas import describes_object
from supervisor.store.source import normalise

Document = dict[str, Any]


class Peer:
    """What the runtime knows of one client."""

    def __init__(self, *, serving: bool) -> None:
        self.serving = serving
        self.actor = actor("cli")
        self.env: dict[bytes, bytes] = {}
        self.requests: dict[object, trio.CancelScope] = {}


class Operations:
    """For one request. `report` sends its client a progress document."""

    def __init__(self, core: Core, peer: Peer, report: Callable[..., None]) -> None:
        self._core = core
        self._peer = peer
        self._report = report

    async def introduce(self, door: str, env: dict[str, str]) -> Document:
        """For a client that stays: its door, and the environment of calls that bring none."""
        self._peer.actor, self._peer.env = actor(door), encode_environment(env)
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
        return {}

    async def call(
        self,
        tool: str,
        arguments: object,
        texts: list[list[str]],
        env: dict[str, str] | None,
        timeout: float | EllipsisType | None = ...,
        describe: bool = False,
    ) -> Document:
        if texts:
            encode_arguments({"texts": texts})  # the same bounds hold for them
        own_env = self._peer.env if env is None else encode_environment(env)
        value, generation = await self._core.call(
            tool,
            encode_arguments(arguments),
            texts=[(name, text) for name, text in texts],
            env=host_environment() if self._peer.serving else own_env,
            timeout=timeout,
            on_progress=self._on_progress,
        )
        answer = {"value": value, "digest": generation.digest}
        if describe:  # by the version that answered, which may no longer be the active one
            schema = generation.tools[tool].output_schema
            answer["is_object"] = describes_object(schema) if schema else isinstance(value, dict)
        return answer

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

    async def stage(self, package: str, source: str) -> Document:
        data = _source_bytes(source)
        digest = await self._core.change(
            lambda changer: changer.stage(package, data, self._peer.actor)
        )
        return {"package": package, "digest": digest}

    async def promote(
        self,
        package: str,
        source: str | None,
        digest: str,
        expect: str | None,
        reason: str | None,
    ) -> Document:
        """Promotes `source` if it is given, else the staged `digest`."""
        request = Request(self._peer.actor, reason, expect)

        async def stage_and_promote(changer: Changer) -> Document:
            version = digest
            if source is not None:
                version = await changer.stage(package, _source_bytes(source), request.actor)
            return dataclasses.asdict(await changer.promote(package, version, request))

        return await self._core.change(stage_and_promote)

    async def rollback(
        self, package: str, to: str | None, expect: str | None, reason: str | None
    ) -> Document:
        request = Request(self._peer.actor, reason, expect)
        switched = await self._core.change(lambda changer: changer.rollback(package, to, request))
        return dataclasses.asdict(switched)

    async def start(self, package: str, reason: str | None) -> Document:
        await self._core.change(
            lambda changer: changer.start(package, Request(self._peer.actor, reason))
        )
        return {"package": package, "digest": (await self._core.started(package)).digest}

    async def stop(self, package: str, reason: str | None) -> Document:
        request = Request(self._peer.actor, reason)
        return await self._core.change(lambda changer: changer.stop(package, request))

    async def remove(self, package: str, expect: str | None, reason: str | None) -> Document:
        request = Request(self._peer.actor, reason, expect)
        return await self._core.change(lambda changer: changer.remove(package, request))

    async def gc(self, dry_run: bool) -> Document:
        return await self._core.change(
            lambda c: c.collect_garbage(self._peer.actor, dry_run=dry_run)
        )

    async def ps(self) -> Document:
        oldest_first = sorted(self._core.generations, key=lambda generation: -generation.age)
        return {"pid": os.getpid(), "generations": list(map(_describe, oldest_first))}

    async def shutdown(self, drain: float) -> Document:
        drain = _checks.seconds("drain", drain)
        # Once closing has begun the lock may be gone, and the marker a later `serve`'s.
        if not self._core.services.disposing:
            with contextlib.suppress(OSError):
                os.unlink(self._core.services.location.served_marker)
        await self._core.begin_shutdown(drain).result()
        return {"pid": os.getpid(), "stopped_jobs": self._core.services.jobs_stopped_at_exit}


def _source_bytes(source: str) -> bytes:
    return normalise(source.encode("latin-1"))  # one character a byte, whatever the encoding


def _describe(generation: Generation) -> Document:
    calls = [
        {
            "tool": call.name,
            "age": time.monotonic() - call.started,
            "commands": list(map(_describe_command, call.commands.values())),
        }
        for call in generation.calls.values()
        if call.commands or not call.ended
    ]
    jobs = generation.jobs.running() if generation.jobs else []
    worker = generation.worker
    return {
        "package": generation.package,
        "digest": generation.digest,
        "state": generation.state,
        "age": generation.age,
        "worker_pid": worker and worker.pid,
        "keeper_pid": worker and worker.command.keeper_pid,
        "calls": calls,
        "jobs": [{"name": name} | _describe_command(command) for name, command in jobs],
    }


def _describe_command(command: Command) -> Document:
    return {"argv": list(map(os.fsdecode, command.spec.argv)), "keeper_pid": command.keeper_pid}
