"""Converts output from its `encoding` to UTF-8, which is all that the rest of the engine knows.

UTF-8 can be cut anywhere and read from there, as tails and a job's cursors need. Most other
encodings cannot. Bytes that are not valid become a byte that is not valid UTF-8 either.
"""

import codecs
import sys

from supervisor._common import codes
from supervisor._engine.model.signals import raise_if_from_handler
from supervisor.errors import ExecError

_INVALID, _UNFINISHED = b"\xff", b"\xc2"
_MARK_INVALID = "supervisor.mark_invalid"


def _mark_invalid(error: UnicodeError) -> tuple[str | bytes, int]:
    assert isinstance(error, UnicodeDecodeError | UnicodeEncodeError)
    return _INVALID if isinstance(error, UnicodeEncodeError) else "\udcff", error.end


codecs.register_error(_MARK_INVALID, _mark_invalid)


class Recoder:
    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        try:
            self._decoder = codecs.getincrementaldecoder(encoding)(_MARK_INVALID)
        except LookupError:  # a package has registered it, and the runtime runs the command
            message = f"The encoding {encoding!r} is not one of Python's own. Use text=False."
            raise ExecError(codes.INVALID_ARGUMENT, message) from None

    def recode(self, chunk: bytes, *, final: bool = False) -> bytes:
        pending = self._decoder.getstate()[0]
        try:
            return self._decoder.decode(chunk, final).encode("utf-8", _MARK_INVALID)
        except UnicodeError as error:
            raise_if_from_handler(error)
            if self._encoding in ("utf-16", "utf-32"):
                # There is no byte order mark. Take the machine's order, as `bytes.decode` does.
                self._encoding += f"-{sys.byteorder[0]}e"
                self._decoder = codecs.getincrementaldecoder(self._encoding)(_MARK_INVALID)
                return self.recode(pending + chunk, final=final)
            self._decoder.reset()
            return _INVALID

    def finish(self) -> bytes:
        """What the decoder still holds. If that is half a character, so is the result."""
        rest = self.recode(b"", final=True)
        return rest[:-1] + _UNFINISHED if rest.endswith(_INVALID) else rest
