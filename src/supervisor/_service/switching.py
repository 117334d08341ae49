"""The one way by which a version that someone asks for becomes active: through the gate."""

import contextlib
import dataclasses
from collections.abc import Awaitable, Callable

from supervisor._common.documents import Document
from supervisor._service.gating import Gating
from supervisor._service.package import Package
from supervisor._service.request import Request
from supervisor._service.warnings import warnings_about


@dataclasses.dataclass(frozen=True)
class Switched:
    package: str
    digest: str
    previous: str | None
    changed: bool
    ending_jobs: list[str]
    warnings: list[str]

    def as_json(self) -> Document:
        document = dataclasses.asdict(self)
        if not self.warnings:
            del document["warnings"]
        return document


async def switch_through_gate(
    gating: Gating,
    package: Package,
    kind: str,
    choose: Callable[[], Awaitable[str | None]],
    request: Request,
) -> Switched:
    """`choose` checks the terms and names the version, if any. It is asked anew after each wait."""
    cleared, has_gate_turn = None, False
    async with contextlib.AsyncExitStack() as stack:
        while True:
            async with package.turn():
                previous = package.standing.digest
                digest = await choose()
                if digest is None or digest == previous:
                    return Switched(package.name, previous or "", previous, False, [], [])
                stack.enter_context(gating.keeping(package.name, digest))
                if digest == cleared or not await gating.applies(package.name, kind, digest):
                    tools, jobs = await package.switch(kind, digest, request)
                    return Switched(
                        package.name, digest, previous, True, jobs, warnings_about(tools)
                    )
            if has_gate_turn:
                await gating.clear_for_promotion(package.name, digest, request.actor)
                cleared = digest
            else:  # kept to the end, so that the contract that was passed stays in force
                await stack.enter_async_context(package.gate_turn)
                has_gate_turn = True
