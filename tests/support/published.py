"""What the proofs with other projects' MCP code share: a service, and npm's packages."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from support import cli
from support.manual import ROOT

NODE_MODULES = ROOT / "tests/install/mcp_proofs/node_modules"
# Not `cli.argv`, whose alarm ends a command after a minute.
SUPERVISOR = [sys.executable, "-m", "supervisor"]


@contextlib.contextmanager
def running(*argv, log, ready):
    """A server whose log has come to say `ready`."""
    with (
        open(log, "w") as file,
        subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=file, stderr=file) as process,
    ):
        try:
            while ready not in log.read_text():
                assert process.poll() is None, log.read_text()
                time.sleep(0.05)
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def http_service(log):
    """A `supervisor serve --http` for the current folder. Gives its `url` and its `token`."""
    with running(*SUPERVISOR, "serve", "--http", "127.0.0.1:0", log=log, ready='"ready"'):
        token = Path(cli.here().http_token).read_text().strip()
        yield SimpleNamespace(url=cli.document("status")["http"], token=token)
