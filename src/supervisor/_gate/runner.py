"""Runs one contract against one version, as a command.

A contract is arbitrary code that may hang, crash or leave processes behind. So it runs in a process
of its own (`supervisor.testing._contract`), under the same engine as any command, with a timeout.

The verdict must depend only on the contract, the version and its settings, and the run must not
touch what is live. So both files are copied to a new scratch folder, which also holds the run's
temporary files and state, and the variables that lead to the workspace or configure pytest are
withheld. This guards against accidents, and is not a sandbox.

A failure of the machine must not count against the version. If pytest never started, or reports
that it had no room to work, `run` raises `UNAVAILABLE` and gives no verdict. Once pytest has
started, any other crash or timeout fails the version.
"""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

import trio

from supervisor._common import codes, extras
from supervisor._common.folder import remove_tree
from supervisor._common.launch import python_command, python_path_outside
from supervisor._common.location import Location
from supervisor._engine import Driver, make_spec
from supervisor._gate import records, scratch
from supervisor._store import Settings, files
from supervisor.errors import ExecError, SupervisorError

_RUNNER_MODULE = "supervisor.testing._contract"
_OUTPUT_TAIL_BYTES = 2000
_WITHHELD_PREFIXES = ("PYTEST_", "SUPERVISOR_")
# These lead back to the workspace. Git sets its variables for a hook, which may start a runtime.
_WITHHELD = (
    *("PWD", "OLDPWD", "GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR"),
    *("GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"),
)


@dataclass(frozen=True)
class Trial:
    """What to run: a version with its package's settings, and the source of a contract."""

    package: str
    version: bytes
    settings: Settings
    contract: bytes
    timeout: float
    only: str | None = None  # the name of the one test to run


def require_extra() -> None:
    if not extras.is_installed("gate"):
        raise SupervisorError(
            codes.UNAVAILABLE,
            "The gate needs the extra `gate`, so nothing was changed. Install "
            "exec-supervisor[gate] where the runtime runs.",
        )


async def run(driver: Driver, location: Location, trial: Trial) -> records.ContractRun:
    """Raises only `UNAVAILABLE` or `EXEC_CLEANUP`, and neither is a verdict on the version."""
    try:
        folder = await trio.to_thread.run_sync(scratch.make, location)
        try:
            return _masked(await _run_in(folder, driver, location, trial), trial.settings)
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(remove_tree, folder)
    except (OSError, RuntimeError) as error:  # RuntimeError: no thread could be started
        raise _could_not_run(f"{error}. Check $TMPDIR, and this user's limits.") from None


def _masked(run: records.ContractRun, settings: Settings) -> records.ContractRun:
    """An assertion may quote what a tool has returned."""
    mask = settings.with_secret_keys(run.secret_keys).mask()
    run.problem = mask(run.problem)
    run.tests = [replace(test, message=mask(test.message)) for test in run.tests]
    return run


def _could_not_run(why: str) -> SupervisorError:
    return SupervisorError(
        codes.UNAVAILABLE, f"The gate could not run, and nothing was changed: {why}"
    )


def _write_files(folder: Path, trial: Trial) -> tuple[Path, Path]:
    """Returns the paths of the version and of the report."""
    # In folders of their own, so that neither can be imported in place of a library.
    version = folder / "version" / f"{trial.package}.{files.kind_of(trial.version)}"
    report = folder / "report"
    for name in ("version", "contract", "tmp"):
        (folder / name).mkdir()
    version.write_bytes(trial.version)
    (folder / "contract" / "contract.py").write_bytes(trial.contract)
    report.touch()
    return version, report


async def _run_in(
    folder: Path, driver: Driver, location: Location, trial: Trial
) -> records.ContractRun:
    workspace = location.workspace
    version, report = await trio.to_thread.run_sync(_write_files, folder, trial)
    withheld = [*_WITHHELD, *(name for name in os.environ if name.startswith(_WITHHELD_PREFIXES))]
    env = dict.fromkeys(withheld) | {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONPATH": python_path_outside(workspace) or None,
        "TMPDIR": str(folder / "tmp"),
        "XDG_STATE_HOME": str(folder / "state"),
    }
    selected = f"contract.py::{trial.only}" if trial.only else "contract.py"
    provisions = {
        "environments": location.environments,
        "values": trial.settings.values(),
        "secret_keys": sorted(trial.settings.secret_keys),
    }
    options = {
        "input": json.dumps(provisions),  # so that no secret is in its arguments or environment
        "cwd": folder / "contract",
        "env": env,
        "timeout": trial.timeout,
        "merge_stderr": True,
        "max_bytes": 0,
        "tail_bytes": _OUTPUT_TAIL_BYTES,
        "errors": "replace",
    }
    argv = python_command(_RUNNER_MODULE, workspace, [str(report), str(version), selected])
    try:
        # It takes no command slot, or busy packages could delay a promotion for ever.
        result = await driver.run(make_spec(argv, options), takes_slot=False)
    except ExecError as error:
        if error.code == codes.EXEC_CLEANUP:
            raise
        if error.code != codes.EXEC_TIMEOUT:
            raise _could_not_run(error.message) from None
        result = None
    outcome = records.read((await trio.Path(report).read_bytes()).splitlines())
    if result is None:
        if not outcome.started:
            advice = "Check the machine's load, or give the contract a longer timeout."
            raise _could_not_run(f"pytest had not started after {trial.timeout:g} s. {advice}")
        outcome.problem = f"the contract had not finished after {trial.timeout:g} s"
        return outcome
    how = f"was killed by {result.signal}" if result.signal else f"exited with {result.code}"
    last_line = result.stdout_tail.strip().rpartition("\n")[2]
    if last_line.startswith(records.MACHINE_FAULT):
        fault = last_line.removeprefix(records.MACHINE_FAULT)
        raise _could_not_run(f"{fault}\nCheck $TMPDIR, and this user's limits.")
    if not outcome.started:
        raise _could_not_run(f"pytest {how} as it started.\n{result.stdout_tail}".strip())
    if not outcome.finished or (outcome.passed and result.code != 0):
        outcome.problem = f"the contract's process {how} with no verdict\n{result.stdout_tail}"
        outcome.problem = outcome.problem.strip()
    elif not outcome.tests:
        wanted = f"no test {trial.only}" if trial.only else "no tests"
        outcome.problem = outcome.problem or f"the contract has {wanted}"
    return outcome
