"""Runs a command under a keeper that is started for it alone, so that it inherits everything.

`_keeper/c/direct.c` explains the processes. Here `link` talks to them, `popen` has the subclass of
the standard `Popen` that starts them, and `exchange` moves the data of its `communicate`.
`functions` adapts `run` and its relatives.

A script should start as fast with this as with `subprocess`. So these modules import neither
`typing` nor `ctypes` until there is something to report, and never the engine.
"""

from supervisor._direct import functions
from supervisor._direct.popen import Popen

__all__ = ["Popen", "functions"]
