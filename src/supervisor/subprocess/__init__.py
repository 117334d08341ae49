"""The standard `subprocess` module, except that no process is left behind.

When a program ends, is killed or times out, or when this Python process dies, all that the program
started is stopped too. Change the import, and nothing else:

```python
from supervisor import subprocess

done = subprocess.run("sleep 30 & echo hi", shell=True, capture_output=True, text=True)
print(done.stdout, end="")  # hi
print([process.name for process in done.leftovers])  # ['sleep']
```
"""

from supervisor._direct import Popen
from supervisor._direct import functions as _functions

__all__ = [
    "DEVNULL",
    "PIPE",
    "STDOUT",
    "CalledProcessError",
    "CompletedProcess",
    "Popen",
    "SubprocessError",
    "TimeoutExpired",
    "call",
    "check_call",
    "check_output",
    "getoutput",
    "getstatusoutput",
    "run",
]

Popen.__module__ = __name__
_functions.fill(globals())
