"""Wraps `plain_server.py`."""

from pathlib import Path

from supervisor._common.server_files import wrapping_version
from supervisor._common.wrapping import Wrap

SOURCE = Path(__file__).with_name("plain_server.py").read_text()


def write_server(label="v1", path="server.py"):
    Path(path).write_text(SOURCE.replace('LABEL = "v1"', f"LABEL = {label!r}"))
    return path


def bundle(label="v1", *arguments, **options):
    """The path of a version that can be staged."""
    wrap = Wrap(["python", "server.py", *arguments], **options)
    path = Path(f"{label}.bundle")
    path.write_bytes(wrapping_version(wrap, write_server(label), [])[0])
    return path


async def promote(runtime, *arguments, **options):
    digest = await runtime.stage(bundle(*arguments, **options), "srv")
    await runtime.promote("srv", digest)
    return digest
