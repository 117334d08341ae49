"""A worker: the process that runs one version of one package.

The runtime starts it with a socket as its stdin. The worker says `Hello`, receives the package's
source, and starts the event loop that the package has chosen. It runs the source and the `activate`
hook, and reports its tools. From then on it runs each call in a task of its own, or in a thread if
the tool is a plain `def`, until it is told to dispose or the socket closes. The code here is the
same for all of them; see `schedulers`.

A worker never starts a command itself. It runs the package's code, so it may crash, hang or be
killed at any instant, and could not promise to clean up. `ctx.exec` therefore sends a request to
the runtime, which owns the command and ends it with its call, whatever becomes of the worker.

Whatever a tool raises, even `SystemExit`, fails only that call. A call is answered only when its
function has ended, so the runtime can tell one that ignores its cancellation. A tool that blocks
the event loop is worse, since no message can be read. The runtime then sends the signal
`WHAT_BLOCKS`, whose handler names the tool, and replaces the worker.
"""

import contextvars
import io
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import trio

from supervisor._common.channel import Channel, Work
from supervisor._common.outcomes import NothingDone
from supervisor._engine import host_environment
from supervisor._version import VERSION
from supervisor._worker import faults, loader, protocol, steps, wrong_loop
from supervisor._worker.connection import Connection
from supervisor._worker.context import Context
from supervisor._worker.functions import Function
from supervisor._worker.link import RuntimeLink
from supervisor._worker.schedulers import EventLoop, Scope, ThreadScheduler, scheduled_by
from supervisor._worker.settings_class import declared_settings
from supervisor._worker.trio_loop import TrioLoop

# The name of the tool whose code is running. The tasks that a tool starts inherit it.
_running_tool = contextvars.ContextVar[str | None]("running_tool", default=None)


class Worker:
    def __init__(self, loop: EventLoop, connection: Connection, load: protocol.Load) -> None:
        self._loop = loop
        self._connection = connection
        self._send = connection.send
        self._link = RuntimeLink(connection, load)
        self._load = load
        self._workspace = Path(os.fsdecode(load.workspace))
        self._workspace_stat = os.stat(".")  # the workspace, as it was when we last entered it
        self._package = loader.LoadedPackage({}, None, None)
        self._calls: dict[int, tuple[Scope, Context]] = {}
        self._configured = loop.new_event()
        self._setting_values: dict[str, Any] = {}

    def serve(self) -> None:
        signal.signal(protocol.WHAT_BLOCKS, self._report_blocking_tool)
        with scheduled_by(self._loop):
            self._loop.run(self._start, self._handle, self._connection.close)

    def _handle(self, payload: bytes | None) -> Work | None:
        """Act on a message. If it needs a task of its own, return that work."""
        if payload is None:
            _exit_now()
        match message := protocol.decode_for_worker(payload):
            case protocol.RunTool():
                return self._begin(message)
            case protocol.CommandEnded() | protocol.JobAnswer():
                self._connection.deliver(message)
            case protocol.Cancel() if call := self._calls.get(message.id):
                scope, context = call
                context._cancel()
                scope.cancel()
            case protocol.Configure():
                self._setting_values = json.loads(message.values)
                self._configured.set()
            case protocol.Ping():
                self._send(protocol.Pong())
            case protocol.Dispose():
                return self._dispose
        return None

    def _report_blocking_tool(self, *_: object) -> None:
        """A signal handler, so it runs in the context of whichever task is blocking the loop."""
        if tool := _running_tool.get():
            self._connection.send_if_room(protocol.Blocked(tool))

    # Calls.

    def _begin(self, call: protocol.RunTool) -> Work | None:
        self._follow_workspace()
        context = Context(self._link, call.id, call.tool, self._workspace, call.env, call.key)
        context._origin = call.call_id, call.caller
        tool = self._package.tools.get(call.tool)
        in_thread = tool is not None and tool.info.needs_thread(call.step)
        scope = ThreadScheduler() if in_thread else self._loop.new_scope()
        # Register it before it starts, since the very next message may cancel it.
        self._calls[call.id] = (scope, context)
        if not isinstance(scope, ThreadScheduler):
            return partial(self._answer, call)
        try:
            _start_thread(scope, partial(self._answer, call))
        except (RuntimeError, MemoryError) as error:
            del self._calls[call.id]
            refusal = NothingDone(
                f"{call.tool} did not begin, because its worker could not start a thread for it "
                f"({error}). Try again when fewer calls are running."
            )
            self._send(protocol.ToolAnswer(call.id, None, faults.call_fault(call.tool, refusal)))
        return None

    async def _answer(self, call: protocol.RunTool) -> None:
        scope, context = self._calls[call.id]
        in_thread = isinstance(scope, ThreadScheduler)
        value = None
        if not in_thread:
            _running_tool.set(call.tool)
        try:
            with scope:
                if not scope.cancel_called:
                    value = await steps.perform(self._package.tools[call.tool], call, context)
            self._send(protocol.ToolAnswer(call.id, value, None))
        except BaseException as error:  # even SystemExit, so that the other calls go on
            if not in_thread:  # if the whole worker is going down, that is not this tool's error
                await self._loop.checkpoint_if_cancelled()
            who = f"The lookup of {call.tool}" if call.step == "reconcile" else call.tool
            advice = wrong_loop.advice(error, self._load, in_thread=in_thread)
            self._send(protocol.ToolAnswer(call.id, None, faults.call_fault(who, error, advice)))
        context._close()
        del self._calls[call.id]

    def _follow_workspace(self) -> None:
        """If the workspace was replaced by another folder at the same path, change into that."""
        try:
            workspace = os.stat(self._load.workspace)
            is_replaced = not os.path.samestat(workspace, self._workspace_stat)
            # If the package has changed to a folder of its own choice, leave it there.
            if is_replaced and os.path.samestat(os.stat("."), self._workspace_stat):
                os.chdir(self._workspace)
                self._workspace_stat = workspace
        except OSError:  # it is gone for now, which the call's commands will report
            pass

    # Loading, and the hooks.

    def _hook_context(self, hook: str) -> Context:
        name = f"{self._load.package}.{hook}"
        return Context(self._link, protocol.ACTIVATION, name, self._workspace, host_environment())

    async def _start(self) -> None:
        step, hook = "loading it", None
        context = self._hook_context("activate")
        try:
            self._package = loader.load(self._load)
            ready = protocol.encode(protocol.Ready([t.info for t in self._package.tools.values()]))
            if declared := declared_settings(self._load.package):
                self._send(protocol.WantSettings(declared.keys, declared.secret_keys))
                await self._loop.wait(self._configured)
                self._link.settings = declared.read(self._setting_values)
            step = "activate"
            if hook := self._package.activate:
                await self._run_hook(hook, context)
        except BaseException as error:
            advice = wrong_loop.advice(error, self._load, in_thread=bool(hook and hook.in_thread))
            self._send(faults.load_failure(step, error, advice))
        else:
            self._connection.send_encoded(ready)
        context._close()

    async def _dispose(self) -> NoReturn:
        context = self._hook_context("dispose")
        context._close()
        if hook := self._package.dispose:
            try:
                await self._run_hook(hook, context)
            except BaseException as error:
                advice = wrong_loop.advice(error, self._load, in_thread=hook.in_thread)
                print(f"dispose raised {faults.describe(error)}{advice}", file=sys.stderr)
        _exit_now()

    async def _run_hook(self, hook: Function, context: Context) -> None:
        if not hook.in_thread:
            await hook(context)
            return
        ended, errors = self._loop.new_event(), []

        async def run() -> None:
            try:
                await hook(context)
            except BaseException as error:
                errors.append(error)
            self._connection.end_if_forked_copy()
            self._loop.call_soon(ended.set)

        _start_thread(ThreadScheduler(), run)
        await self._loop.wait(ended)
        if errors:
            raise errors[0]


def _start_thread(
    scheduler: ThreadScheduler, work: Callable[[], Coroutine[Any, Any, None]]
) -> None:
    """trio's cache of threads needs no trio loop. It reuses an idle thread, and has no limit."""
    variables = contextvars.Context()  # so that nothing is left of the thread's last call
    trio.lowlevel.start_thread_soon(
        lambda: variables.run(scheduler.run, work()), lambda outcome: outcome.unwrap()
    )


def _exit_now() -> NoReturn:
    """Skip the usual shutdown, which would wait for any thread that the package has started."""
    os._exit(0)


def _greet(channel: Channel) -> protocol.Load:
    """This comes before any event loop, since the answer says which one to start."""
    channel.begin_send(protocol.encode(protocol.Hello(os.getpid(), VERSION)))  # it fits at once
    while (payload := channel.frames.next()) is None:
        select.select([channel.socket], [], [])
        if not channel.receive_some():
            _exit_now()
    load = protocol.decode_for_worker(payload)
    assert isinstance(load, protocol.Load)
    return load


def _chosen_loop(load: protocol.Load, channel: Channel) -> EventLoop:
    if load.loop == "trio":
        return TrioLoop(channel)
    from supervisor._worker.asyncio_loop import AsyncioLoop  # importing asyncio slows a start

    return AsyncioLoop(channel)


def main() -> None:
    """The entry point. The runtime's socket arrives as stdin, which then becomes /dev/null."""
    channel = Channel(socket.socket(fileno=os.dup(0)))
    with open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), 0)
    # As a KeyboardInterrupt it would be blamed on whichever tool happened to be running.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the log is UTF-8, and takes any file name
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    load = _greet(channel)
    if load.wrap:
        from supervisor._worker.wrapping import WrappingWorker

        WrappingWorker(channel, load).serve()
    else:
        loop = _chosen_loop(load, channel)
        Worker(loop, Connection(channel, loop), load).serve()
