"""The sandbox and the shared network through `ctx`, with a real runtime."""

import os
from pathlib import Path

import pytest

from supervisor._common.location import Location
from supervisor.client import connect
from supervisor.errors import ExecError
from support import cli, processes
from support.confined import networks_held
from support.index import Index
from support.packages import install, tuned_runtime, write_folder

TOOLS = """
from supervisor.exec import Sandbox
from supervisor.sdk import BlockingContext

SITE = Sandbox(write=[".."], read_only=["../outside"])

@tool
async def sh(ctx: Context, script: str, confined: bool = True, network: str = "host") -> str:
    options = {"sandbox": SITE if confined else None, "network": network}
    return (await ctx.exec(["sh", "-ec", script], check=True, **options)).stdout

@tool
def plain(ctx: BlockingContext, script: str, network: str = "host") -> str:
    return ctx.exec(["sh", "-ec", script], check=True, sandbox=SITE, network=network).stdout

@tool
async def job(ctx: Context, script: str, network: str = "host") -> str:
    async with ctx.start(["sh", "-ec", script], sandbox=SITE, network=network) as job:
        line = await job.readline()
        assert (await job.wait()).sandbox.write
        return line

@tool
def named(ctx: BlockingContext, script: str, network: str = "host") -> str:
    name = str(len(ctx.jobs))
    return ctx.start_job(name, ["sh", "-ec", script], sandbox=SITE, network=network).readline()

@tool
async def odd(ctx: Context) -> None:
    await ctx.exec(["false"], check=True, sandbox=Sandbox(write=[os.fsdecode(b"\\xff")]))

@tool
async def own(ctx: Context) -> list[str]:
    return [os.path.dirname(__file__), sys.executable]
"""
WAYS = ("sh", "plain", "job", "named")


def opened(state=None):
    return tuned_runtime(".", state, starters={}, start=50, ping=50)


async def test_every_way_to_run_a_command_confines_it_and_hides_a_custom_state_folder(site):
    state = site / "custom"
    script = "touch inside ../outside/file ../custom/file 2>/dev/null || true"
    async with opened(state) as runtime:
        await install(runtime, ".", "demo", TOOLS)
        for way in WAYS:
            seen = await runtime.call(f"demo.{way}", {"script": f"{script}; ls {state} | wc -l"})
            assert (seen, list(site.glob("*/file"))) == ("0\n", []), way
            Path("inside").unlink()
        arguments = {"script": f"{script}; ls {state}", "confined": False}
        assert "file" in await runtime.call("demo.sh", arguments)


@pytest.mark.parametrize("place", ["/tmp", "/var/tmp"])
async def test_a_package_keeps_its_own_files_and_environment_but_cannot_change_them(
    site, monkeypatch, tmp_path
):
    manifest = '[project]\ndependencies = ["greeting"]\n'
    write_folder("demo", {"__init__.py": TOOLS, "pyproject.toml": manifest, "data": "own\n"})
    with Index() as index:
        index.add("greeting", "1.0")
        index.use_in_this_process(monkeypatch, tmp_path / "uv")
        async with opened(site / "custom") as runtime:
            await runtime.promote("demo", await runtime.stage("demo"))
            folder, python = await runtime.call("demo.own")
            assert {folder, python} <= set(map(str, (site / "custom").rglob("*")))
            script = f"""
                cat {folder}/data; {python} -c 'import greeting; print(greeting.VERSION)'
                chmod u+w {folder} || echo kept; touch {python}.new || echo kept
                find {site}/custom -maxdepth 1 -type f
            """
            assert await runtime.call("demo.sh", {"script": script}) == "own\n1.0\nkept\nkept\n"


async def test_each_generation_has_one_network_for_its_commands_and_jobs():
    async def network_of(package):
        arguments = {"script": "readlink /proc/self/ns/net", "network": "shared"}
        [network] = {await runtime.call(f"{package}.{way}", arguments) for way in WAYS}
        return network

    async with opened() as runtime:
        for package in ("one", "other"):
            await install(runtime, ".", package, TOOLS)
        first = await network_of("one")
        assert len({first, await network_of("other"), os.readlink("/proc/self/ns/net") + "\n"}) == 3
        assert networks_held() == 2
        with open(await kept_network(runtime)) as kept:  # so that its name is not used again
            assert os.readlink(f"/proc/self/fd/{kept.fileno()}") + "\n" == first
            await install(runtime, ".", "one", TOOLS + "# new")
            assert await network_of("one") != first
            await processes.until(lambda: networks_held() == 2)
    assert networks_held() == 0


async def kept_network(runtime):
    pid = await runtime.call("one.named", {"script": "echo $$; exec sleep 50", "network": "shared"})
    return f"/proc/{int(pid)}/ns/net"


def test_a_command_cannot_use_the_runtime_and_an_error_says_how_it_was_confined(probe, site):
    os.mkdir(b"\xff")
    with cli.serving("--drain", "0"), connect() as client:
        cli.promote("demo", TOOLS)
        socket = Path(Location(".").socket)
        script = f"cd {socket.parent} 2>/dev/null || true; probe connect {socket.name}"
        assert client.call("demo.sh", {"script": script}) == "ENOENT\n"
        assert client.call("demo.sh", {"script": script, "confined": False}) == "ok\n"

        with pytest.raises(ExecError) as raised:
            client.call("demo.sh", {"script": "touch ../outside/file"})
        enforced = raised.value.result.sandbox
        assert (enforced.write, enforced.read_only[0]) == ((str(site),), f"{site}/outside")
        assert any(socket.is_relative_to(folder) for folder in enforced.hide)
        with pytest.raises(ExecError) as raised:
            client.call("demo.odd")
        assert raised.value.result.sandbox.write == (os.fsdecode(os.path.abspath(b"\xff")),)
        assert cli.refusal("EXEC_FAILED", "call", "demo.odd")["result"]["sandbox"]["write"]
