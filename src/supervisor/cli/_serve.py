"""`supervisor serve` and `supervisor shutdown`."""

import contextlib
import os
import sys
from collections.abc import Callable

import click

from supervisor.cli import _units
from supervisor.cli._invocation import Invocation, command
from supervisor.control.client import connect_if_running
from supervisor.errors import SupervisorError
from supervisor.store import lock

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
def serve_command(invocation: Invocation, drain: float) -> None:
    """Keep the workspace's runtime up, in the foreground.

    SIGTERM, SIGINT or SIGHUP shuts it down; a second signal skips the drain. Logs go to stderr.
    """
    import trio

    from supervisor.control.daemon import serve

    trio.run(serve, invocation.location, drain, _logger())
    invocation.answer({"pid": os.getpid()}, lambda: None)


def _logger() -> Callable[..., None]:
    import structlog

    for_people = sys.stderr.isatty()
    # As its `repr`, no value can drive the terminal or begin a line of its own.
    console = structlog.dev.ConsoleRenderer(
        colors=not os.environ.get("NO_COLOR"), repr_native_str=True
    )
    logger = structlog.wrap_logger(
        structlog.PrintLogger(sys.stderr),
        [
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            console if for_people else structlog.processors.JSONRenderer(),
        ],
    )

    def log(event: str, **fields: object) -> None:
        shown = {name: value for name, value in fields.items() if value is not None}
        is_trouble = event.endswith(
            ("failed", "lost", "crashed", "rejected", "unavailable", "untrusted")
        )
        # A terminal that has hung up must not stop the shutdown that its SIGHUP began.
        with contextlib.suppress(OSError):
            (logger.warning if is_trouble else logger.info)(event, **shown)

    return log


@command("shutdown")
@_drain_option
def shutdown_command(invocation: Invocation, drain: float) -> None:
    """End the runtime, and return once no process of its remains.

    Afterwards commands start a runtime of their own again, even where `serve` was used.
    """
    answer: dict[str, object] = {"stopped_jobs": []}
    with connect_if_running(invocation.location) as client:
        try:
            if client:
                answer = invocation.ask_of(client, "Shutting down", "shutdown", drain=drain)
        except SupervisorError as error:
            if error.details.get("outcome") != "not_sent":  # else it has ended without being asked
                raise
    # A runtime removes the marker itself, unless it was asked too late or not at all.
    if not lock.holder(invocation.location.lock):
        _remove_marker(invocation.location.served_marker)
    if client:
        invocation.answer(
            answer | {"pid": client.pid}, f"The runtime (pid {client.pid}) has shut down."
        )
    else:
        invocation.answer(answer | {"pid": None}, "No runtime was running.")


def _remove_marker(marker: str) -> None:
    try:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(marker)
    except OSError as error:
        message = f"Cannot remove {marker}: {error.strerror}. Check the state folder."
        raise SupervisorError("STATE_WRITE_FAILED", message) from None
