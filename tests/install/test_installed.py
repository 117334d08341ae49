import hashlib
import json
import tomllib

import pytest
import trio

from support import processes
from support.collector import collecting
from support.mcp_clients import KIT, bare_client
from support.packages import write_package
from support.recording import samples

pytestmark = pytest.mark.install

LATER_STARTER = b'''\
"""Published after the install."""

from supervisor.sdk import Context, tool


@tool
async def answer(ctx: Context) -> int:
    """Answer."""
    return 42
'''


CONTRACT = """
async def test_it_greets(package):
    assert await package.call("hello") == "Hello, world!"
"""


def assert_stands_alone(venv):
    venv.assert_main_job_runs()
    assert venv.location_of("supervisor").is_relative_to(venv.path)
    assert venv.location_of("packages") is None


def extras_of(venv):
    checks = json.loads(venv.run("supervisor", "doctor", "--json"))["checks"]
    return {check["name"] for check in checks if check["ok"] and check["name"].endswith("extra")}


def set_contract(venv):
    venv.run("supervisor", "new", "greeter")
    (venv.workspace / "test_greeter.py").write_text(CONTRACT)
    return venv.run("supervisor", "contract", "set", "greeter", "test_greeter.py")


def assert_gate_works(venv):
    assert "1 passed" in venv.run("pytest", "test_greeter.py")
    venv.run("supervisor", "promote", "greeter.py")
    source = venv.workspace / "greeter.py"
    source.write_text(source.read_text().replace("Hello", "Go away"))
    error = venv.refusal("promote", "greeter.py")
    assert (error["code"], error["failed"]) == ("GATE_FAILED", ["test_it_greets"])
    assert venv.call("greeter.hello")["value"] == "Hello, world!"


def spans_of_a_call(venv, run):
    """The names of those that a collector gets. The call is in the metrics either way."""
    with collecting() as collector:
        argv = (venv.bin / "supervisor", "call", "git_worktree.snapshot")
        run(*argv, cwd=venv.workspace, **collector.env)
    calls = samples(venv.run("supervisor", "metrics"), "calls_total", "tool", "outcome")
    assert calls["git_worktree.snapshot", "ok"] > 0
    return {span.name.rpartition("/")[2] for span in collector.spans}


def test_an_install_from_the_sdist_works(venv, sdist):
    venv.install(sdist)
    assert_stands_alone(venv)


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_an_install_with_uv_works(venv, wheel, sdist, checkout, source):
    venv.install_with_uv(
        {"wheel": wheel, "sdist": sdist, "git": f"git+{checkout.as_uri()}"}[source]
    )
    assert_stands_alone(venv)


def test_an_editable_install_with_uv_compiles_the_program_in_the_checkout(venv, clone):
    venv.install_with_uv("--editable", clone)
    assert venv.program.is_relative_to(clone)
    venv.assert_main_job_runs()


def test_an_install_from_a_git_url_works(venv, checkout):
    venv.install(f"git+{checkout.as_uri()}")
    assert_stands_alone(venv)


async def cancel_a_call_over_mcp(venv):
    venv.run("supervisor", "promote", write_package(venv.path, "kit", KIT))
    async with bare_client(venv.workspace, python=venv.bin / "python") as client:
        assert (await client.answer_to(await client.ask("tools/list", {})))["tools"]
        lingering = await client.begin_call("kit__linger")
        await processes.until(lambda: processes.named("sleep"))
        await client.send("notifications/cancelled", {"requestId": lingering})
        await processes.until(lambda: not processes.named("sleep"))
        assert (await client.call("kit__point", x="1"))["structuredContent"] == {"x": 1, "y": 2}
        await client.process.stdin.aclose()
        assert await client.finish() == 0


# The newest anyio asks the most of trio, so the lowest of both is not the hardest case.
@pytest.mark.parametrize("newest", ["nothing", "anyio"])
def test_the_lowest_declared_versions_of_the_dependencies_work(venv, wheel, checkout, newest, run):
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    del extras["ray"]  # it may run only in the cluster of `make test-fleet`
    requirements = project["dependencies"] + [each for extra in extras.values() for each in extra]
    lowest = [each.replace(">=", "==") for each in requirements if not each.startswith(newest)]
    venv.pip("install", f"{wheel}[{','.join(extras)}]", *lowest)
    venv.assert_main_job_runs()
    set_contract(venv)
    assert_gate_works(venv)
    assert "greeter" in venv.run("supervisor", "status")
    trio.run(cancel_a_call_over_mcp, venv)
    assert spans_of_a_call(venv, run) == {"git_worktree.snapshot", "git"}


def test_traces_are_sent_only_once_the_extra_is_installed(venv, wheel, run):
    venv.install_with_uv(wheel)
    assert spans_of_a_call(venv, run) == set()
    venv.install_with_uv(f"{wheel}[otel]")
    assert extras_of(venv) == {"otel extra"}
    assert spans_of_a_call(venv, run) == {"git_worktree.snapshot", "git"}


def test_a_contract_admits_nothing_until_the_extra_is_installed(venv, wheel):
    venv.install(wheel)
    assert_stands_alone(venv)
    assert extras_of(venv) == set()
    assert "`gate` extra is not installed" in set_contract(venv)
    error = venv.refusal("promote", "greeter.py")
    assert (error["code"], "[gate]" in error["message"]) == ("UNAVAILABLE", True)
    assert venv.refusal("call", "greeter.hello")["code"] == "NOT_FOUND"

    venv.install(f"{wheel}[gate]")
    assert extras_of(venv) == {"gate extra"}
    assert_gate_works(venv)


def test_an_editable_install_serves_hashes_from_the_checkout(venv, clone):
    venv.install("--editable", clone)
    venv.assert_main_job_runs()
    assert venv.location_of("supervisor") == clone / "src/supervisor/__init__.py"
    assert venv.location_of("packages") is None
    assert list(venv.path.rglob("_hashes")) == []

    digest = hashlib.sha256(LATER_STARTER).hexdigest()
    (clone / f"hashes/{digest}.py").write_bytes(LATER_STARTER)
    index = json.loads((clone / "hashes/index.json").read_text())
    index["packages"]["later"] = {"current": digest, "versions": [digest]}
    (clone / "hashes/index.json").write_text(json.dumps(index))
    answer = venv.call("later.answer")
    assert (answer["digest"], answer["value"]) == (digest, 42)
