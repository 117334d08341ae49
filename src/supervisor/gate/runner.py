"""Runs pytest on a contract, in a scratch folder that no setting or state of ours reaches."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import trio

from supervisor import _extras
from supervisor._launch import python_command, python_path_outside
from supervisor.errors import ExecError, SupervisorError
from supervisor.exec._driver import Driver
from supervisor.exec._options import make_spec
from supervisor.gate import records

_RUNNER_MODULE = "supervisor.testing._contract"
_LAST_WORDS_BYTES = 2000
_WITHHELD_PREFIXES = ("PYTEST_", "SUPERVISOR_")
# They lead back to the workspace. Git sets its own for a hook, from which a runtime may start.
_WITHHELD = (
    *("PWD", "OLDPWD", "GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR"),
    *("GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"),
)


@dataclass(frozen=True)
class Trial:
    package: str
    version: bytes
    contract: bytes
    timeout: float
    only: str | None = None  # a test's name


def require_extra() -> None:
    if not _extras.is_installed("gate"):
        raise SupervisorError(
            "UNAVAILABLE",
            "The gate needs the extra `gate`, so nothing was changed. Install "
            "exec-supervisor[gate] where the runtime runs.",
        )


async def run(driver: Driver, workspace: str, trial: Trial) -> records.Run:
    """Raises only `UNAVAILABLE` or `EXEC_CLEANUP`, neither of which speaks of the version."""
    try:
        scratch = tempfile.TemporaryDirectory(
            prefix="gate-", dir=_temporary_folder(workspace), ignore_cleanup_errors=True
        )
        try:
            return await _run_in(Path(scratch.name), driver, workspace, trial)
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(scratch.cleanup)
    except (OSError, RuntimeError) as error:  # RuntimeError: no thread could be started
        raise _could_not_run(f"{error}. Check $TMPDIR, and this user's limits.") from None


def _could_not_run(why: str) -> SupervisorError:
    return SupervisorError("UNAVAILABLE", f"The gate could not run, and nothing was changed: {why}")


def _temporary_folder(workspace: str) -> str:
    """Outside the workspace if it can be: git, for one, looks upwards for what to work on."""
    usual = tempfile.gettempdir()
    for folder in (usual, "/tmp", "/var/tmp"):
        if not Path(folder).resolve().is_relative_to(workspace) and os.access(folder, os.W_OK):
            return folder
    return usual


async def _run_in(scratch: Path, driver: Driver, workspace: str, trial: Trial) -> records.Run:
    # In folders of their own, so that neither can be imported in place of a library.
    version, report = scratch / "version" / f"{trial.package}.py", scratch / "report"
    for folder in ("version", "contract", "tmp"):
        (scratch / folder).mkdir()
    version.write_bytes(trial.version)
    (scratch / "contract" / "contract.py").write_bytes(trial.contract)
    report.touch()
    withheld = [*_WITHHELD, *(name for name in os.environ if name.startswith(_WITHHELD_PREFIXES))]
    env = dict.fromkeys(withheld) | {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONPATH": python_path_outside(workspace) or None,
        "TMPDIR": str(scratch / "tmp"),
        "XDG_STATE_HOME": str(scratch / "state"),
    }
    selected = f"contract.py::{trial.only}" if trial.only else "contract.py"
    options = {
        "cwd": scratch / "contract",
        "env": env,
        "timeout": trial.timeout,
        "merge_stderr": True,
        "max_bytes": 0,
        "tail_bytes": _LAST_WORDS_BYTES,
        "errors": "replace",
    }
    argv = python_command(_RUNNER_MODULE, workspace, [str(report), str(version), selected])
    try:
        # With no slot, or busy packages could hold a promotion up without end.
        result = await driver.run(make_spec(argv, options), takes_slot=False)
    except ExecError as error:
        if error.code == "EXEC_CLEANUP":
            raise
        if error.code != "EXEC_TIMEOUT":
            raise _could_not_run(error.message) from None
        result = None
    with report.open("rb") as lines:
        outcome = records.read(lines)
    if result is None:
        if not outcome.started:
            advice = "Check the machine's load, or give the contract a longer timeout."
            raise _could_not_run(f"pytest had not started after {trial.timeout:g} s. {advice}")
        outcome.problem = f"the contract had not finished after {trial.timeout:g} s"
    elif result.code == records.MACHINE_FAULT_STATUS:
        last_line = result.stdout_tail.strip().rpartition("\n")[2]
        raise _could_not_run(f"{last_line}\nCheck $TMPDIR, and this user's limits.")
    elif not outcome.started:
        advice = "pytest did not start. Install exec-supervisor[gate] where the runtime runs."
        raise _could_not_run(f"{advice}\n{result.stdout_tail}".strip())
    elif not outcome.finished or (outcome.passed and result.code != 0):
        how = f"was killed by {result.signal}" if result.signal else f"exited with {result.code}"
        outcome.problem = f"the contract's process {how} with no verdict\n{result.stdout_tail}"
        outcome.problem = outcome.problem.strip()
    elif not outcome.tests:
        wanted = f"no test {trial.only}" if trial.only else "no tests"
        outcome.problem = outcome.problem or f"the contract has {wanted}"
    return outcome
