"""`PartBuilder.run` with the options that let a command run on, or stop it early."""

from supervisor.exec import open_supervisor
from supervisor.sdk import PartBuilder
from support.running import SLEEP, sh


async def test_no_option_makes_a_part_claim_too_much(tmp_path):
    spill = {"spill": tmp_path / "spill"}
    ends = {"max_bytes": 4, "tail_bytes": 6}
    cases = [
        ("seq 2", ends | spill, "complete", b"1\n2\n", None),
        ("seq 4", ends, "host_limited", b"1\n2\n", "keeps, 4 bytes"),
        ("seq 4", spill | {"max_bytes": 4}, "host_limited", b"1\n2\n", "keeps, 4 bytes"),
        ("seq 2", ends | spill | {"max_spill_bytes": 1}, "host_limited", b"1\n2\n", "spill file"),
        ("seq 99 >&2; echo FATAL >&2; exit 3", ends, "failed", b"", "exited with 3: FATAL"),
        (SLEEP, {"idle_timeout": 0.01}, "failed", b"", "stopped for writing nothing"),
        (SLEEP, {"max_memory": 1}, "failed", b"", "stopped for using too much memory"),
    ]
    async with open_supervisor() as runner:
        for script, options, state, output, said in cases:
            builder = PartBuilder()
            part = builder.build(await builder.run(runner, sh(script), **options))
            assert (part.state, part.value) == (state, output), (script, options)
            assert said in part.detail if said else part.detail is None
