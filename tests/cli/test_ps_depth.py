"""A runaway recursion is just when `ps` is needed."""

from support import cli, in_process

LEVELS = 50
RECURSION = f"""
down() {{ if [ $1 -gt 0 ]; then (down $(($1 - 1))); else touch running; sleep 50; fi; :; }}
down {LEVELS}
"""


def test_ps_lists_every_process_of_a_long_chain_with_bounded_indentation(served_from_a_thread):
    cli.promote()
    with cli.Wire() as wire:
        wire.send("call", **cli.call_params("probe.sh", script=RECURSION))
        cli.wait_for_file("running")
        rows = [row for row in in_process.run("ps").stdout.splitlines() if "down()" in row]
    assert len(rows) == LEVELS + 1
    assert len({row.index("sh -c") for row in rows}) == 33  # any deeper could exhaust the stack
