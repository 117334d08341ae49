"""Fuzzes the keeper's reading of requests with libFuzzer, under ASan and UBSan."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from build_keeper import FOLDER
from sabotage import ROOT
from sanitize import build_sanitized

from supervisor._keeper import messages, wire

SOURCES = [ROOT / "tests/keeper/fuzz_requests.c", FOLDER / "c/protocol.c", FOLDER / "c/system.c"]
FAILURES = ROOT / "dist" / "fuzz"
PACKET_BYTES = wire.PACKET_BYTES


def write_seeds(corpus: Path) -> None:
    """The fuzzer would be slow to grow an input to the size of a packet."""
    run = wire.REQUEST_HEAD.pack(messages.RUN, 15, 0, 0, 0, 1, 0, 1, 1, 1) + b"/\0true\0A="
    for size in (len(run) + 1, PACKET_BYTES, PACKET_BYTES + 1):
        (corpus / str(size)).write_bytes(b"\0" + run.ljust(size - 1, b"x") + b"\0")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=int)
    parser.add_argument("--replay", type=Path, help=f"only run one input, as saved in {FAILURES}")
    options = parser.parse_args()
    FAILURES.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="fuzz-keeper-") as scratch:
        fuzzer, corpus = Path(scratch, "fuzzer"), Path(scratch, "corpus")
        flags = ["-fsanitize=fuzzer", f"-I{FOLDER / 'c'}", "-Wl,--wrap=die"]
        build_sanitized(fuzzer, flags, SOURCES)
        corpus.mkdir()
        write_seeds(corpus)
        settings = [f"-max_total_time={options.seconds}", f"-max_len={PACKET_BYTES + 100}"]
        settings += [f"-artifact_prefix={FAILURES}/", "-print_final_stats=1"]
        sys.exit(subprocess.run([fuzzer, *settings, options.replay or corpus]).returncode)


if __name__ == "__main__":
    main()
