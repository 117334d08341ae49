"""A log that takes no more holds nothing up, and says what it lost."""

import os

from support import cli


def test_serve_goes_on_while_nobody_reads_its_stderr_and_counts_the_lines_that_it_drops(serve):
    cli.promote()
    for _ in range(5):
        cli.ask("stop", package="probe", reason="x" * 50_000)
        cli.ask("start", package="probe", reason="x" * 50_000)
    assert cli.call("probe.sh", script="echo on") == "on\n"
    assert cli.logged(serve, "log_lines_dropped")["count"] > 0


def test_serve_ends_at_sigterm_while_nobody_reads_its_stderr(serve):
    cli.promote()
    cli.ask("stop", package="probe", reason="x" * 100_000)
    serve.terminate()
    assert serve.wait() == 0


def test_a_package_whose_log_file_stalls_still_answers(serve):
    cli.promote()
    os.mkdir(cli.here().logs)
    os.mkfifo(cli.here().log_of("probe"))  # opening it waits for a reader
    cli.call("probe.say", text="x" * 1000, times=200)
    assert cli.call("probe.sh", script="echo on") == "on\n"
    serve.terminate()
    assert serve.wait() == 0
