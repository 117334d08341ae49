"""Talk to a workspace's runtime from any Python program: blocking, under trio or under asyncio.

```python
from supervisor.client import connect

with connect() as client:
    print(client.call("greet.hello", {"who": "you"}))
```

A client has the methods of `Runtime`, with the same arguments, results and errors. Like the
command line, it starts a runtime if none serves.
"""

from supervisor.client._clients import AsyncClient, Client, connect, connect_async

__all__ = ["AsyncClient", "Client", "connect", "connect_async"]
