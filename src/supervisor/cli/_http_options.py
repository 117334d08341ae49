"""The options with which `serve` listens for HTTP."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import click

from supervisor._common import codes, extras
from supervisor.errors import SupervisorError

_Command = TypeVar("_Command", bound=Callable[..., Any])

_FILE = click.Path(dir_okay=False)
_OPTIONS = (
    click.option("--http", metavar="HOST:PORT", help="Serve MCP, metrics and the console there."),
    click.option("--tls-cert", type=_FILE, help="The certificate chain for HTTPS, as PEM."),
    click.option("--tls-key", type=_FILE, help="Its private key, as PEM."),
    click.option("--behind-proxy", is_flag=True, help="A proxy ends TLS, so allow any address."),
    click.option(
        "--allow-host",
        "allowed_hosts",
        metavar="NAME",
        multiple=True,
        help="A DNS name by which HTTP clients reach this server. May be repeated.",
    ),
    click.option(
        "--allow-manage",
        is_flag=True,
        help="Let HTTP clients define, promote and roll back packages, and so run any code as you.",
    ),
)


def http_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def http_server(http: str | None, **choices: Any) -> Callable[..., Awaitable[None]] | None:
    if http is None:
        if any(choices.values()):
            raise click.UsageError(
                "--tls-cert, --tls-key, --behind-proxy, --allow-host and --allow-manage go with "
                "--http HOST:PORT."
            )
        return None
    if advice := extras.missing("mcp"):
        raise SupervisorError(codes.UNAVAILABLE, advice)
    from supervisor._mcp.http import HttpOptions, serve_http

    return partial(serve_http, HttpOptions(http, **choices))
