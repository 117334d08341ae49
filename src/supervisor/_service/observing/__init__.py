"""Notes what each call does, for the record of calls, the metrics and traces.

None of it may delay or fail a call. So a call only fills in a `CallNotes` in memory, and `Recorder`
writes those out later, in batches, from a thread.
"""

from supervisor._service.observing.notes import CallNotes, NotedCommands, NotesOnNode, clipped
from supervisor._service.observing.recorder import Recorder
from supervisor._service.observing.tracing import is_traceparent

__all__ = ["CallNotes", "NotedCommands", "NotesOnNode", "Recorder", "clipped", "is_traceparent"]
