"""Finds or starts a runtime, and sends it requests."""

from supervisor._client import dial
from supervisor._client.dial import (
    Client,
    OnWait,
    connect,
    connect_if_running,
    environment,
    refuse_if_served,
)

__all__ = [
    "Client",
    "OnWait",
    "connect",
    "connect_if_running",
    "dial",
    "environment",
    "refuse_if_served",
]
