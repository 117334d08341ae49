import contextlib
import os
import signal
import uuid

import pytest
from hypothesis import HealthCheck, settings

from support import processes

# The same examples on every run, and no verdict that depends on the machine's speed.
settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("repeatable")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has all that any test needs, so a skip there would hide a guarantee that nobody checks."""
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"No test may skip in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def no_process_outlives_the_test(monkeypatch, tmp_path_factory):
    monkeypatch.setenv(processes.MARKER, uuid.uuid4().hex)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state-home")))
    monkeypatch.delenv("SUPERVISOR_STATE", raising=False)
    yield
    left = processes.alive()
    for process in left:
        with contextlib.suppress(OSError):
            os.kill(process.pid, signal.SIGKILL)
    assert left == []
