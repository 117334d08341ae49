"""The soak of a fleet: work on three nodes of a real Ray cluster, under one fault after another.

It runs only inside the tests' cluster, which has no route out: `make soak-fleet`.

| file | its job |
|---|---|
| `__main__.py` | puts the parts together, and gives the verdict |
| `evidence.py` | the command that all work runs, the files that it leaves, and the counts |
| `package.py` | the tools that run that command |
| `callers.py` | plain calls, keyed calls and `fleet.exec` |
| `promotions.py` | good and bad candidates |
| `faults.py` | each kind of fault, and the wait for recovery |
"""
