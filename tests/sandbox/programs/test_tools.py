"""The tools that a coding agent runs work in a sandbox, as they come."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from supervisor.exec import Sandbox
from support.index import Index, source_tree
from support.packages import write_folder

pytestmark = pytest.mark.parametrize("place", ["/tmp", "/var/tmp"])

GIT = "git -c user.name=a -c user.email=a@example.org"
# An ordinary user's sandbox may be unable to read the Python that runs the tests.
as_this_user = pytest.mark.parametrize("as_each_user", [()], ids=["own"])


def needs(*programs):
    if not all(map(shutil.which, programs)):
        pytest.skip(f"needs {' and '.join(programs)}")


def test_git_commits_beside_a_hidden_file_but_cannot_change_its_hooks_or_configuration(host):
    host.unconfined("git init -q; mkdir -p .git/hooks; echo secret >.env; echo text >file")
    sandbox = Sandbox(write=["."], read_only=[".git/hooks", ".git/config"], hide=[".env"])
    script = f"git add -A; {GIT} commit -qm first; echo more >>file; {GIT} stash -q; git gc -q"
    assert host.says(f"{script}; git show HEAD:file HEAD:.env", sandbox) == "text"
    scripts = ["touch .git/hooks/pre-commit", "git config core.pager less", "mv .git aside"]
    host.cannot_change([".git/hooks", ".git/config"], scripts, sandbox)


def test_make_builds_a_program_with_gcc(host):
    needs("make", "gcc")
    Path("hello.c").write_text('#include <stdio.h>\nint main(void) { puts("hello"); }\n')
    env = {"MAKEFLAGS": None, "MAKELEVEL": None}
    assert host.says("make -s -j2 CC=gcc hello; ./hello", env=env) == "hello"


def test_node_starts_threads_and_children_and_serves_itself(host):
    needs("node")
    Path("main.js").write_text("""
        const { Worker } = require("worker_threads"), http = require("http");
        console.log(require("child_process").execSync("echo child").toString().trim());
        new Worker("", { eval: true }).on("exit", () => {
            const server = http.createServer((_, reply) => reply.end("served"));
            server.listen(0, "127.0.0.1", () => {
                const options = { host: "127.0.0.1", port: server.address().port, agent: false };
                http.get(options, (reply) => { reply.pipe(process.stdout); server.close(); });
            });
        });
    """)
    node = shutil.which("node")
    assert host.says(f"{node} main.js", network="loopback").split() == ["child", "served"]


@as_this_user
def test_pytest_has_its_temporary_folders_and_multiprocessing(host):
    Path("test_it.py").write_text(
        "import multiprocessing\n"
        "def test_it(tmp_path):\n"
        "    (tmp_path / 'file').touch()\n"
        "    with multiprocessing.Pool(1) as pool, multiprocessing.Manager() as manager:\n"
        "        assert pool.map(abs, manager.list([-1])) == [1]\n"
    )
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": None}
    source = "runner.exec([sys.executable, '-m', 'pytest', '-q'], sandbox=sandbox, env=env)"
    result = host.evaluate(source, sandbox=Sandbox(write=["."]), env=env)
    assert "1 passed" in result.stdout, result.stdout + result.stderr
    assert Path(".pytest_cache").exists()


@as_this_user
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_pip_and_uv_install_and_build_with_a_cache_that_is_not_writable(
    open_host, site, monkeypatch, installer
):
    tools = Path(sys.executable).parent
    write_folder("project", source_tree("local", "2.0"))
    with Index(libraries=[]) as index:
        index.add("greeting", "1.0")
        index.use_in_this_process(monkeypatch, site / "home")
        monkeypatch.delenv("PIP_NO_INDEX")
        monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
        install = {
            "pip": "python -m pip --disable-pip-version-check install -q --target lib",
            "uv": f"python -m uv venv -q -p {sys.executable}; python -m uv pip install -q -t lib",
        }[installer]
        script = f"{install} --index-url {index.url} greeting ./project; ls lib/*.py"
        assert open_host().says(script).split() == ["lib/greeting.py", "lib/local.py"]
