"""examples/appointments, run as its README says, against its real service."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from support import cli
from support.versions import refusal

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "appointments"


def readme_steps():
    """Each command, and what it prints, where `…` stands for any text."""
    text = (EXAMPLE / "README.md").read_text()
    session = "".join(re.findall(r"^```console\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    return [step.split("\n", 1) for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]]


def follow(command, shown):
    supervisor = f'supervisor() {{ {shlex.join(cli.argv())} "$@"; }}'
    argv = ["sh", "-c", f"{supervisor}; {command} 2>&1"]
    printed = subprocess.run(argv, stdout=subprocess.PIPE, text=True, timeout=55).stdout
    assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), printed, re.DOTALL), printed


def book(who, slot):
    return cli.ask("call", **cli.call_params("appointments.book", who=who, slot=slot), key=who)


def test_the_example_does_what_its_readme_says(workspace):
    shutil.copytree(EXAMPLE, workspace, dirs_exist_ok=True)
    (start, ready), *steps = readme_steps()
    assert start == "python3 service.py &"
    argv = [sys.executable, "service.py", "58"]
    with cli.serving(), subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as service:
        try:
            assert service.stdout.readline() == ready
            for command, shown in steps:
                follow(command, shown)
            assert "is taken" in refusal("TOOL_FAILED", book, "Bob", "Mon").message
            assert book("Bob", "Tue")["value"] == 2  # so Ada has one booking
            follow(*next(step for step in steps if "drop-next-reply" in step[0]))
            refusal("TOOL_FAILED", book, "Cy", "Wed")
        finally:
            service.kill()
        service.wait()
        for _ in range(2):  # a lookup that did nothing does not free the booking's key
            refusal("OUTCOME_UNKNOWN", book, "Cy", "Wed")
