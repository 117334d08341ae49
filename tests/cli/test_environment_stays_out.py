"""Whatever goes wrong, no value of the environment reaches an error, a log or the state folder."""

import os
from pathlib import Path

import pytest

from supervisor.errors import SupervisorError
from support import cli

CANARY = "canary-4f1d"

FAILS = """
@tool
async def fail(ctx, how: str):
    secret = ctx.env["A_SECRET"]
    assert secret.startswith("canary")
    try:
        match how:
            case "raise": {}[len(secret)]
            case "search": await ctx.exec(["no-such-program"])
            case "check": await ctx.exec(["false"], check=True, env={"MORE": secret})
            case "nul": await ctx.exec(["true"], env={"MORE": secret + "\\0"})
            case "surrogate": await ctx.exec(["true"], env={"MORE": secret + "\\ud800"})
            case "type": await ctx.exec(["true"], env={"MORE": [secret]})
            case "huge": await ctx.exec(["true"], env={"MORE": secret * 100_000})
            case "job": await ctx.start_job("job", ["no-such-program"])
            case "crash": os.kill(os.getpid(), signal.SIGABRT)
    except Exception:
        ctx.log.exception("failed", ctx=ctx)
        raise
"""
WAYS = ["raise", "search", "check", "nul", "surrogate", "type", "huge", "job", "crash"]

CONTRACT = """
import os

def test_raises():
    (lambda secret: 1 / 0)(os.environ["A_SECRET"])

def test_asserts():
    for name in set(os.environ) - {"A_SECRET"}:
        del os.environ[name]
    assert os.environ.get("UNSET")
"""


def told_of(op, **params):
    with pytest.raises(SupervisorError) as caught:
        cli.ask(op, **params)
    return repr((caught.value, caught.value.details))


def test_no_failure_quotes_the_environment(monkeypatch):
    monkeypatch.setenv("A_SECRET", CANARY)
    monkeypatch.setenv("PATH", f"/{CANARY}:{os.environ['PATH']}")
    with cli.serving("--drain", "0") as serve:
        cli.promote("fails", FAILS)
        told = [
            told_of("call", **cli.call_params("fails.fail", how=how), key=key)
            for how in WAYS
            for key in ([None, how] if how != "crash" else [how])
        ]
        told.append(told_of("call", **cli.call_params("fails.fail", {"A": CANARY + "\0"})))
        cli.ask("set_contract", package="fails", source=CONTRACT, controls=[], rules={})
        told.append(told_of("promote", **cli.promote_params("fails", FAILS + "# changed")))
        serve.terminate()
        told.append(serve.stderr.read())
    files = [path for path in Path(cli.here().state).rglob("*") if path.is_file()]
    everything = "\n".join([*told, *(path.read_text("latin-1") for path in files)])
    for trouble in ("KeyError", "PATH", "NUL", "SIGABRT", "ZeroDivisionError", "level=error"):
        assert trouble in everything
    assert [line for line in everything.split("\n") if CANARY in line] == []
