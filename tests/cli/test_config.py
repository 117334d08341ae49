"""`supervisor config`."""

import subprocess

import pytest

from supervisor._common.masking import MASKED
from support import cli, in_process
from support.packages import write_package

PACKAGE = """
    from dataclasses import dataclass
    from supervisor.sdk import Secret, settings

    @settings
    @dataclass
    class Config:
        url: str = ""
        retries: int = 0
        token: Secret = ""

    @tool
    async def get(ctx):
        return ctx.settings
"""


def test_config_sets_shows_and_unsets_before_and_after_the_first_promotion(served_from_a_thread):
    assert in_process.document("config", "app") == {"package": "app", "settings": {}}
    in_process.run("config", "app", "url=http://here/?a=b", "retries=3", "extra=1")
    secret = "\ufeffhunter2 \u00e9\r\n".encode()
    saved = cli.run("config", "app", "--secret", "token", input=secret, text=False)
    assert b"hunter2" not in saved.stdout + saved.stderr
    in_process.run("promote", write_package(".", "app", PACKAGE))
    assert in_process.document("call", "app.get")["value"] == {
        "url": "http://here/?a=b",
        "retries": 3,
        "token": "hunter2 \u00e9",
    }
    changed = in_process.run("config", "app", "retrys=4", "--unset", "extra", "--unset", "url")
    assert changed.stdout == f"retries=3\nretrys=4\ntoken={MASKED}\n"
    assert "retries" in changed.stderr  # as the name that was probably meant
    assert "set retrys, unset extra url" in in_process.run("history", "app").stdout


@pytest.mark.parametrize(
    "arguments",
    [["--secret", "token", "hunter2"], ["--secret", "token=hunter2"], ["a=hunter2", "a=1"]],
)
def test_a_mistyped_change_is_refused_without_repeating_its_value(arguments):
    error = in_process.refusal("INVALID_ARGUMENT", "config", "app", *arguments, status=2)
    assert "hunter2" not in error["message"]


def test_an_empty_secret_is_refused_so_that_an_unset_variable_erases_nothing():
    error = cli.refusal(
        "INVALID_ARGUMENT", "config", "app", "--secret", "token", stdin=subprocess.DEVNULL
    )
    assert "--unset token" in error["message"]
