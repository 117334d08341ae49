"""The operations that only read the state folder.

They need no runtime, so the command line runs them in its own process, and `status` answers even
when the runtime is stuck. For a client, the runtime runs them in a thread.
"""

from supervisor._queries import monitoring
from supervisor._queries.queries import answer

__all__ = ["answer", "monitoring"]
