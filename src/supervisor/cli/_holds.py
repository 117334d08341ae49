"""`supervisor hold`, `renew` and `release`."""

import contextlib
import errno
import sys
from typing import Any

import click

from supervisor._api import holds
from supervisor._common.documents import to_the_second
from supervisor.cli import _units
from supervisor.cli._invocation import (
    Invocation,
    command,
    complete_package,
    reason_option,
    report_error,
)
from supervisor.errors import SupervisorError


def _described(hold: holds.HoldInfo) -> str:
    until = to_the_second(hold.expires_at)
    return f"{hold.holder} holds {', '.join(hold.packages)} until {until}."


@command("hold")
@click.argument(
    "packages", metavar="NAME...", nargs=-1, required=True, shell_complete=complete_package
)
@click.option("--as", "holder", required=True, metavar="WHO", help="Shown to whoever is refused.")
@click.option("--ttl", required=True, type=_units.duration, metavar="TIME", help="Such as 15m.")
@reason_option
def hold_command(invocation: Invocation, **terms: Any) -> int:
    """Claim packages for a rollout, and print a token.

    Until the hold ends, every change to them needs that as --token.
    """
    if sys.__stdout__ is None:
        raise OSError(errno.EBADF, "stdout is closed, so the token would be lost")
    with invocation.connect() as client:
        reply = invocation.ask_of(client, "Holding", holds.HoldRequest(**terms))
        invocation.answer(reply, reply.token)
        sys.stdout.flush()
        try:
            invocation.ask_of(client, "Holding", holds.ConfirmHoldRequest(reply.token))
        except SupervisorError as error:  # stdout has had its one document
            error.message = f"That token may not be valid; `renew` tells. {error.message}"
            report_error(error, as_json=False)
            return 1
    if not invocation.as_json:
        with contextlib.suppress(OSError):  # a failure now would say that there is no hold
            invocation.remark(_described(reply))
    return 0


@command("renew")
@click.argument("token")
@click.option("--ttl", type=_units.duration, metavar="TIME", help="From now. Default: as before.")
def renew_command(invocation: Invocation, token: str, ttl: float | None) -> None:
    """Extend a hold that has not expired."""
    reply = invocation.ask("Renewing", holds.RenewRequest(token, ttl))
    invocation.answer(reply, _described(reply))


@command("release")
@click.argument("target", metavar="TOKEN|NAME")
@click.option("--force", is_flag=True, help="Break the hold on the package NAME, with no token.")
@reason_option
def release_command(invocation: Invocation, target: str, force: bool, reason: str | None) -> None:
    """End a hold."""
    request = holds.ReleaseRequest(target, force, reason)
    reply = holds.released(request, invocation.ask("Releasing", request))
    hold = f"{reply.holder}'s hold on {', '.join(reply.packages)}"
    text = f"{'Broke' if force else 'Released'} {hold}."
    if not reply.changed:
        text = f"{hold} had already ended: {reply.state.replace('_', ' ')}."
    invocation.answer(reply, text)
