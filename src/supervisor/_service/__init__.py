"""The runtime: it admits work, and owns every package and worker."""

from supervisor._service.call import CallRequest
from supervisor._service.changer import Changer
from supervisor._service.core import DRAIN_SECONDS, Core, open_core
from supervisor._service.doors import actor, resolve
from supervisor._service.generation import Generation
from supervisor._service.request import Request
from supervisor._service.services import Log, Services

__all__ = [
    "DRAIN_SECONDS",
    "CallRequest",
    "Changer",
    "Core",
    "Generation",
    "Log",
    "Request",
    "Services",
    "actor",
    "open_core",
    "resolve",
]
