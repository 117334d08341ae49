"""Reads an image file, and tells its format from its content."""

import re
from pathlib import Path

from supervisor.errors import SupervisorError
from supervisor.sdk import Image

from ._shared.limits import MIB
from .files import open_regular

# Models' providers refuse a whole request for an image in another format, or one that is too large.
_MOST_BYTES = 5 * MIB * 3 // 4  # 5 MiB in base64
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n....IHDR",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBPVP8",
}


def load_image(path: Path, name: str) -> Image:
    """`name` is the path as the caller gave it. This blocks, so use a thread."""
    with open_regular(path) as file:
        data = file.read(_MOST_BYTES + 1)
    for mime_type, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            if len(data) > _MOST_BYTES:
                message = f"{name!r} is over {_MOST_BYTES / MIB} MiB. Make a smaller copy of it."
                raise SupervisorError("TOO_LARGE", message)
            return Image(data, mime_type)
    message = (
        f"{name!r} is not a PNG, JPEG, GIF or WebP image. Convert it, or use read if it is text, "
        "as SVG is."
    )
    raise SupervisorError("INVALID_ARGUMENT", message)
