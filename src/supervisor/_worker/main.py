"""A worker: the process that runs one version of one package.

The runtime starts it with a socket as its stdin. The worker says `Hello`, receives the package's
source, runs that and the `activate` hook, and reports its tools. From then on it runs each call in
a trio task of its own, until it is told to dispose or the socket closes.

A worker never starts a command itself. It runs the package's code, so it may crash, hang or be
killed at any instant, and could not promise to clean up. `ctx.exec` therefore sends a request to
the runtime, which owns the command and ends it with its call, whatever becomes of the worker.

Whatever a tool raises, even `SystemExit`, fails only that call. A tool that blocks the event loop
is another matter, since no message can be read. The runtime then sends the signal `WHAT_BLOCKS`,
whose handler names the tool, and replaces the worker.
"""

import contextlib
import contextvars
import io
import itertools
import json
import os
import signal
import socket
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import trio

from supervisor._common import codes
from supervisor._common.channel import Channel, Work
from supervisor._common.outcomes import Receipt
from supervisor._common.values import encode_value
from supervisor._engine import Spec, cleanup_error, host_environment, result_or_raise
from supervisor._result import ExecResult
from supervisor._version import VERSION
from supervisor._worker import faults, loader, protocol
from supervisor._worker.canonical import encode_canonical
from supervisor._worker.context import Context
from supervisor._worker.jobs import RemoteJobs
from supervisor._worker.settings_class import declared_settings
from supervisor.errors import SupervisorError

# The name of the tool whose code is running. The tasks that a tool starts inherit it.
_running_tool = contextvars.ContextVar[str | None]("running_tool", default=None)


class _PendingCommand:
    """A command that the runtime is running for this worker."""

    def __init__(self) -> None:
        self.arrived = trio.Event()
        self.end: protocol.CommandEnded | None = None


class Worker:
    def __init__(self, channel: Channel, load: protocol.Load) -> None:
        self._channel = channel
        self._load = load
        self._workspace = Path(os.fsdecode(load.workspace))
        self._workspace_stat = os.stat(".")  # the workspace, as it was when we last entered it
        self._package = loader.LoadedPackage({}, None, None)
        self._calls: dict[int, tuple[trio.CancelScope, Context]] = {}
        self._commands: dict[int, _PendingCommand] = {}
        self._command_ids = itertools.count()
        self.jobs = RemoteJobs(self._send, self._command_ids)
        self.settings: Any = None
        self._configured = trio.Event()
        self._setting_values: dict[str, Any] = {}

    async def serve(self) -> None:
        signal.signal(protocol.WHAT_BLOCKS, self._report_blocking_tool)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._start)
            nursery.start_soon(self._channel.serve, nursery, self._next_work)
            try:
                await trio.sleep_forever()
            finally:
                # Some task has crashed. Close the socket, so that the runtime ends this worker even
                # if a tool ignores its cancellation. No more replies can come, so wake all waiters.
                self._channel.close()
                for pending in self._commands.values():
                    pending.arrived.set()
                self.jobs.abandon()

    async def _next_work(self) -> Work:
        """Handle messages until one of them needs a task of its own, and return that work."""
        while True:
            if (payload := await self._channel.receive()) is None:
                _exit_now()
            if work := self._handle(protocol.decode_for_worker(payload)):
                return work

    def _handle(self, message: protocol.ToWorker) -> Work | None:
        match message:
            case protocol.CommandEnded():
                pending = self._commands.pop(message.id)
                pending.end = message
                pending.arrived.set()
            case protocol.JobAnswer():
                self.jobs.deliver(message)
            case protocol.RunTool():
                context = Context(
                    self, message.id, message.tool, self._workspace, message.env, message.key
                )
                # Register it before its task starts, since the very next message may cancel it.
                self._calls[message.id] = (trio.CancelScope(), context)
                return partial(self._answer, message)
            case protocol.Cancel() if message.id in self._calls:
                scope, context = self._calls[message.id]
                context._close()
                scope.cancel()
            case protocol.Configure():
                self._setting_values = json.loads(message.values)
                self._configured.set()
            case protocol.Ping():
                self._send(protocol.Pong())
            case protocol.Dispose():
                return self._dispose
        return None

    def _send(self, message: protocol.ToRuntime) -> None:
        self._channel.send(protocol.encode(message))

    def _report_blocking_tool(self, *_: object) -> None:
        """A signal handler, so it runs in the context of whichever task is blocking the loop."""
        if tool := _running_tool.get():
            self._send(protocol.Blocked(tool))

    def _follow_workspace(self) -> None:
        """If the workspace was replaced by another folder at the same path, change into that."""
        with contextlib.suppress(OSError):
            workspace = os.stat(self._workspace)
            is_replaced = not os.path.samestat(workspace, self._workspace_stat)
            # If the package has changed to a folder of its own choice, leave it there.
            if is_replaced and os.path.samestat(os.stat("."), self._workspace_stat):
                os.chdir(self._workspace)
                self._workspace_stat = workspace

    def _hook_context(self, hook: str) -> Context:
        name = f"{self._load.package}.{hook}"
        return Context(self, protocol.ACTIVATION, name, self._workspace, host_environment())

    async def _start(self) -> None:
        step = "loading it"
        context = self._hook_context("activate")
        try:
            self._package = loader.load(self._load)
            ready = protocol.encode(protocol.Ready([t.info for t in self._package.tools.values()]))
            if declared := declared_settings(self._load.package):
                self._send(protocol.WantSettings(declared.keys, declared.secret_keys))
                await self._configured.wait()
                self.settings = declared.read(self._setting_values)
            step = "activate"
            if self._package.activate:
                await self._package.activate(context)
        except BaseException as error:
            self._send(faults.load_failure(step, error))
        else:
            self._channel.send(ready)
        context._close()

    async def _answer(self, call: protocol.RunTool) -> None:
        scope, context = self._calls[call.id]
        value = None
        _running_tool.set(call.tool)
        self._follow_workspace()
        try:
            with scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                value = await _perform(self._package.tools[call.tool], call, context)
            self._send(protocol.ToolAnswer(call.id, value, None))
        except BaseException as error:  # even SystemExit, so that the other calls go on
            # If the whole worker is going down, do not report that as this tool's error.
            await trio.lowlevel.checkpoint_if_cancelled()
            who = f"The lookup of {call.tool}" if call.step == "reconcile" else call.tool
            self._send(protocol.ToolAnswer(call.id, None, faults.call_fault(who, error)))
        context._close()
        del self._calls[call.id]

    async def _dispose(self) -> NoReturn:
        context = self._hook_context("dispose")
        context._close()
        try:
            if self._package.dispose:
                await self._package.dispose(context)
        except BaseException as error:
            print(f"dispose raised {faults.describe(error)}", file=sys.stderr)
        _exit_now()

    async def run_command(self, call: int, spec: Spec) -> ExecResult[Any]:
        """Have the runtime run a command. Even if cancelled, it waits until the command is gone."""
        await trio.lowlevel.checkpoint_if_cancelled()
        command_id = next(self._command_ids)
        self._send(protocol.RunCommand(command_id, call, spec))
        pending = self._commands[command_id] = _PendingCommand()
        try:
            await pending.arrived.wait()
        except trio.Cancelled:
            self._send(protocol.StopCommand(command_id, call))
            with trio.CancelScope(shield=True):
                await pending.arrived.wait()
            outcome = pending.end and pending.end.outcome
            if outcome and (error := cleanup_error(spec, outcome)):
                raise error from None
            raise
        assert pending.end
        if pending.end.fault:
            raise pending.end.fault.error()
        assert pending.end.outcome
        return result_or_raise(spec, pending.end.outcome)

    def report_progress(
        self, call: int, done: float | None, total: float | None, message: str | None
    ) -> None:
        if not self._channel.backed_up:
            self._send(protocol.ReportProgress(call, done, total, message))


async def _perform(tool: loader.Tool, call: protocol.RunTool, context: Context) -> bytes:
    """Do the step that the runtime asks for (see `protocol.Step`), and return its JSON."""
    if call.step == "reconcile":
        return await _reconcile(tool, call, context)
    arguments = tool.signature.bind(call.arguments, call.texts, lenient=call.lenient)
    if call.step == "read":
        return tool.signature.canonical(arguments)
    return encode_value(call.tool, await tool.function(context, **arguments))


async def _reconcile(tool: loader.Tool, call: protocol.RunTool, context: Context) -> bytes:
    """Ask the tool's lookup for a receipt. It counts only if it is for the call's arguments."""
    assert tool.lookup and call.key
    receipt: object = await tool.lookup(context, call.key)
    if receipt is None:
        return protocol.NO_RECEIPT
    if not (isinstance(receipt, Receipt) and isinstance(receipt.arguments, Mapping)):
        raise _unconfirmed(f"gave a {type(receipt).__name__}, not Receipt(arguments, value)")
    try:
        claimed = encode_canonical(dict(receipt.arguments))
    except (TypeError, ValueError, RecursionError) as error:
        raise _unconfirmed(f"gave a receipt whose arguments are not JSON: {error}") from None
    # The receipt may leave out a default, or have 2 where the call has 2.0.
    if claimed != call.arguments and not tool.signature.are_equivalent(call.arguments, claimed):
        raise _unconfirmed(f"found a receipt for other arguments, {claimed.decode():.500}")
    return encode_value(f"the lookup of {call.tool}", receipt.value, ran=False)


def _unconfirmed(what: str) -> SupervisorError:
    return SupervisorError(codes.OUTCOME_UNKNOWN, f"The lookup {what}.")


def _exit_now() -> NoReturn:
    """Skip the usual shutdown, which would wait for any thread that the package has started."""
    os._exit(0)


class _EndForkedCopy(trio.abc.Instrument):
    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        os.write(2, b"A forked child was ended: it must leave by exec or os._exit().\n")
        os._exit(1)


def _disown_fork(peer: socket.socket) -> None:
    """Runs in the child of a fork, which shares the worker's socket and its epoll instance.

    The child must neither send messages nor take the worker's events. So it loses the socket, and
    is ended if it returns to the event loop.
    """
    peer.close()
    with contextlib.suppress(RuntimeError):  # forked from a thread, which runs no loop
        trio.lowlevel.add_instrument(_EndForkedCopy())


async def _run(peer: socket.socket) -> None:
    channel = Channel(peer)
    channel.send(protocol.encode(protocol.Hello(os.getpid(), VERSION)))
    if (payload := await channel.receive()) is not None:
        load = protocol.decode_for_worker(payload)
        assert isinstance(load, protocol.Load)
        await Worker(channel, load).serve()


def main() -> None:
    """The entry point. The runtime's socket arrives as stdin, which then becomes /dev/null."""
    peer = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), 0)
    os.register_at_fork(after_in_child=lambda: _disown_fork(peer))
    # As a KeyboardInterrupt it would be blamed on whichever tool happened to be running.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the log is UTF-8, and takes any file name
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    trio.run(_run, peer)
