"""How the soak says that a promise was broken."""

import time

# For what must happen soon: ample on a loaded machine, and well short of a planted `sleep`.
PATIENCE_SECONDS = 30


class Broken(Exception):
    pass


def require(holds, complaint):
    if not holds:
        raise Broken(complaint)


def eventually(check, seconds=PATIENCE_SECONDS):
    """What `check` returns, once it no longer raises `Broken`."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return check()
        except Broken:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.02)
