"""Every operation of a runtime, declared once. It uses the standard library alone.

An operation is a request type, its reply type and, if Python programs may use it, a method. All
three stand together in the module of their topic. `Runtime` and both clients inherit the methods,
the command line and MCP send the requests, and the socket carries them as JSON.

To add an operation, declare it here, implement it in `_service` (or in `_queries`, if it only
reads the state folder), and give it a command in `cli`.
"""

from supervisor._api import (
    calls,
    contracts,
    descriptions,
    holds,
    monitoring,
    packages,
    relaying,
    runtime,
    settings,
    state,
    wire,
)
from supervisor._api.base import REQUEST_TYPES, Blocking, Done, ReplyT, Request, parse_request
from supervisor._api.records import EncodedArguments, Record

__all__ = [
    "REQUEST_TYPES",
    "Blocking",
    "Done",
    "EncodedArguments",
    "Operations",
    "Record",
    "ReplyT",
    "Request",
    "calls",
    "contracts",
    "descriptions",
    "holds",
    "monitoring",
    "packages",
    "parse_request",
    "relaying",
    "runtime",
    "settings",
    "state",
    "wire",
]


class Operations(
    calls.CallMethods,
    packages.PackageMethods,
    settings.SettingsMethods,
    contracts.ContractMethods,
    holds.HoldMethods,
    descriptions.DescriptionMethods,
    state.StateMethods,
    monitoring.MonitoringMethods,
    runtime.RuntimeMethods,
):
    """The methods that `Runtime` and the clients share."""
