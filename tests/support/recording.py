"""Reads and writes the files of the record of calls, and parses metrics as Prometheus does."""

import json
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from support import cli


def folder():
    return Path(cli.here().calls)


def segments():
    return sorted(folder().glob("*.jsonl"))


def line(**changes):
    """An entry, as the reference describes it."""
    entry = {"id": "given", "tool": "probe.pid", "digest": "0" * 64, "caller": "tester"}
    entry |= {"at": time.time(), "duration": 0.5, "error": None, "commands": []}
    return json.dumps(entry | changes, separators=(",", ":")).encode() + b"\n"


def given_segment(*lines, age=0):
    folder().mkdir(exist_ok=True)
    path = folder() / f"{int(time.time() - age)}.jsonl"
    path.write_bytes(b"".join(lines))
    return path


def samples(text, name, *labels):
    """The values of `supervisor_NAME`, by the values of these labels."""
    found = [
        (tuple(sample.labels[label] for label in labels), sample.value)
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"supervisor_{name}"
    ]
    assert len(found) == len(dict(found)), found
    return dict(found)


def total(text, name):
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"supervisor_{name}"
    )
