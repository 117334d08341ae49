"""A folder as a version: all that it runs is stored, and nothing else is found."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from supervisor._common.bundle import Contents
from supervisor._common.location import Location
from supervisor._store import verify
from support.packages import events, write_folder
from support.running import failure
from support.versions import collect_garbage, kinds, opened, refusal

FILES = {
    "__init__.py": """
        import importlib.resources
        from . import more
        from .sub.helper import WORD

        HERE = Path(__file__).parent

        @tool
        async def read(ctx):
            from demo import late

            data = (HERE / "data.txt").read_text()
            assert data == importlib.resources.files(__name__).joinpath("data.txt").read_text()
            return [WORD, data, late.WORD, (await ctx.exec([HERE / "run"])).stdout]

        @tool
        async def scribble(ctx):
            (HERE / "data.txt").unlink()
            (HERE / "data.txt").write_text("scribbled")
    """,
    "more.py": """
        from supervisor.sdk import tool

        @tool
        async def fail(ctx):
            raise ValueError("as stored")
    """,
    "sub/helper.py": "WORD = 'one'",
    "late.py": "from .sub.helper import WORD",
    "data.txt": "first",
    "run": "#!/bin/sh\necho ran",
}


async def promote(runtime, name="demo"):
    return await runtime.promote(name, await runtime.stage(name))


def unpacked():
    return os.listdir(Location(".").unpacked)


async def test_a_rollback_brings_back_every_file_of_a_folder():
    write_folder("demo", FILES)
    Path("demo/run").chmod(0o755)
    async with opened() as runtime:
        first = await promote(runtime)
        await runtime.call("demo.scribble")
        write_folder("demo", {"sub/helper.py": "WORD = 'two'", "data.txt": "second"})
        assert await promote(runtime) != first
        shutil.rmtree("demo")
        assert await runtime.call("demo.read") == ["two", "second", "two", "ran\n"]
        assert await collect_garbage(runtime) == []
        assert await runtime.rollback("demo") == first
        assert await runtime.call("demo.read") == ["one", "first", "one", "ran\n"]
        error = await failure("TOOL_FAILED", runtime.call("demo.fail"))
        assert 'more.py", line 6' in error.message and 'ValueError("as stored")' in error.message
    assert unpacked() == []


async def test_a_folder_finds_no_helper_on_the_python_path(tmp_path_factory, monkeypatch):
    outside = write_folder(tmp_path_factory.mktemp("outside"), {"helper.py": "WORD = 'outside'"})
    monkeypatch.setenv("PYTHONPATH", str(outside))
    body = "import helper\n@tool\nasync def word(ctx): return helper.WORD"
    write_folder("demo", {"__init__.py": body})
    shutil.copy("demo/__init__.py", "single.py")
    async with opened() as runtime:
        error = await failure("CANDIDATE_REJECTED", promote(runtime))
        assert "No module named 'helper'" in error.message
        await runtime.promote("single", await runtime.stage("single.py"))
        assert await runtime.call("single.word") == "outside"
    assert unpacked() == []


@pytest.mark.parametrize("name", ["demo", "json"])
async def test_multiprocessing_works_by_every_start_method_whatever_the_package_is_called(name):
    body = """
        import json, multiprocessing
        from .work import square

        def in_a_pool(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.map(square, json.loads("[2, 3]"))

        @tool
        async def squares(ctx, method: str):
            return await trio.to_thread.run_sync(in_a_pool, method)
    """
    write_folder(name, {"__init__.py": body, "work.py": "def square(n): return n * n"})
    async with opened() as runtime:
        await promote(runtime, name)
        for method in ("fork", "spawn", "forkserver") if name == "demo" else ["spawn"]:
            assert await runtime.call(f"{name}.squares", {"method": method}) == [4, 9]


async def test_two_modules_with_a_tool_of_the_same_name_are_rejected():
    write_folder(
        "demo", FILES | {"__init__.py": "from . import more\n@tool\nasync def fail(ctx): ..."}
    )
    async with opened() as runtime:
        error = await failure("CANDIDATE_REJECTED", promote(runtime))
        assert "Both demo and demo.more define the tool fail" in error.message
        assert await collect_garbage(runtime) == [error.details["digest"]]
    assert os.listdir(Location(".").hashes) == []


async def test_a_damaged_bundle_is_never_run_and_staging_mends_it():
    write_folder("demo", FILES)
    async with opened() as runtime:
        digest = await runtime.stage("demo/")
        stored = Path(Location(".").hashes, f"{digest}.bundle")
        assert await runtime.stage(stored, "demo") == digest
        stored.chmod(0o644)
        stored.write_bytes(stored.read_bytes().replace(b"first", b"other"))
        assert stored.name in refusal("STATE_CORRUPT", verify, Location(".")).message
        await failure("STATE_CORRUPT", runtime.promote("demo", digest))
        assert await runtime.stage("demo") == digest
        assert (await runtime.backup("copy")).versions == 1


async def test_a_folder_that_cannot_be_unpacked_is_not_blamed():
    write_folder("demo", FILES)
    async with opened() as runtime:
        Path(Location(".").unpacked).touch()
        assert "Cannot unpack" in (await failure("STATE_WRITE_FAILED", promote(runtime))).message
    assert kinds() == []


async def test_a_runtime_removes_the_folders_that_a_killed_one_had_unpacked():
    left = write_folder(Path(Location(".").unpacked, "abandoned"), FILES)
    async with opened():
        assert not left.exists()


async def test_a_runtime_starts_although_a_package_left_a_tree_too_deep_to_remove():
    async with opened():
        left = Location(".").unpacked
    subprocess.run(["mkdir", "-p", left + "/a" * 1500], check=True)
    try:
        async with opened() as runtime:
            assert await collect_garbage(runtime) == []
    finally:
        subprocess.run(["rm", "-rf", left], check=True)


async def test_a_bundle_that_brings_a_lock_has_its_manifest_checked_all_the_same():
    manifest = b'[project]\ndependencies = ["a @ https://ada:hunter2@example.invalid/a.whl"]'
    files = {"__init__.py": b"", "pyproject.toml": manifest}
    Path("demo.bundle").write_bytes(Contents(files, lock=b"a==1").encode())
    async with opened() as runtime:
        error = await failure("INVALID_ARGUMENT", runtime.stage("demo.bundle"))
    assert "hunter2" not in error.message and events(".") == []
