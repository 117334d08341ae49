"""The README's examples, run as a new user would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def blocks(language):
    text = (ROOT / "README.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_the_python_example_holds():
    (source,) = blocks("python")
    assert subprocess.run([sys.executable, "-W", "error", "-c", source]).returncode == 0


def test_the_console_example_prints_what_it_shows(tmp_path):
    (session,) = blocks("console")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    steps = [step.partition("\n") for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]]
    assert any(shown for _, _, shown in steps)
    for command, _, shown in steps:
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        assert not shown or done.stdout.decode() == shown
