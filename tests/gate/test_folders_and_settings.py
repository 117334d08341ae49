"""The gate runs a folder with its package's settings, and shows no secret."""

from pathlib import Path

from supervisor._common.masking import MASKED
from support.packages import events, write_folder
from support.running import failure

FILES = {
    "__init__.py": """
        from dataclasses import dataclass
        from supervisor.sdk import Secret, settings
        from .helper import answer

        @settings
        @dataclass
        class Config:
            token: Secret

        @tool
        async def ask(ctx):
            return answer(ctx.settings.token)
    """,
    "helper.py": "def answer(token): return len(token)",
}
CONTRACT = "async def test_length(package):\n    assert await package.call('ask') == 14"


async def test_a_folder_and_its_control_pass_through_the_gate_with_the_stored_settings(operator):
    runtime = operator.runtime
    write_folder("demo", FILES)
    write_folder("bad", FILES | {"helper.py": "def answer(token): return token"})
    Path("contract.py").write_text(CONTRACT)
    await runtime.config("demo", secrets={"token": "a-stored-token"})
    await runtime.set_contract("demo", "contract.py", controls=[("bad", "test_length")])
    await runtime.promote("demo", await runtime.stage("demo"))
    await runtime.set_contract("demo", "contract.py", approve=True)
    error = await failure(
        "GATE_FAILED", runtime.promote("demo", await runtime.stage("bad", "demo"))
    )
    assert f"assert '{MASKED}' == 14" in error.message
    assert "a-stored-token" not in repr([error.details, events(".")])
    assert await runtime.call("demo.ask") == 14


async def test_the_gate_masks_a_secret_that_only_its_candidate_declares(operator):
    runtime = operator.runtime
    write_folder("demo", FILES | {"helper.py": "def answer(token): return token"})
    Path("contract.py").write_text(CONTRACT)
    await runtime.config("demo", {"token": "a-stored-token"})
    await runtime.set_contract("demo", "contract.py")
    error = await failure("GATE_FAILED", runtime.promote("demo", await runtime.stage("demo")))
    assert f"assert '{MASKED}' == 14" in error.message
    assert "a-stored-token" not in repr([error.details, events(".")])
