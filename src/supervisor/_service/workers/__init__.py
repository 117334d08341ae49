"""Generations, each a running instance of one version, with their workers, calls and jobs."""

from supervisor._service.workers.generation import Generation
from supervisor._service.workers.host import WorkerHost, asker_of
from supervisor._service.workers.owners import Disposable, ToolCall
from supervisor._service.workers.process import Failure
from supervisor._service.workers.registry import GenerationRegistry
from supervisor._service.workers.start_queue import StartPriority

__all__ = [
    "Disposable",
    "Failure",
    "Generation",
    "GenerationRegistry",
    "StartPriority",
    "ToolCall",
    "WorkerHost",
    "asker_of",
]
