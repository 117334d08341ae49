"""Staging: one program has one digest, and nothing of it runs."""

import codecs
import hashlib
import os
import stat
from pathlib import Path

from supervisor._common.limits import SOURCE_BYTES
from supervisor._common.location import Location
from support.packages import events
from support.running import failure
from support.versions import opened, stage

PROGRAM = b"open('ran', 'w')\nx = 1\n"


async def test_a_bom_and_line_ends_do_not_change_the_digest():
    crlf, cr = (PROGRAM.replace(b"\n", end) for end in (b"\r\n", b"\r"))
    async with opened() as runtime:
        digests = {await stage(runtime, data) for data in (codecs.BOM_UTF8 + crlf, cr, PROGRAM)}
    assert digests == {hashlib.sha256(PROGRAM).hexdigest()}
    [stored] = Path(Location(".").hashes).iterdir()
    assert (stored.stem, stored.read_bytes()) == (*digests, PROGRAM)
    assert stat.S_IMODE(stored.stat().st_mode) == 0o444
    assert [event.kind for event in events(".")] == ["staged"]
    assert os.listdir() == ["demo.py"]


async def test_the_stem_names_the_package_unless_a_name_is_given():
    for name in ("lines.py", "My-Tool.py"):
        Path(name).write_bytes(PROGRAM)
    async with opened() as runtime:
        await runtime.stage(Path("lines.py"))
        assert "--name" in (await failure("INVALID_ARGUMENT", runtime.stage("My-Tool.py"))).message
        await runtime.stage("My-Tool.py", name="a" * 31)
        for name in ("", "A", "1a", "a__b", "a_", "a.b", "../a", "a\n", "é", "a" * 32, 7):
            await failure("INVALID_ARGUMENT", runtime.stage("lines.py", name=name))
    assert [event.package for event in events(".")] == ["lines", "a" * 31]


async def test_staging_refuses_anything_but_a_source_file_within_the_limit():
    os.mkfifo("pipe.py")
    os.mkdir("folder.py")
    async with opened() as runtime:
        await failure("NOT_FOUND", runtime.stage("missing.py"))
        for path in ("pipe.py", "folder.py", "a\0b/c.py", PROGRAM, None):
            await failure("INVALID_ARGUMENT", runtime.stage(path))
        await failure("INVALID_ARGUMENT", stage(runtime, "x = 1".encode("utf-16")))
        await failure("TOO_LARGE", stage(runtime, b"#" * (SOURCE_BYTES + 1)))
        assert events(".") == []
        await stage(runtime, b"#" * SOURCE_BYTES)
