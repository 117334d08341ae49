"""What a lock holds, when it is kept, and what is refused."""

import ast
import hashlib
import platform
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import supervisor.errors
from supervisor._service.environments.libraries import WORKER_LIBRARIES
from supervisor._service.environments.resolve import OLDEST_PYTHON
from supervisor.errors import SupervisorError
from support.environments import pins, version_in
from support.index import Index, isolated, source_tree, stand_ins, wheel

ROOT = Path(__file__).resolve().parents[2]
WORKERS = [Requirement(text).name for text in WORKER_LIBRARIES]


def own_pins(lock):
    return [pin for pin in pins(lock) if Requirement(pin).name not in WORKERS]


async def refusal(code, awaitable):
    with pytest.raises(SupervisorError) as raised:
        await awaitable
    assert raised.value.code == code, raised.value
    return raised.value.message


def test_the_bounds_of_a_workers_libraries_are_those_of_the_project():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(WORKER_LIBRARIES) <= set(project["dependencies"])
    assert project["requires-python"] == f">={OLDEST_PYTHON}"


def test_a_worker_imports_no_library_that_a_lock_leaves_out():
    """Many are imported on use, so that no single run of a worker would show them all."""
    imported = set()
    source = Path(supervisor.errors.__file__).parent
    for path in [*source.glob("_worker/**/*.py"), *source.glob("sdk/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    # pydantic is touched only if the package has imported it, and so declared it.
    optional = {"pydantic", "pydantic_core", "annotated_types", "typing_extensions"}
    standard = {"annotationlib", *sys.stdlib_module_names}
    assert imported - standard - optional == {"supervisor", *WORKERS}


@pytest.mark.parametrize("dependencies", [[], ["exec-supervisor"], ["Exec_Supervisor[mcp]>=99"]])
async def test_a_package_that_needs_only_the_runtime_has_no_lock(builder, dependencies):
    assert await builder.lock(*dependencies, python=">=3.11") is None
    assert not builder.folder.exists()


async def test_exec_supervisor_is_never_fetched_even_for_another_library(builder, index):
    index.add("plugin", "1.0", requires=["exec-supervisor[gate]>=99"])
    assert own_pins(await builder.lock("plugin", "exec-supervisor")) == ["plugin==1.0"]
    assert [path for path in index.requests if "supervisor" in path] == []


async def test_a_lock_covers_every_linux_and_python_and_needs_nothing_of_windows(builder, index):
    tags = ["manylinux_2_17_x86_64", "manylinux_2_17_aarch64", "musllinux_1_2_x86_64"]
    compiled = [wheel("compiled", "1.0", tag=f"cp311-abi3-{tag}") for tag in tags]
    for each in compiled:
        index.add_file(*each)
    index.add("for-arm", "1.0")
    index.add("for-later", "1.0")
    requires = [
        "compiled",
        "for-arm; platform_machine == 'aarch64'",
        "for-later; python_version >= '3.14'",
        "absent-a; sys_platform == 'win32'",
        "absent-b; os_name == 'nt'",
        "absent-c; platform_system == 'Windows'",
    ]
    index.add("portable", "1.0", requires=requires)
    lock = await builder.lock("portable", "absent-d; sys_platform == 'darwin'")
    assert own_pins(lock) == [
        "compiled==1.0",
        'for-arm==1.0 ; platform_machine == "aarch64"',
        'for-later==1.0 ; python_full_version >= "3.14"',
        "portable==1.0",
    ]
    assert [Requirement(pin).name for pin in pins(lock) if pin not in own_pins(lock)] == WORKERS
    for _, data in compiled:
        assert hashlib.sha256(data).hexdigest().encode() in lock


async def test_a_lock_needs_nothing_for_a_python_outside_requires_python(builder, index):
    index.add("limited", "1.0", requires=["absent; python_version >= '3.99'"])
    assert "absent" in await refusal("INVALID_ARGUMENT", builder.lock("limited"))
    [pin] = own_pins(await builder.lock("limited", python=">=3.11,<3.99"))
    assert Requirement(pin).marker.evaluate()


async def test_a_lock_has_only_the_pinned_release_of_a_workers_library(builder, index):
    """The side of the resolution that is not for Linux chooses others, and must leave no trace."""
    [pinned] = [pin for pin in pins(await builder.lock("greeting")) if pin.startswith("msgspec")]
    index.add("msgspec", "99.0", python=">=3.12")
    assert [pin for pin in pins(await builder.lock(pinned)) if "msgspec" in pin] == [pinned]


async def test_another_machine_with_another_index_gets_the_same_lock(builder, tmp_path):
    first = await builder.lock("greeting")
    with Index(login=("me", "hunter22"), libraries=stand_ins()) as mirror:
        mirror.add("greeting", "1.0")
        builder.env = mirror.environment(tmp_path / "other")
        builder.folder = tmp_path / "other-environments"
        builder.restart()
        assert await builder.lock("greeting") == first
    assert b"/" not in first


async def test_the_same_requirements_keep_their_lock_and_new_ones_keep_its_pins(builder, index):
    index.add("other", "1.0")
    index.add("third", "1.0")
    first = await builder.lock("greeting", "other>=1,<9")
    index.add("greeting", "2.0")
    index.requests.clear()
    assert (
        await builder.lock("Other <9, >=1", "greeting", "exec-supervisor", earlier=first) is first
    )
    assert index.requests == []
    changed = await builder.lock("greeting", "third", earlier=first)
    assert own_pins(changed) == ["greeting==1.0", "third==1.0"]
    assert own_pins(await builder.lock("greeting>1", earlier=first)) == ["greeting==2.0"]
    assert own_pins(await builder.lock("greeting")) == ["greeting==2.0"]


async def test_the_packages_constraints_and_overrides_are_honoured(builder, index):
    index.add("greeting", "2.0")
    index.add("other", "1.0")
    index.add("strict", "1.0", requires=["greeting", "other>=5", "exec-supervisor"])
    uv = {"constraint-dependencies": ["greeting<2"], "override-dependencies": ["other==1.0"]}
    lock = await builder.lock("strict", uv=uv | {"dev-dependencies": ["absent"]})
    assert own_pins(lock) == ["greeting==1.0", "other==1.0", "strict==1.0"]


async def test_an_unsatisfiable_requirement_is_the_packages_fault(builder, index):
    message = await refusal("INVALID_ARGUMENT", builder.lock("greeting>=7"))
    assert "your-package depends on greeting>=7" in message
    assert "sys_platform" not in message and "worker" not in message
    index.add("modern", "1.0", python=">=3.99")
    assert "`requires-python`" in await refusal("INVALID_ARGUMENT", builder.lock("modern"))
    assert builder.entries() == []


async def test_a_conflict_with_a_workers_library_is_named_as_one(builder, index):
    index.add("trio", "0.1")
    index.add("dated", "1.0", requires=["trio<0.2"])
    for requirement in "trio==0.1", "dated":
        message = await refusal("INVALID_ARGUMENT", builder.lock(requirement))
        assert "conflict with trio>=" in message


async def test_an_unreachable_index_is_the_machines_fault(builder, index):
    lock = await builder.lock("greeting")
    index.is_down = True
    assert index.url in await refusal("UNAVAILABLE", builder.lock("other"))
    assert index.address in await refusal("UNAVAILABLE", builder.install(lock, "greeting"))
    builder.env["UV_OFFLINE"] = "1"
    await refusal("UNAVAILABLE", builder.lock("other"))
    assert builder.entries() == []


async def test_a_python_that_the_runtime_does_not_have_is_refused(builder):
    message = await refusal("INVALID_ARGUMENT", builder.lock(python=">=3.99"))
    assert f"runs on {'.'.join(platform.python_version_tuple()[:2])}" in message
    assert "a range" in await refusal("INVALID_ARGUMENT", builder.lock(python="3.12"))


@pytest.mark.parametrize(
    "dependency, uv, words",
    [
        ("--index-url http://127.0.0.1:1", {}, "is not a requirement"),
        ("-r other.txt", {}, "is not a requirement"),
        ("greeting\n--no-index", {}, "line break"),
        ("greeting; os_name == 'a\n-r b'", {}, "line break"),
        ("", {}, "is not a requirement"),
        ("-e .", {}, "local path"),
        ("../helper", {}, "local path"),
        ("helper @ file:///helper", {}, "cannot cover"),
        ("helper @ ../helper", {}, "cannot cover"),
        ("helper @ git+file:///helper", {}, "cannot cover"),
        ("helper @ http://127.0.0.1:1/${TOKEN}/h.whl", {}, "variable"),
        ("helper", {"sources": {"helper": {"path": "..", "editable": True}}}, "local path"),
        ("helper", {"sources": {"Helper": [{"workspace": True}]}}, "local path"),
        ("helper", {"sources": {"helper": {"index": "absent"}}}, "no [[tool.uv.index]]"),
        ("helper", {"sources": {"helper": "here"}}, "must be a table"),
        ("helper", {"sources": []}, "must be a table"),
        ("helper", {"find-links": ["wheels"]}, "cannot cover"),
        ("helper", {"index": "http://127.0.0.1:1"}, "list of tables"),
        ("helper", {"override-dependencies": ["a @ file:///a"]}, "cannot cover"),
        ("helper", {"no-build-isolation": True}, "cannot use `no-build-isolation`"),
    ],
)
async def test_what_a_version_cannot_cover_is_refused_before_uv_runs(
    builder, dependency, uv, words
):
    assert words in await refusal("INVALID_ARGUMENT", builder.lock(dependency, uv=uv))
    assert not builder.folder.exists()


async def test_a_setting_that_uv_does_not_understand_is_the_packages_fault(builder):
    message = await refusal("INVALID_ARGUMENT", builder.lock("greeting", uv={"prerelease": "yes"}))
    assert "prerelease" in message and "[tool.uv]" in message


async def test_an_index_whose_name_is_no_string_is_the_packages_fault(builder, index):
    uv = {"index": [{"name": ["a"], "url": index.url}]}
    assert "`index`" in await refusal("INVALID_ARGUMENT", builder.lock("greeting", uv=uv))


async def test_local_sources_of_what_the_package_does_not_run_are_ignored(builder):
    sources = {"exec-supervisor": {"path": "..", "editable": True}, "linter": {"path": "../linter"}}
    lock = await builder.lock("greeting", "exec-supervisor", uv={"sources": sources})
    assert own_pins(lock) == ["greeting==1.0"]


async def test_a_url_is_locked_by_its_hash_and_a_repository_by_its_commit(builder, index, tmp_path):
    repository = tmp_path / "repository"
    repository.mkdir()
    for name, data in source_tree("cloned", "3.0").items():
        (repository / name).write_bytes(data)

    def git(*arguments):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *arguments]
        env = isolated(tmp_path / "uv")
        return subprocess.check_output(command, cwd=repository, env=env, text=True).strip()

    for arguments in (
        ["init", "-qb", "main"],
        ["add", "."],
        ["commit", "-qm."],
        ["update-server-info"],
    ):
        git(*arguments)
    for path in filter(Path.is_file, (repository / ".git").rglob("*")):
        index.files[f"/cloned.git/{path.relative_to(repository / '.git')}"] = path.read_bytes()
    url = index.add("direct", "2.0")
    dependencies = "cloned", f"direct @ {url}"
    uv = {"sources": {"cloned": {"git": f"{index.address}/cloned.git", "branch": "main"}}}
    lock = await builder.lock(*dependencies, uv=uv)
    commit = git("rev-parse", "HEAD")
    assert own_pins(lock) == [
        f"cloned @ git+{index.address}/cloned.git@{commit}",
        f"direct @ {url}",
    ]
    assert hashlib.sha256(wheel("direct", "2.0")[1]).hexdigest().encode() in lock
    python = await builder.install(lock, *dependencies, uv=uv)
    assert (version_in(python, "cloned"), version_in(python, "direct")) == ("3.0", "2.0")


@pytest.mark.parametrize(
    "line",
    ["--index-url http://127.0.0.1:1", "greeting==1.0", "a @ file:///a.whl --hash=sha256:00"],
)
async def test_a_lock_that_does_not_fix_its_files_is_refused(builder, line):
    lock = f"# supervisor lock 1\n{line}\n".encode()
    await refusal("INVALID_ARGUMENT", builder.install(lock, "greeting"))
    assert not builder.folder.exists()
