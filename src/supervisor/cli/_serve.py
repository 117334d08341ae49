"""`supervisor serve` and `supervisor shutdown`."""

import contextlib
import os
import sys
from functools import partial
from typing import Any

import click

from supervisor._api import runtime
from supervisor._client import NoRuntime, NotSent, remove_served_marker
from supervisor._common.log_writer import LogWriter, write_all
from supervisor.cli import _units
from supervisor.cli._fleet_options import FleetChoice, fleet_options
from supervisor.cli._http_options import http_options, http_server
from supervisor.cli._invocation import Invocation, command, error_text
from supervisor.errors import SupervisorError

_drain_option = click.option(
    "--drain",
    type=_units.duration,
    default="10s",
    show_default=True,
    metavar="TIME",
    help="How long calls get to finish at shutdown.",
)


@command("serve")
@_drain_option
@click.option(
    "--record-arguments", is_flag=True, help="Keep each call's arguments in the record of calls."
)
@http_options
@fleet_options("Run the packages on the nodes of this Ray cluster.")
def serve_command(
    invocation: Invocation,
    drain: float,
    record_arguments: bool,
    ray: str | None,
    lease: float | None,
    allow_unauthenticated: bool,
    **http_choices: Any,
) -> int:
    """Keep the workspace's runtime up, in the foreground.

    SIGTERM, SIGINT or SIGHUP shuts it down; a second signal skips the drain. Logs go to stderr.
    """
    import trio

    from supervisor._control import serve

    serve_http = http_server(**http_choices)
    run = partial(serve, drain=drain, record_arguments=record_arguments, serve_http=serve_http)
    if choice := FleetChoice.of(ray, lease, allow_unauthenticated):
        from supervisor._fleet import open_ray_nodes

        run = partial(run, open_fleet=partial(open_ray_nodes, *choice))
    with contextlib.closing(_StderrLog()) as log:
        try:
            trio.run(lambda: run(invocation.location, log=log.event))
        except SupervisorError as error:
            if invocation.as_json:
                raise
            log.line(error_text(error))  # printing it could wait for ever
            return 1
    invocation.answer({"pid": os.getpid()}, lambda: None)
    return 0


class _StderrLog:
    """Never waits for whoever reads stderr. If they fall far behind, lines are dropped."""

    def __init__(self) -> None:
        import structlog

        # As its `repr`, no value can drive the terminal or begin a line of its own.
        console = structlog.dev.ConsoleRenderer(
            colors=not os.environ.get("NO_COLOR"), repr_native_str=True
        )
        self._renderer = structlog.wrap_logger(
            structlog.ReturnLogger(),
            [
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper(fmt="iso", utc=True),
                console if sys.stderr.isatty() else structlog.processors.JSONRenderer(),
            ],
        )
        self._encoding = sys.stderr.encoding
        self._writer = LogWriter(partial(write_all, sys.stderr.fileno()), self._describe_loss)

    def event(self, event: str, **fields: object) -> None:
        shown = {name: value for name, value in fields.items() if value is not None}
        is_trouble = event.endswith(
            (
                "failed",
                "lost",
                "unreachable",
                "crashed",
                "rejected",
                "unavailable",
                "untrusted",
                "withdrawn",
            )
        )
        self.line((self._renderer.warning if is_trouble else self._renderer.info)(event, **shown))

    def line(self, text: str) -> None:
        self._writer.add(self._encoded(text))

    def close(self) -> None:
        self._writer.close()

    def _describe_loss(self, lines: int, _size: int) -> bytes:
        return self._encoded(self._renderer.warning("log_lines_dropped", count=lines))

    def _encoded(self, line: str) -> bytes:
        return f"{line}\n".encode(self._encoding, "backslashreplace")


@command("shutdown")
@_drain_option
def shutdown_command(invocation: Invocation, drain: float) -> None:
    """End the runtime, and return once no process of its remains.

    Afterwards commands start a runtime of their own again, even where `serve` was used.
    """
    reply = runtime.ShutDown(None, [])
    with contextlib.suppress(NoRuntime), invocation.connect(if_running=True) as client:
        try:
            reply = invocation.ask_of(client, "Shutting down", runtime.ShutdownRequest(drain))
        except NotSent:  # it has ended without being asked
            reply = runtime.ShutDown(client.runtime_pid, [])
    remove_served_marker(invocation.location)
    ended = f"The runtime (pid {reply.pid}) has shut down."
    invocation.answer(reply, ended if reply.pid else "No runtime was running.")
