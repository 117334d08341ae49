"""All the files of one command that need a thread."""

from collections.abc import Callable

from supervisor._engine.host.poller import Poller
from supervisor._engine.model.options import Spec
from supervisor._engine.streams.copies import Spill, Tee
from supervisor._engine.streams.file_thread import FileThread
from supervisor._engine.streams.redirects import Redirects


class CommandFiles:
    """If `open` fails, what it has begun must still be closed."""

    redirects: Redirects | None = None
    spill: Spill | None = None
    tee: Tee | None = None

    def __init__(self) -> None:
        self.threads: list[FileThread] = []

    def open(self, poller: Poller, spec: Spec, on_change: Callable[[], None]) -> None:
        stdio = spec.streams.stdio if spec.streams else ()
        shown_on = {at - 1: each.fd for at, each in enumerate(stdio) if each.kind == "tee"}
        try:
            if spec.streams and spec.streams.has("path"):
                self.redirects = Redirects(poller, spec.streams, spec.spill)
            if spec.spill and not spec.stages:  # a pipeline's stages make their own copies
                self.spill = Spill(poller, spec.spill, spec.max_spill_bytes)
            if shown_on and not spec.stages:
                self.tee = Tee(poller, shown_on)
        finally:
            self.threads = [each for each in (self.redirects, self.spill, self.tee) if each]
            for thread in self.threads:
                thread.on_change = on_change

    @property
    def holds_back(self) -> bool:
        return any(thread.holds_back for thread in self.threads)

    @property
    def is_spill_truncated(self) -> bool:
        return bool(self.spill and self.spill.truncated)

    def begin(self) -> None:
        for thread in self.threads:
            thread.begin()

    def write(self, stream: int, chunk: bytes) -> None:
        for copy in (self.spill, self.tee):
            if copy:
                copy.write(stream, chunk)

    def close(self) -> None:
        for thread in self.threads:
            thread.close()
