"""Sends a generation's calls to its replicas.

A call goes to the node that its caller names. Failing that, it goes where the package's jobs are,
since nothing says beforehand whether a tool will ask for one. Or else it goes to the least busy.

A call that has been sent is never sent again, unless its node says that the tool did not begin.
"""

import json
import time
from collections.abc import Callable

from supervisor._common import codes
from supervisor._common.outcomes import NotBegun
from supervisor._common.tasks import Notifier
from supervisor._fleet import Node, RemoteTask, least_busy
from supervisor._service.placement import messages
from supervisor._service.placement.replicas import Replicas
from supervisor._service.placement.site import Replica
from supervisor._service.placement.sites import Sites
from supervisor._service.workers import Generation, ToolCall
from supervisor._worker import protocol
from supervisor.errors import SupervisorError


class FleetCalls:
    def __init__(
        self,
        generation: Generation,
        sites: Sites,
        replicas: Replicas,
        changed: Notifier,
        on_end: Callable[[], None],
    ) -> None:
        self.started: dict[object, float] = {}  # of the calls under way, oldest first
        self._generation = generation
        self._sites = sites
        self._replicas = replicas
        self._changed = changed
        self._on_end = on_end

    async def run(self, wanted: ToolCall, step: protocol.Step) -> bytes:
        self._generation.raise_unless_serving(wanted.tool)
        key = object()
        self.started[key] = time.monotonic()
        try:
            while True:
                replica = self._choose(wanted) or await self._wait_for_replica(wanted)
                try:
                    return await self._run_on(replica, wanted, step)
                except NotBegun:
                    replica.is_ending = True
                    wanted.notes.digest = wanted.notes.node = None
                    self._raise_if_replaced(wanted)
        finally:
            del self.started[key]
            self._on_end()

    async def _run_on(self, replica: Replica, wanted: ToolCall, step: protocol.Step) -> bytes:
        notes, session, generation = wanted.notes, replica.site.session, self._generation
        notes.digest, notes.node = generation.digest, session.name
        notes.mask = generation.settings.mask()
        request = messages.RunTool(
            replica.task.number,
            wanted.tool,
            step,
            wanted.arguments,
            wanted.texts,
            wanted.env.get(b"TRACEPARENT"),
            wanted.key,
            wanted.lenient,
            wanted.on_progress is not None,
            notes.id,
            notes.caller,
            notes.with_arguments,
            wanted.relay,
        )
        task = session.begin(request, f"a call of {wanted.tool}", wanted.on_progress)
        wanted.answer_server = task.tell
        session.load += 1
        try:
            await task.wait()
        finally:
            session.load -= 1
            answer = self._answer_of(task, replica, wanted)
        if answer.error:
            raise answer.error
        if answer.value is None:
            message = f"{wanted.tool} was stopped, as its fleet was closed. Check how far it got."
            raise SupervisorError(codes.SHUTTING_DOWN, message)
        return answer.value

    def _answer_of(self, task: RemoteTask, replica: Replica, wanted: ToolCall) -> messages.Answer:
        """A lost node and a survivor are raised here, in place of any cancellation."""
        answer: messages.Answer = task.result()
        if answer.commands:
            wanted.notes.add_from_node(answer.commands)
        if answer.is_stuck:
            wanted.on_stuck(replica)
        self._sites.host.survivors_on_nodes += answer.left_survivor
        if answer.left_survivor and answer.error and answer.error.code == codes.EXEC_CLEANUP:
            answer.error.details["node"] = replica.site.name
            raise answer.error
        return answer

    # Which replica.

    def _choose(self, wanted: ToolCall) -> Replica | None:
        if holder := self._holder_of_jobs(wanted):
            return holder if holder.takes_calls else None
        able = {each.site.name: each for each in self._replicas.taking_calls()}
        if wanted.node is not None:
            return able.get(wanted.node)
        # The steps of a keyed call stay together. If they took turns, two nodes would not share.
        if wanted.notes.node in able:
            return able[wanted.notes.node]
        session = least_busy(each.site.session for each in able.values())
        return able[session.name] if session else None

    def _holder_of_jobs(self, wanted: ToolCall) -> Replica | None:
        """One on a lost node counts until its lease has run out, since its jobs may run so long."""
        if wanted.node is not None:
            return None
        holders = [e for e in self._replicas if e.holds_jobs_of_tools and not e.is_set_aside]
        if len(holders) > 1:  # callers have named nodes, or have started their first jobs at once
            words = _texts_in(wanted)
            holders = [each for each in holders if each.jobs.held_by_tools & words] or holders
        return max(holders, key=lambda each: each.last_job_start, default=None)

    async def _wait_for_replica(self, wanted: ToolCall) -> Replica:
        while True:
            self._raise_if_replaced(wanted)
            if replica := self._choose(wanted):
                return replica
            nodes = self._sites.nodes.matching(wanted.node)
            if not (self._holder_of_jobs(wanted) or any(map(self._may_soon_serve, nodes))):
                raise self._refusal(wanted, nodes)
            await self._changed.wait()

    def _refusal(self, wanted: ToolCall, nodes: list[Node]) -> NotBegun:
        why = self._sites.nodes.why_none(list(map(self._why_not, nodes)))
        details = {} if wanted.node is None else {"node": wanted.node}
        return NotBegun(codes.UNAVAILABLE, f"{wanted.tool} did not begin. {why}", **details)

    def _raise_if_replaced(self, wanted: ToolCall) -> None:
        """A call that has reached no worker yet belongs to the version that is active now."""
        if self._generation.state not in ("active", "canary"):
            message = f"{wanted.tool} did not begin, because its version was replaced. Try again."
            raise NotBegun(codes.UNAVAILABLE, message)

    def _may_soon_serve(self, node: Node) -> bool:
        site = self._sites.of(node)
        if site and site.is_usable:
            place = self._replicas.places.get(site)
            return not (place and place.cannot_start)
        return self._sites.may_soon_be_usable(node)

    def _why_not(self, node: Node) -> str:
        site = self._sites.of(node)
        place = self._replicas.places.get(site) if site and site.is_usable else None
        if place and place.failure:
            return f"{node.name} cannot start {self._generation.package}: {place.failure.cause}"
        return self._sites.why_unusable(node)


def _texts_in(call: ToolCall) -> set[str]:
    """Every string among its arguments, at any depth."""
    texts, parts = {text for _, text in call.texts}, [json.loads(call.arguments)]
    for part in parts:  # it grows meanwhile
        if isinstance(part, list | dict):
            parts += part.values() if isinstance(part, dict) else part
        elif isinstance(part, str):
            texts.add(part)
    return texts
