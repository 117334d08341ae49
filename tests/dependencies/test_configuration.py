"""The user's settings for indexes are honoured, their others are not, and no credential shows."""

import os
from pathlib import Path

import pytest
import trio

from supervisor.errors import SupervisorError
from support import processes
from support.environments import files_with, pins, printed, version_in
from support.index import Index, stand_ins, wheel

PASSWORD = "correct-horse"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def pip_conf(path, **options):
    """It also blanks what the machine's own pip.conf may say."""
    blank = dict.fromkeys(["extra_index_url", "find_links", "no_index", "proxy"], "")
    lines = "".join(f"{k.replace('_', '-')} = {v}\n" for k, v in (blank | options).items())
    write(path, f"[global]\n{lines}[install]\n{lines}")
    return str(path)


@pytest.fixture
def private():
    with Index(login=("me", PASSWORD), libraries=stand_ins()) as index:
        index.add("greeting", "5.0")
        yield index


@pytest.mark.parametrize(
    "path, text",
    [
        ("uv/config/uv/uv.toml", '[[index]]\nurl = "URL"\ndefault = true'),
        ("uv/system/uv/uv.toml", 'index-url = "URL"'),
        ("workspace/uv.toml", '[pip]\nindex-url = "URL"'),
        ("workspace/pyproject.toml", '[[tool.uv.index]]\nname = "a"\nurl = "URL"\ndefault = true'),
    ],
)
async def test_an_index_in_a_file_of_uv_is_used(builder, private, tmp_path, path, text):
    del builder.env["UV_DEFAULT_INDEX"]
    write(tmp_path / path, text.replace("URL", private.url_with_login))
    assert "greeting==5.0" in pins(await builder.lock("greeting"))


async def test_variables_come_before_the_package_the_workspace_and_the_user(
    builder, index, tmp_path
):
    async def chosen(uv):
        return pins(await builder.lock("greeting", uv=uv))[0]

    with (
        Index(libraries=[*stand_ins(), wheel("greeting", "2.0")]) as packages,
        Index(libraries=[*stand_ins(), wheel("greeting", "3.0")]) as workspaces,
        Index(libraries=[*stand_ins(), wheel("greeting", "4.0")]) as users,
    ):
        write(tmp_path / "workspace/uv.toml", f'index-url = "{workspaces.url}"')
        write(tmp_path / "uv/config/uv/uv.toml", f'[[index]]\nurl = "{users.url}"\ndefault = true')
        own = {"index": [{"url": packages.url, "default": True}]}
        assert await chosen(own) == "greeting==1.0"
        del builder.env["UV_DEFAULT_INDEX"]
        assert await chosen(own) == "greeting==2.0"
        assert await chosen({}) == "greeting==3.0"


async def test_a_folder_of_wheels_is_found_beside_the_file_that_names_it(builder, tmp_path):
    del builder.env["UV_DEFAULT_INDEX"]
    write(tmp_path / "offline/uv.toml", 'no-index = true\nfind-links = ["wheels"]')
    (tmp_path / "offline/wheels").mkdir()
    for name, data in [*stand_ins(), wheel("greeting", "6.0")]:
        (tmp_path / "offline/wheels" / name).write_bytes(data)
    builder.env["UV_CONFIG_FILE"] = str(tmp_path / "offline/uv.toml")
    assert version_in(await builder.build("greeting"), "greeting") == "6.0"


async def test_pips_index_is_used_only_where_uv_has_none(builder, index, private, tmp_path):
    del builder.env["PIP_NO_INDEX"]
    builder.env["PIP_CONFIG_FILE"] = pip_conf(
        tmp_path / "pip.conf", index_url=private.url_with_login, find_links=tmp_path / "absent"
    )
    assert "greeting==1.0" in pins(await builder.lock("greeting"))
    del builder.env["UV_DEFAULT_INDEX"]
    assert "greeting==5.0" in pins(await builder.lock("greeting"))
    builder.env["PIP_INDEX_URL"] = index.url
    assert "greeting==1.0" in pins(await builder.lock("greeting"))
    builder.env["PIP_EXTRA_INDEX_URL"] = private.url_with_login  # pip takes the best of both
    assert version_in(await builder.build("greeting"), "greeting") == "5.0"


async def test_a_later_file_of_pip_wins_however_an_option_is_spelt(
    builder, index, private, tmp_path
):
    del builder.env["PIP_NO_INDEX"], builder.env["UV_DEFAULT_INDEX"]
    earlier = f"[install]\nindex-url = {index.url}\nindex_url = {index.url}\n"
    write(tmp_path / "uv/system/pip/pip.conf", earlier)
    later = pip_conf(tmp_path / "pip.conf", index_url=private.url_with_login)
    builder.env["PIP_CONFIG_FILE"] = later
    assert "greeting==5.0" in pins(await builder.lock("greeting"))


async def test_a_home_that_cannot_hold_a_cache_is_no_obstacle(builder, tmp_path):
    del builder.env["UV_CACHE_DIR"]
    builder.env.pop("XDG_CACHE_HOME", None)
    write(tmp_path / "file", "")
    builder.env["HOME"] = str(tmp_path / "file/home")  # which not even root can make
    assert version_in(await builder.build("greeting"), "greeting") == "1.0"
    builder.env["HOME"] = str(tmp_path / "home")
    await builder.lock("greeting")
    assert os.listdir(tmp_path / "home/.cache/uv")


async def test_a_requirement_that_is_tied_to_an_index_comes_only_from_there(
    builder, index, private
):
    index.add("greeting", "5.0", files={"greeting.py": "VERSION = 'an impostor'"})
    private.add("other", "1.0", files={"other.py": "VERSION = 'an impostor'"})
    index.add("other", "1.0")
    uv = {
        "index": [{"name": "our-own", "url": private.url, "explicit": True}],
        "sources": {"greeting": {"index": "our-own"}},
    }
    builder.env |= {"UV_INDEX_OUR_OWN_USERNAME": "me", "UV_INDEX_OUR_OWN_PASSWORD": PASSWORD}
    lock = await builder.lock("greeting", "other", uv=uv)
    _, genuine = wheel("greeting", "5.0")
    private.add("greeting", "5.0", files={"greeting.py": "VERSION = 'changed'"})
    with pytest.raises(SupervisorError, match="has changed since it was locked"):
        await builder.install(lock, "greeting", "other", uv=uv)
    private.add_file("greeting-5.0-py3-none-any.whl", genuine)
    builder.env["UV_NO_CACHE"] = "1"  # which has the changed file
    python = await builder.install(lock, "greeting", "other", uv=uv)
    assert (version_in(python, "greeting"), version_in(python, "other")) == ("5.0", "1.0")


async def test_settings_for_the_users_other_work_do_not_spoil_an_environment(
    builder, index, tmp_path
):
    index.add("greeting", "2.0", requires=["other"])
    index.add("other", "1.0")
    clean = await builder.lock("greeting")
    elsewhere = tmp_path / "elsewhere"
    write(tmp_path / "old.txt", "greeting==1.0")
    write(
        tmp_path / "workspace/pyproject.toml",
        '[project]\nname = "work"\nversion = "1"\nrequires-python = ">=3.99"\n'
        '[tool.uv]\noverride-dependencies = ["greeting==1.0"]\nrequired-version = "<0.1"',
    )
    write(tmp_path / "workspace/.python-version", "3.99")
    write(
        tmp_path / "uv/config/uv/uv.toml",
        f'link-mode = "symlink"\n[pip]\ntarget = "{elsewhere}"\nno-deps = true',
    )
    for name in "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "PYTHONHOME", "PYTHONPYCACHEPREFIX":
        builder.env[name] = str(elsewhere)
    builder.env |= {
        "UV_PYTHON": "3.99",
        "UV_SYSTEM_PYTHON": "1",
        "UV_LINK_MODE": "symlink",
        "UV_RESOLUTION": "lowest",
        "UV_CONSTRAINT": str(tmp_path / "old.txt"),
    }
    assert await builder.lock("greeting") == clean
    python = await builder.install(clean, "greeting")
    module = Path(printed(python, "import other; print(other.__file__)"))
    assert module.resolve().is_relative_to(builder.folder) and not elsewhere.exists()
    assert list(module.parent.glob("__pycache__/greeting.*.pyc"))


async def test_a_changed_file_is_refused_even_if_the_user_has_turned_hashes_off(builder, index):
    lock = await builder.lock("greeting")
    index.add("greeting", "1.0", files={"greeting.py": "VERSION = 'changed'"})
    builder.env |= {"UV_NO_VERIFY_HASHES": "1", "UV_NO_CACHE": "1"}
    with pytest.raises(SupervisorError, match="has changed since it was locked"):
        await builder.install(lock, "greeting")
    assert builder.entries() == []


async def test_a_password_in_a_file_is_on_no_command_line_and_in_no_file_of_a_build(
    builder, private, tmp_path, nursery
):
    del builder.env["UV_DEFAULT_INDEX"]
    write(tmp_path / "workspace/uv.toml", f'index-url = "{private.url_with_login}"')
    stall = private.stall("greeting")

    async def look_during_the_build():
        await trio.to_thread.run_sync(stall.reached.wait, abandon_on_cancel=True)
        command_lines = [process.command_line for process in processes.alive()]
        assert any("pip sync" in line for line in command_lines)
        assert PASSWORD not in str(command_lines)
        assert files_with(builder.folder, PASSWORD) == []
        stall.released.set()

    nursery.start_soon(look_during_the_build)
    assert version_in(await builder.build("greeting"), "greeting") == "5.0"
    assert files_with(builder.folder, PASSWORD) == []
    assert PASSWORD not in str(builder.progress)


async def test_no_error_shows_a_credential(builder, private, tmp_path):
    async def message():
        with pytest.raises(SupervisorError) as raised:
            await builder.lock("greeting")
        assert raised.value.code == "UNAVAILABLE", raised.value
        return raised.value.message

    builder.env["UV_DEFAULT_INDEX"] = private.url.replace("//", "//me:wrong-horse@")
    assert "401" in (refused := await message()) and "horse" not in refused
    private.is_down = True
    token = "0123456789abcdefXYZ"
    for url in (
        f"{private.address}/{token}/simple",
        private.url.replace("//", f"//{token}@"),
        private.url.replace("//", f"//me:not/escaped/{token}@"),
    ):
        builder.env["UV_DEFAULT_INDEX"] = url
        assert token not in await message()
    del builder.env["UV_DEFAULT_INDEX"]
    for text in 'index-url = "URL', 'index = [{url = "URL", default = 7}]', 'index = ["URL"]':
        write(tmp_path / "workspace/uv.toml", text.replace("URL", private.url_with_login))
        assert "horse" not in await message()
    os.unlink(tmp_path / "workspace/uv.toml")
    write(tmp_path / "pip.conf", f"index-url = {private.url_with_login}")
    builder.env["PIP_CONFIG_FILE"] = str(tmp_path / "pip.conf")
    assert "pip.conf" in (malformed := await message()) and "horse" not in malformed


@pytest.mark.parametrize(
    "dependencies, uv",
    [
        ([f"a @ http://me:{PASSWORD}@127.0.0.1:1/a.whl"], {}),
        ([f"a @ git+http://{PASSWORD}@127.0.0.1:1/a.git"], {}),
        ([f"a @ http://127.0.0.1:1/a.whl?token={PASSWORD}"], {}),
        (["a"], {"index": [{"url": f"http://me:{PASSWORD}@127.0.0.1:1/simple"}]}),
        ([], {"publish-url": f"http://me:{PASSWORD}@127.0.0.1:1/"}),
    ],
)
async def test_a_credential_in_the_package_itself_is_refused(builder, dependencies, uv):
    with pytest.raises(SupervisorError, match="has a credential") as raised:
        await builder.lock(*dependencies, uv=uv)
    assert raised.value.code == "INVALID_ARGUMENT"
    assert PASSWORD not in raised.value.message
