"""Five published MCP servers, and what to ask each. No request here reaches the network."""

import time
from dataclasses import dataclass, field

from support.published import NODE_MODULES


@dataclass(frozen=True)
class Server:
    """It runs in a git repository that has `notes.txt`. Its first call is repeated under load."""

    command: list[str]
    calls: list[tuple[str, dict]]
    swaps: int  # and as many rollbacks; more for a server that starts quickly
    requirements: list[str] = field(default_factory=list)
    prompts: list[tuple[str, dict]] = field(default_factory=list)
    resources: list[str] = field(default_factory=list)


def _node(name, *arguments):
    return [
        "node",
        str(NODE_MODULES / "@modelcontextprotocol" / name / "dist/index.js"),
        *arguments,
    ]


_SDK = "mcp==2.4.1"
# An answer has the date, so ask about a zone where it is far from midnight.
_ZONE = f"Etc/GMT{time.gmtime().tm_hour - 12:+d}"
_NOON = {"source_timezone": _ZONE, "time": "12:00", "target_timezone": "Asia/Tokyo"}

SERVERS = {
    "time": Server(
        ["mcp-server-time", "--local-timezone", "UTC"],
        swaps=7,
        requirements=["mcp-server-time==2026.10.19", _SDK],
        calls=[("convert_time", _NOON), ("convert_time", _NOON | {"time": "noon"})],
    ),
    "git": Server(
        ["mcp-server-git"],
        swaps=7,
        requirements=["mcp-server-git==2026.10.19", _SDK],
        calls=[
            ("git_diff_unstaged", {"repo_path": "."}),
            ("git_log", {"repo_path": "."}),
            ("git_show", {"repo_path": ".", "revision": "missing"}),
        ],
    ),
    "filesystem": Server(
        _node("server-filesystem", "."),
        swaps=15,
        calls=[
            ("read_text_file", {"path": "notes.txt"}),
            ("list_directory", {"path": "."}),
            ("read_media_file", {"path": "notes.txt"}),
            ("read_text_file", {"path": "missing.txt"}),
        ],
    ),
    "everything": Server(
        _node("server-everything", "stdio"),
        swaps=15,
        calls=[
            ("get-structured-content", {"location": "Chicago"}),
            ("get-tiny-image", {}),
            ("get-annotated-message", {"messageType": "error", "includeImage": True}),
            ("get-resource-links", {"count": 2}),
            ("get-sum", {"a": "one", "b": 2}),
        ],
        prompts=[("args-prompt", {"city": "Oslo"})],
        resources=["demo://resource/static/document/architecture.md"],
    ),
    "fastmcp": Server(
        ["sample-mcp-server", "--transport", "stdio"],
        swaps=6,
        requirements=["fastmcp-sample-server==0.4.1", "fastmcp==4.2.12", _SDK],
        calls=[
            ("hash_text", {"text": "héllo"}),
            ("echo", {"message": "hello"}),
            ("echo", {}),
        ],
        prompts=[("summarize_text", {"text": "hello"})],
        resources=["resource://notes/all"],
    ),
}
