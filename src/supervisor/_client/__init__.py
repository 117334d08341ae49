"""Finds or starts a runtime, and sends it requests. It stays light, for the command line."""

from supervisor._client.connection import NotSent, OnProgress
from supervisor._client.dial import NoRuntime, refuse_if_served, remove_served_marker
from supervisor._client.reconnecting import ReconnectingClient
from supervisor._client.schedulers import ThreadScheduler, TrioScheduler, scheduler_of_running_loop

__all__ = [
    "NoRuntime",
    "NotSent",
    "OnProgress",
    "ReconnectingClient",
    "ThreadScheduler",
    "TrioScheduler",
    "refuse_if_served",
    "remove_served_marker",
    "scheduler_of_running_loop",
]
