"""A log that takes no more holds nothing up, and says what it lost."""

import os
import threading

from supervisor._common.log_writer import LogWriter
from support import cli
from support.running import LONG


def test_serve_goes_on_while_nobody_reads_its_stderr_and_counts_the_lines_that_it_drops(serve):
    cli.promote()
    for _ in range(10):
        cli.ask("stop", package="probe", reason="x" * 50_000)
        cli.ask("start", package="probe")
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


def test_a_writer_keeps_the_newest_entries_in_order_and_reports_the_rest():
    written, writing, resumed = [], threading.Event(), threading.Event()

    def write(data):
        writing.set()
        assert resumed.wait(LONG)
        written.append(data)

    writer = LogWriter(write, lambda entries, size: b"[%d, %d]" % (entries, size), capacity=4)
    writer.add(b"aa")
    assert writing.wait(LONG)
    for entry in (b"bb", b"c", b"dd", b"ee"):
        writer.add(entry)
    resumed.set()
    writer.close()
    assert b"".join(written) == b"aa[2, 3]ddee"
