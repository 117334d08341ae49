"""What a node's agent does for a runtime: it runs generations as the runtime itself would.

Only the head knows which version is active. So here, every replica that is ready has the state
"canary", which is the one in which a generation takes both calls and pings.
"""

import contextlib
import os
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

import trio

from supervisor._api.calls import Progress
from supervisor._api.runtime import GenerationEntry
from supervisor._common import codes, job_records, limits
from supervisor._common.documents import Document
from supervisor._common.folder import remove_tree
from supervisor._common.location import Location, state_home
from supervisor._common.locks import LivenessLocks
from supervisor._common.outcomes import NotBegun
from supervisor._engine import Driver, host_environment
from supervisor._fleet import Agent, NodeTask
from supervisor._service.environments import Asker
from supervisor._service.observing import NotesOnNode
from supervisor._service.placement import messages, verdicts
from supervisor._service.placement.output import NodeOutput
from supervisor._service.workers import (
    Generation,
    GenerationRegistry,
    LocalGeneration,
    ToolCall,
    WorkerHost,
    describe,
)
from supervisor._store import files
from supervisor._worker import protocol
from supervisor.errors import SupervisorError

T = TypeVar("T")

_LOOK_AGAIN_SECONDS = 1


class NodeHost(WorkerHost):
    """Its state folder holds environments, unpacked files and the records of its jobs."""

    def __init__(
        self, task: NodeTask, request: messages.Serve, location: Location, liveness: LivenessLocks
    ) -> None:
        driver = Driver(limits.RUNNING_COMMANDS, limits.WAITING_COMMANDS, lease=task.agent.lease)
        super().__init__(
            location, liveness, driver, request.timings, location.environments, location.workspace
        )
        # Each stays for as long as the task of some replica holds it.
        self.versions = weakref.WeakValueDictionary[tuple[str, str], messages.Version]()
        self.output = NodeOutput(task.emit_unless_backed_up)
        self._task = task

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        return await _in_thread(partial(work, *arguments))

    def load(self, package: str, digest: str) -> bytes:
        _check_workspace(self.location.workspace)  # it may have gone since the node joined
        data = self.versions[package, digest].data
        if files.digest_of(data) != digest:
            message = f"{package}@{digest[:12]} did not match its digest when it reached the node."
            raise SupervisorError(codes.UNAVAILABLE, message)
        return data

    async def has_served(self, package: str, digest: str) -> bool:
        return self.versions[package, digest].has_served

    def log(self, event: str, **fields: object) -> None:
        self._task.emit(messages.Logged(event, fields))

    def write_output(self, package: str, chunk: bytes) -> None:
        self.output.write(package, chunk)

    def note_stopped_jobs(self, package: str, digest: str, names: list[str]) -> None:
        """The head learns of them from the end of their replica."""


class _NodeRegistry(GenerationRegistry[NodeHost]):
    """A replica's state does not show that the head has retired it. Only `Retired` does."""

    def __init__(self, host: NodeHost, agent: Agent) -> None:
        super().__init__(host)
        self._agent = agent

    def _is_in_service(self, generation: Generation) -> bool:
        tasks = (each for each in self._agent.tasks.values() if each.state is generation)
        is_retired = any(isinstance(told, messages.Retired) for each in tasks for told in each.told)
        return super()._is_in_service(generation) and not is_retired


async def _in_thread(work: Callable[[], T]) -> T:
    try:
        return await trio.to_thread.run_sync(work)
    except (OSError, RuntimeError) as error:  # RuntimeError: no thread could be started
        raise SupervisorError(
            codes.UNAVAILABLE, f"it cannot use its state folder: {error}"
        ) from None


async def _serve(request: messages.Serve, task: NodeTask) -> None:
    generations = None
    with task.scope:
        generations = task.state = _NodeRegistry(await _open_host(request, task), task.agent)
        task.emit(messages.Serving(None))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(generations.host.output.keep_flushing)
            while True:
                await _obey(await task.receive(), generations.host)
    if generations:
        task.state, host = None, generations.host
        await _obey(messages.ShutdownBegun(0), host)
        await generations.dispose_all()
        host.output.flush()
        await host.driver.aclose()
        host.liveness.release()
        host.raise_unless_all_gone()


async def _open_host(request: messages.Serve, task: NodeTask) -> NodeHost:
    """It waits for what is missing, so that a node is used as soon as it has been mended."""
    told = None
    while True:
        try:
            location = await _in_thread(partial(_prepare_folder, request))
            return NodeHost(task, request, location, LivenessLocks(location.presence))
        except (OSError, SupervisorError) as error:
            problem = error.message if isinstance(error, SupervisorError) else str(error)
        if problem != told:
            task.emit(messages.Serving(told := problem))
        await trio.sleep(_LOOK_AGAIN_SECONDS)


def _check_workspace(path: str) -> None:
    if not os.path.isdir(path):
        message = f"it has no workspace. Make the folder {path} on it."
        raise SupervisorError(codes.UNAVAILABLE, message)


def _prepare_folder(request: messages.Serve) -> Location:
    _check_workspace(request.workspace)
    location = Location(request.workspace, os.path.join(state_home(), "nodes", request.folder_name))
    os.makedirs(location.state, 0o700, exist_ok=True)
    remove_tree(location.unpacked)
    return location


async def _obey(order: object, host: NodeHost) -> None:
    match order:
        case messages.ShutdownBegun():
            host.lifecycle.begin_closing(order.drain)
            host.environments.abandon(after=order.drain)
        case messages.CollectEnvironments():
            with contextlib.suppress(SupervisorError):  # or else the next time
                await host.run(partial(host.environments.collect, order.keep, dry_run=False))
                await host.run(partial(job_records.collect, host.location.jobs, dry_run=False))


def _state_of(number: int, task: NodeTask) -> Any:
    """That of an earlier task, or `None` if it has ended since the head named it."""
    earlier = task.agent.tasks.get(number)
    return earlier and earlier.state


async def _build_environment(request: messages.BuildEnvironment, task: NodeTask) -> None:
    if generations := _state_of(request.site, task):
        with task.scope:
            await generations.build_environment(request.version, Asker(host_environment()))


async def _describe(request: messages.Describe, task: NodeTask) -> dict[int, GenerationEntry]:
    """By the number of each replica."""
    generations = list(_state_of(request.site, task) or ())
    return {
        number: describe(each.state)
        for number, each in task.agent.tasks.items()
        if each.state in generations
    }


async def _run_replica(request: messages.StartReplica, task: NodeTask) -> messages.ReplicaEnded:
    generations: GenerationRegistry[NodeHost] | None = _state_of(request.site, task)
    if generations is None:
        return messages.ReplicaEnded(None, ())
    name = request.version.package, request.version.digest
    version = generations.host.versions.setdefault(name, request.version)
    version.has_served |= request.version.has_served
    reporter, priority = _Reporter(task), request.priority
    with task.scope:
        while True:
            generation = task.state = generations.start(
                *name, request.settings, priority, reporter.on_change
            )
            assert isinstance(generation, LocalGeneration)
            generation.on_jobs_changed = reporter.on_jobs_changed
            generation.on_announcement = partial(_announce, task)
            await generation.wait_disposed()
            if not await generation.wait_for_another_try():
                break
            priority = priority.of_next_try()
    generation.dispose()
    await generation.wait_disposed()
    return messages.ReplicaEnded(generation.failure, tuple(generation.job_names()))


class _Reporter:
    """Tells the head of each change in a replica, before any answer that may depend on it."""

    def __init__(self, task: NodeTask) -> None:
        self._task = task
        self._daemons_of_activation: set[Hashable] | None = None  # until it is ready

    def on_change(self, generation: Generation) -> None:
        assert isinstance(generation, LocalGeneration)
        if generation.state == "ready":
            assert generation.worker and generation.jobs
            generation.try_out()
            self._daemons_of_activation = generation.jobs.daemons()
            self.on_jobs_changed()
            keys = generation.declared_keys, generation.settings.secret_keys
            self._task.emit(messages.ReplicaReady(generation.tools, *keys, generation.worker.pid))
        elif generation.state == "draining":
            self._task.emit(messages.ReplicaSetAside())

    def on_jobs_changed(self) -> None:
        generation: LocalGeneration = self._task.state
        if generation.jobs and self._daemons_of_activation is not None:
            jobs = messages.ReplicaJobs(
                tuple(generation.job_names()),
                generation.has_running_jobs,
                max(generation.last_job_start, 0),
                frozenset(generation.jobs.held_by_tools.values()),
                bool(generation.jobs.daemons() - self._daemons_of_activation),
            )
            self._task.emit(jobs)


async def _ping(request: messages.Ping, task: NodeTask) -> bool:
    if generation := _state_of(request.replica, task):
        try:
            await generation.ping()
        except SupervisorError:
            if not request.is_canary:
                generation.dispose(verdicts.SILENT)
            raise
    return bool(generation and generation.can_swap_in)


async def _run_tool(request: messages.RunTool, task: NodeTask) -> messages.Answer:
    generation: LocalGeneration | None = _state_of(request.replica, task)
    if generation is None or generation.state != "canary":
        return messages.Answer(None, NotBegun(codes.UNAVAILABLE, "Its worker had just ended."))
    if not generation.tool_for(request.tool, is_relayed=bool(request.relay)):
        message = f"There is no tool {request.tool!r} on this node, although another node has it."
        return messages.Answer(None, SupervisorError(codes.NOT_FOUND, message))
    env = host_environment()
    if request.traceparent:
        env = env | {b"TRACEPARENT": request.traceparent}
    notes = NotesOnNode(request.call_id, request.caller, request.with_arguments)
    stuck_in: list[object] = []
    call = ToolCall(
        request.tool,
        request.arguments,
        request.texts,
        env,
        request.caller,
        notes,
        stuck_in.append,
        request.key,
        partial(_report_progress, task) if request.wants_progress else None,
        request.lenient,
        relay=request.relay,
    )
    task.on_told = lambda answer: call.answer_server and call.answer_server(answer)
    value, error, survivors = None, None, generation.host.cleanup_errors
    survivors_before = len(survivors)
    try:
        with task.scope:
            await trio.lowlevel.checkpoint_if_cancelled()
            value = await generation.call(call, request.step)
    except SupervisorError as raised:
        error = raised
    left_survivor = len(survivors) > survivors_before
    return messages.Answer(value, error, notes.noted(), bool(stuck_in), left_survivor)


def _report_progress(task: NodeTask, progress: Progress) -> None:
    if progress.relayed:
        _relay(task, progress, is_needed="id" in progress.relayed)
    else:
        task.emit_unless_backed_up(progress)


def _announce(task: NodeTask, message: Document, tools: list[protocol.ToolInfo] | None) -> None:
    _relay(task, messages.ReplicaAnnouncement(message, tools), is_needed=tools is not None)


def _relay(task: NodeTask, event: object, *, is_needed: bool) -> None:
    if is_needed or task.agent.link.backlog < limits.RELAY_BACKLOG_BYTES:
        task.emit(event)


NODE_HANDLERS: dict[type, Any] = {
    messages.Serve: _serve,
    messages.BuildEnvironment: _build_environment,
    messages.Describe: _describe,
    messages.StartReplica: _run_replica,
    messages.Ping: _ping,
    messages.RunTool: _run_tool,
}
