"""How an environment is built, shared, stopped, carried along and collected."""

import hashlib
import math
import os
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

import pytest
import trio
import trio.testing

from supervisor.errors import SupervisorError
from support import processes
from support.environments import printed, version_in
from support.index import sdist, wheel


def key(lock):
    return hashlib.sha256(lock).hexdigest()


def file_of(python, module):
    return Path(printed(python, f"import {module}; print({module}.__file__)"))


def running_uv():
    return [process for process in processes.alive() if process.name == "uv"]


async def reached(stall):
    await trio.to_thread.run_sync(stall.reached.wait, abandon_on_cancel=True)


async def test_an_environment_has_only_what_is_locked_and_needs_no_index_or_cache(
    builder, index, tmp_path
):
    files = {"speaker.py": "import sys\ndef main(): print(sys.prefix)"}
    index.add("speaker", "1.0", files=files, scripts={"speak": "speaker:main"})
    lock = await builder.lock("speaker")
    await builder.install(lock, "speaker")
    assert builder.progress[:2] == ["Resolving dependencies", "Installing 4 distributions"]

    index.is_down = True
    shutil.rmtree(tmp_path / "uv/cache")
    builder.folder = builder.folder.rename(tmp_path / "moved, with spaces")
    builder.restart()
    python = await builder.install(lock, "speaker")
    [name] = builder.entries()
    spoken = subprocess.check_output([Path(python).with_name("speak")], text=True)
    assert spoken == f"{builder.folder / name}\n"
    code = "from importlib.util import find_spec as f; print([bool(f(n)) for n in %r])"
    assert printed(python, code % ["supervisor", "psutil", "pytest"]) == "[True, False, False]"


async def test_an_edit_of_an_installed_file_reaches_no_other_environment(builder):
    first, second = await builder.build("greeting"), await builder.build("greeting>=1")
    with open(file_of(first, "greeting"), "a") as file:
        file.write("VERSION = 'edited'\n")
    third = await builder.build("greeting<9")
    assert [version_in(each, "greeting") for each in (first, second, third)] == [
        *("edited", "1.0", "1.0")
    ]


async def test_an_sdist_is_built_and_one_that_fails_is_the_packages_fault(builder, index):
    index.add_file(*sdist("plain", "1.0"))
    assert version_in(await builder.build("plain"), "plain") == "1.0"
    assert "Building plain==1.0" in builder.progress
    index.add_file(*sdist("broken", "1.0", before_building="raise SystemExit('no compiler')"))
    with pytest.raises(SupervisorError, match="no compiler") as raised:
        await builder.build("broken")
    assert raised.value.code == "INVALID_ARGUMENT"
    assert len(builder.entries()) == 1


async def test_those_who_ask_at_once_share_a_build_that_outlives_the_first(builder, index):
    lock = await builder.lock("greeting")
    stall, pythons = index.stall("greeting"), []

    async def ask(scope):
        with scope:
            pythons.append(await builder.install(lock, "greeting"))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(ask, first := trio.CancelScope())
        await reached(stall)
        nursery.start_soon(ask, trio.CancelScope())
        nursery.start_soon(ask, trio.CancelScope())
        await trio.testing.wait_all_tasks_blocked()
        first.cancel()
        await trio.testing.wait_all_tasks_blocked()
        stall.released.set()
    assert len(pythons) == 2 and len(set(pythons)) == 1
    assert index.requests.count("/files/greeting-1.0-py3-none-any.whl") == 1


async def test_a_cancelled_build_leaves_no_process_and_no_file_and_can_be_repeated(builder, index):
    lock = await builder.lock("greeting")
    stall = index.stall("greeting")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(builder.install, lock, "greeting")
        await reached(stall)
        assert running_uv()
        nursery.cancel_scope.cancel()
    assert (running_uv(), builder.entries()) == ([], [])
    stall.released.set()
    assert version_in(await builder.install(lock, "greeting"), "greeting") == "1.0"


async def test_abandoning_ends_a_build_and_refuses_later_work(builder, index):
    lock = await builder.lock("greeting")
    stall = index.stall("greeting")

    async def is_refused(work, *arguments):
        with pytest.raises(SupervisorError) as raised:
            await work(*arguments)
        assert raised.value.code == "SHUTTING_DOWN"

    async with trio.open_nursery() as nursery:
        nursery.start_soon(is_refused, builder.install, lock, "greeting")
        await reached(stall)
        builder.environments.abandon()
    await is_refused(builder.lock, "greeting")
    assert (running_uv(), builder.entries()) == ([], [])


async def test_a_deadline_spares_a_build_that_ends_in_time_and_can_only_be_shortened(builder):
    builder.environments.abandon(after=math.inf)
    lock = await builder.lock("greeting")
    python = await builder.install(lock, "greeting")
    builder.restart()
    builder.environments.abandon(after=0)
    builder.environments.abandon(after=math.inf)
    with pytest.raises(SupervisorError, match="SHUTTING_DOWN"):
        await builder.lock("greeting")
    assert await builder.install(lock, "greeting") == python  # which needs no build


async def test_an_environment_is_ready_for_a_worker_as_soon_as_it_has_its_name(builder):
    """Whoever knew it before it was collected takes it at that moment."""
    lock = await builder.lock("greeting")
    python = await builder.install(lock, "greeting")
    builder.environments.collect(set(), dry_run=False)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(builder.install, lock, "greeting")
        while not os.path.exists(python):
            await trio.lowlevel.checkpoint()
        assert await builder.install(lock, "greeting") == python
        assert printed(python, "import supervisor; print('found')") == "found"


async def test_progress_goes_on_after_a_warning_of_uv(builder, index, tmp_path):
    index.add_file(*sdist("plain", "1.0"))
    builder.env["SSL_CERT_FILE"] = str(tmp_path / "absent.pem")
    await builder.build("plain")
    assert "Building plain==1.0" in builder.progress


async def test_collecting_spares_what_is_kept_and_what_is_being_built(builder, index):
    assert builder.environments.collect(set(), dry_run=False) == []
    index.add("slow", "1.0")
    kept, unused, slow = [await builder.lock(each) for each in ("greeting", "greeting<9", "slow")]
    python = await builder.install(kept, "greeting")
    name = Path(await builder.install(unused, "greeting<9")).parents[1].name
    stall = index.stall("slow")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(builder.install, slow, "slow")
        await reached(stall)
        before = builder.entries()
        assert builder.environments.collect({key(kept)}, dry_run=True) == [name]
        assert builder.entries() == before
        assert builder.environments.collect({key(kept)}, dry_run=False) == [name]
        assert builder.entries() == [entry for entry in before if entry != name]
        stall.released.set()
    assert version_in(python, "greeting") == "1.0"
    assert version_in(await builder.install(unused, "greeting<9"), "greeting") == "1.0"


async def test_an_environment_follows_the_interpreter_to_a_new_place(builder, index, tmp_path):
    lock = await builder.lock("greeting")
    python = Path(await builder.install(lock, "greeting"))
    python.unlink()
    python.symlink_to(tmp_path / "uninstalled/bin/python")
    (python.parents[1] / "pyvenv.cfg").write_text(f"home = {tmp_path}/uninstalled/bin\n")
    index.is_down = True
    builder.restart()
    assert version_in(await builder.install(lock, "greeting"), "greeting") == "1.0"


async def test_the_environment_of_another_python_is_neither_used_nor_collected(builder):
    lock = await builder.lock("greeting")
    built = Path(await builder.install(lock, "greeting")).parents[1]
    stale = built.rename(built.with_name(f"{key(lock)}-cpython-310-00000000"))
    builder.restart()
    assert Path(await builder.install(lock, "greeting")).parents[1] == built
    assert builder.environments.collect({key(lock)}, dry_run=False) == []
    assert builder.environments.collect(set(), dry_run=False) == [stale.name, built.name]


async def test_an_old_lock_borrows_only_the_libraries_that_a_newer_worker_needs(builder, index):
    """The lock lacks structlog and has too old a trio, as one that an older runtime made may."""
    lock = b"# supervisor lock 1\n"
    for name, version in ("idna", "1.0"), ("msgspec", metadata.version("msgspec")), ("trio", "0.1"):
        filename, data = wheel(name, version)
        index.add_file(filename, data)
        lock += f"{name}=={version} --hash=sha256:{hashlib.sha256(data).hexdigest()}\n".encode()
    python = await builder.install(lock, "idna")
    code = (
        "import idna, msgspec, structlog, trio, importlib.util as u, importlib.metadata as m\n"
        "trio.run(trio.sleep, 0)\n"
        "print(m.version('trio'), idna.VERSION, msgspec.VERSION, u.find_spec('psutil'))"
    )
    expected = [trio.__version__, "1.0", metadata.version("msgspec"), "None"]
    assert printed(python, code).split() == expected

    borrowed = os.path.realpath(file_of(python, "structlog"))
    builder.environments.collect(set(), dry_run=False)
    assert builder.entries() == [] and os.path.exists(borrowed)


async def test_a_folder_that_cannot_be_written_is_the_machines_fault(builder):
    builder.folder.write_text("in the way")
    with pytest.raises(SupervisorError, match=str(builder.folder)) as raised:
        await builder.lock("greeting")
    assert raised.value.code == "UNAVAILABLE"
