"""Generations, each a running instance of one version, with their workers, calls and jobs."""

from supervisor._service.workers.generation import CRASHES_TO_CONDEMN, Generation, OnAnnouncement
from supervisor._service.workers.host import WorkerHost
from supervisor._service.workers.local import LocalGeneration
from supervisor._service.workers.owners import Disposable, ToolCall
from supervisor._service.workers.process import Failure
from supervisor._service.workers.registry import GenerationRegistry, NeededOn, OnChange, describe
from supervisor._service.workers.runtime_host import RuntimeHost, asker_of
from supervisor._service.workers.start_queue import StartPriority
from supervisor._service.workers.states import Move

__all__ = [
    "CRASHES_TO_CONDEMN",
    "Disposable",
    "Failure",
    "Generation",
    "GenerationRegistry",
    "LocalGeneration",
    "Move",
    "NeededOn",
    "OnAnnouncement",
    "OnChange",
    "RuntimeHost",
    "StartPriority",
    "ToolCall",
    "WorkerHost",
    "asker_of",
    "describe",
]
