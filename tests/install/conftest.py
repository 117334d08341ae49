import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support import processes

ROOT = Path(__file__).parents[2]

# What a checkout collects as it is worked in. None of it belongs in a release.
LITTER = [
    ".bazel/stubs.bazelrc",
    ".hypothesis/constants/0",
    ".import_linter_cache/CACHEDIR.TAG",
    ".venv/pyvenv.cfg",
    "bazel-out/log",
    "dist/old.whl",
    "hashes/__pycache__/version.cpython-311.pyc",
    "src/supervisor/__pycache__/errors.cpython-311.pyc",
    "src/supervisor/_keeper/exec-warden",
    "tests/node_modules/module/index.js",
]


def run(*argv, cwd, status=0, **settings):
    """What a command printed. It sees no Python, git or make settings of ours."""
    ours = ("GIT_", "PYTEST_", "PYTHONPATH", "MAKE", "VENV")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    env["GIT_CONFIG_GLOBAL"] = env["GIT_CONFIG_SYSTEM"] = os.devnull
    env |= settings
    done = subprocess.run(
        argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == status, f"{argv}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def commit_all(folder, subject):
    run("git", "init", "--initial-branch=main", cwd=folder)
    run("git", "add", "--all", cwd=folder)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    run("git", *author, "commit", "--message", subject, cwd=folder)


def files_of(repository):
    """The files that `git add --all` would leave tracked."""
    listed = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=repository)
    return {name for name in listed.split("\0") if (repository / name).is_file()}


class Venv:
    """A new, empty environment, and a small git repository to use it in."""

    def __init__(self, folder):
        self.path = folder / "venv"
        self.bin = self.path / "bin"
        self.workspace = folder / "workspace"
        run(sys.executable, "-m", "venv", "--without-pip", self.path, cwd=folder)
        self.workspace.mkdir()
        (self.workspace / "notes.txt").write_text("one\n")
        commit_all(self.workspace, "Write the notes")
        (self.workspace / "notes.txt").write_text("two\n")

    def pip(self, *arguments):
        run(sys.executable, "-m", "pip", "--python", self.bin / "python", *arguments, cwd=self.path)

    def install(self, *arguments):
        self.pip("install", "--constraint", ROOT / "requirements.lock", *arguments)

    def install_with_uv(self, *arguments):
        install = (find_uv_bin(), "pip", "install", "--python", self.bin / "python")
        run(*install, "--constraint", ROOT / "requirements.lock", *arguments, cwd=self.path)

    def run(self, program, *arguments):
        return run(self.bin / program, *arguments, cwd=self.workspace)

    def refusal(self, *arguments):
        printed = run(self.bin / "supervisor", *arguments, "--json", cwd=self.workspace, status=1)
        return json.loads(printed)["error"]

    def location_of(self, module):
        """The file or folder that `module` would be imported from, or None."""
        source = (
            "import importlib.util, sys\n"
            "if spec := importlib.util.find_spec(sys.argv[1]):\n"
            "    print(spec.origin or spec.submodule_search_locations[0], end='')"
        )
        found = self.run("python", "-c", source, module)
        return Path(found) if found else None

    def call(self, tool):
        answer = json.loads(self.run("supervisor", "call", tool, "--json"))
        assert processes.alive() == []
        return answer

    @property
    def program(self):
        return self.location_of("supervisor._keeper").with_name("exec-warden")

    def assert_main_job_runs(self):
        # It would run without its mode too, but from a copy in memory.
        assert os.access(self.program, os.X_OK)
        answer = self.call("git_worktree.snapshot")
        index = json.loads((ROOT / "hashes/index.json").read_text())
        assert answer["digest"] == index["packages"]["git_worktree"]["current"]
        changes, commits = answer["value"]["changes"], answer["value"]["commits"]
        assert (changes["state"], commits["state"]) == ("complete", "complete")
        assert [change["path"] for change in changes["value"]] == ["notes.txt"]
        assert [commit["subject"] for commit in commits["value"]] == ["Write the notes"]


@pytest.fixture
def venv(tmp_path):
    return Venv(tmp_path)


@pytest.fixture(scope="session")
def new_venv(tmp_path_factory):
    """For fixtures that outlive a test."""
    return lambda: Venv(tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="session", name="run")
def run_fixture():
    return run


@pytest.fixture
def clone(checkout, tmp_path):
    """A copy of the checkout that the test may change."""
    return shutil.copytree(checkout, tmp_path / "clone")


@pytest.fixture(scope="session")
def project_files():
    return files_of(ROOT)


@pytest.fixture(scope="session")
def checkout(tmp_path_factory, project_files):
    """A used clone of the project as it is now, with uncommitted work committed."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in project_files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    commit_all(folder, "Copy the project")
    for name in LITTER:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.fixture(scope="session")
def dist(tmp_path_factory, checkout):
    """`build` makes the sdist, and then the wheel from that."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, checkout, cwd=folder)
    return folder


@pytest.fixture(scope="session")
def sdist(dist):
    [path] = dist.glob("*.tar.gz")
    return path


@pytest.fixture(scope="session")
def wheel(dist):
    [path] = dist.glob("*.whl")
    return path


@pytest.fixture(scope="session")
def later_wheel(tmp_path_factory, checkout):
    """Of a release with another protocol, built straight from a used folder with no .gitignore."""
    folder = tmp_path_factory.mktemp("later")
    source = shutil.copytree(checkout, folder / "source", ignore=shutil.ignore_patterns(".git*"))
    for name in ("messages.py", "c/protocol.h"):
        path = source / "src/supervisor/_keeper" / name
        text, count = re.subn(r"(PROTOCOL_VERSION[ =]+)\d+", r"\g<1>99", path.read_text())
        assert count == 1
        path.write_text(text)
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=source)
    [path] = folder.glob("*.whl")
    return path
