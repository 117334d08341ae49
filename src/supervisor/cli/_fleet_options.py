"""The options with which `serve` and `exec` join a Ray cluster."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import click

from supervisor._common.limits import LEASE_SECONDS
from supervisor.cli import _units

_Command = TypeVar("_Command", bound=Callable[..., Any])


def fleet_options(purpose: str) -> Callable[[_Command], _Command]:
    ray = click.option("--ray", metavar="ADDRESS", help=purpose)
    lease = click.option(
        "--lease",
        type=_units.duration,
        metavar="TIME",
        help=f"How long a node that is cut off may go on working.  [default: {LEASE_SECONDS}s]",
    )
    unauthenticated = click.option(
        "--allow-unauthenticated", is_flag=True, help="Accept a cluster that has no token."
    )
    return lambda command: ray(lease(unauthenticated(command)))


class FleetChoice(NamedTuple):
    address: str
    lease: float
    allow_unauthenticated: bool

    @classmethod
    def of(
        cls, ray: str | None, lease: float | None, allow_unauthenticated: bool
    ) -> "FleetChoice | None":
        if ray is not None:
            return cls(ray, LEASE_SECONDS if lease is None else lease, allow_unauthenticated)
        if lease is not None or allow_unauthenticated:
            raise click.UsageError("--lease and --allow-unauthenticated go with --ray ADDRESS.")
        return None
