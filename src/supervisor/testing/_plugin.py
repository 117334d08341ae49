"""pytest's hooks. They touch no test that does not ask for our `package`."""

# Any pytest on the machine loads this file, even one too old to have the types that it names.
from __future__ import annotations

import inspect
import tempfile
from collections.abc import AsyncIterator, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from supervisor.testing._package import PackageUnderTest, Provisions, served


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("supervisor").addoption(
        "--supervisor-package",
        metavar="PATH",
        help="The file or folder that the `package` fixture serves. Default: NAME.py or NAME/, "
        "for test_NAME.py.",
    )


def _runs_trio_tests(config: pytest.Config) -> bool:
    return any(line.startswith("trio:") for line in config.getini("markers"))


def _is_ours(item: pytest.Item) -> bool:
    """A project may have a `package` fixture of its own, so look for one that only ours needs."""
    return "_supervisor_package_file" in getattr(item, "fixturenames", ())


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in items:
        if _is_ours(item) and _runs_trio_tests(config):
            item.add_marker(pytest.mark.trio)


@pytest.hookimpl(hookwrapper=True)  # an old pytest would refuse the newer `wrapper`
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, Any, None]:
    """pytest-trio's nursery wraps what a test raises, which hides a skip and garbles a failure."""
    outcome = yield
    if _is_ours(pyfuncitem) and outcome.excinfo:
        group = outcome.excinfo[1]
        if isinstance(group, BaseExceptionGroup) and len(group.exceptions) == 1:
            outcome.force_exception(group.exceptions[0])


@pytest.fixture
def _supervisor_package_file(request: pytest.FixtureRequest) -> Path:
    config = request.config
    if not _runs_trio_tests(config):
        pytest.fail("The `package` fixture needs exec-supervisor[gate].", pytrace=False)
    if not inspect.iscoroutinefunction(request.function):
        pytest.fail("A test that takes `package` must be an `async def`.", pytrace=False)
    if given := config.getoption("supervisor_package"):
        return config.invocation_params.dir / str(given)
    stem = request.path.stem.removeprefix("test_").removesuffix("_test")
    name = f"{stem}.py"
    advice = "Name the package to test with --supervisor-package=PATH."
    if name == request.path.name:
        pytest.fail(f"{name} is not named test_NAME.py. {advice}", pytrace=False)
    searched = []
    for folder in request.path.parents:
        searched.append(folder)
        if (folder / name).is_file():
            return folder / name
        if folder == config.invocation_params.dir or (folder / ".git").exists():
            break
    # A file comes first, since a folder of its tests may have its name and an `__init__.py` too.
    for place in searched:
        for candidate in (place / stem, place):  # the test may be beside the package, or inside it
            if candidate.name == stem and (candidate / "__init__.py").is_file():
                return candidate
    missing = f"There is no {name} from {request.path} up to {folder}, nor a folder {stem}."
    pytest.fail(f"{missing} {advice}", pytrace=False)


@pytest.fixture(scope="session")
def _supervisor_provisions(pytestconfig: pytest.Config) -> Iterator[Provisions]:
    plugins = pytestconfig.pluginmanager.get_plugins()
    of_the_gate = next((each for each in plugins if isinstance(each, Provisions)), None)
    if of_the_gate:
        yield of_the_gate
    else:
        with tempfile.TemporaryDirectory(prefix="environments-") as environments:
            yield Provisions(environments)


@pytest.fixture
def package_settings() -> dict[str, Any]:
    """The settings with which `package` starts. Define a fixture of this name to give some."""
    return {}


@pytest.fixture
async def package(
    _supervisor_package_file: Path,
    _supervisor_provisions: Provisions,
    package_settings: dict[str, Any],
) -> AsyncIterator[PackageUnderTest]:
    """The version under test, in a real worker: `await package.call("tool", {...})`."""
    async with served(
        _supervisor_package_file, _supervisor_provisions, package_settings
    ) as under_test:
        yield under_test
