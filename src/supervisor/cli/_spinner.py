"""Shows on a terminal that a request is under way."""

import contextlib
import threading
from typing import Any

from supervisor._api import calls
from supervisor.cli._text import printable

_SLOW_SECONDS = 0.4


class Spinner:
    """It appears only once an answer is slow, so that a quick one never pays for importing rich."""

    def __init__(self, doing: str) -> None:
        self._doing = self._text = doing
        self._status: Any = None
        self._lock = threading.Lock()
        self._timer = threading.Timer(_SLOW_SECONDS, self._show)
        self._timer.daemon = True
        with contextlib.suppress(RuntimeError):  # with no thread to spare, the command goes on
            self._timer.start()

    async def on_progress(self, progress: calls.Progress) -> None:
        numbers = "/".join(f"{n:.12g}" for n in (progress.done, progress.total) if n is not None)
        self._text = f"{self._doing}: " + " ".join(filter(None, (numbers, progress.message)))
        self._show()

    def _show(self) -> None:
        from rich.console import Console
        from rich.text import Text

        with self._lock:
            if self._status is None:
                self._status = Console(stderr=True).status("")
                self._status.start()
            self._status.update(Text(printable(self._text, one_line=True)))

    def close(self) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()
        if self._status:
            self._status.stop()
