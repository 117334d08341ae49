"""A log writer whose file stalls keeps a bounded backlog."""

import threading

from supervisor._common.log_writer import LogWriter
from support.running import LONG


def test_a_stalled_log_writer_keeps_the_newest_entries_and_counts_the_rest():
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
