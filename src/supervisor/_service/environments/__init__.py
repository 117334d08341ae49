"""Locks a package's dependencies, and builds the virtual environments in which its workers run.

Each part imports only the parts that are listed below it:

- `environments` has the class that the rest of the service uses. Start reading there.
- `resolve` and `install` are the two things that uv is asked to do.
- `uv` runs it, and explains its failures.
- `venv` makes a folder an environment of this runtime, and `libraries` says what a worker needs.
- `configuration` gathers the user's index settings.
- `lockfile` is the format of a lock, and `declared` checks what a package asks for.
- `credentials` recognizes them, so that none is stored or shown.
"""

from supervisor._service.environments.environments import Asker, Environments

__all__ = ["Asker", "Environments"]
