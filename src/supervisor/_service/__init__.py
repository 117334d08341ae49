"""The runtime: it implements the operations of `_api`. Start reading at `service.py`."""

from supervisor._service.handlers import Caller
from supervisor._service.lifecycle import Timings
from supervisor._service.service import RuntimeService, open_service
from supervisor._service.storage import Log

__all__ = ["Caller", "Log", "RuntimeService", "Timings", "open_service"]
