"""Reads a Markdown page, and follows its examples as a reader would, in the current folder.

| block | what is done with it |
|---|---|
| `python`, starting with `# NAME.py` | written to that file, which a later block must use |
| `python`, starting with `# from PATH` | looked for in that file of the project |
| any other `python` | run. It must print what the comments after its `print`s show |
| `console` | each `$ ` line is run, all in one shell, and must print what follows it |
| `json`, `ini` | parsed. The servers of an MCP configuration are started |

In shown output `…` stands for any text, and a run of blanks for any other, since the width of a
table's column varies. A command must fail if it shows an `error: ` line, and otherwise succeed.
"""

import configparser
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import trio
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
# What the manual writes where the reader's own workspace goes.
PLACEHOLDER = "/path/to/project"


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    line: int


class Page:
    def __init__(self, text):
        self.text = text
        self._tokens = MarkdownIt().enable("table").parse(text)
        self.blocks = [
            Block(token.info, token.content, token.map[0] + 1)
            for token in self._tokens
            if token.type in ("fence", "code_block")
        ]

    def links(self):
        inline = (child for token in self._tokens for child in token.children or ())
        return [each.attrs["href" if each.tag == "a" else "src"] for each in inline if _leads(each)]

    def anchors(self):
        titles = (
            self._tokens[index + 1].content
            for index, token in enumerate(self._tokens)
            if token.type == "heading_open"
        )
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def read_pages(*patterns):
    """The project's pages that match these globs, each by its path from the project's root."""
    paths = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    return {str(path.relative_to(ROOT)): Page(path.read_text()) for path in paths}


def _leads(token):
    return token.type in ("link_open", "image")


def environment():
    """A user's, who has activated our venv and has no settings for git."""
    ours = ("GIT_", "PYTEST_", "PYTHONUNBUFFERED")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)} | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_SYSTEM": os.devnull,
    }


def matches(shown, printed):
    def tidy(text):
        return "\n".join(" ".join(line.split()) for line in text.splitlines())

    pattern = ".*".join(map(re.escape, tidy(shown).split("…")))
    return re.fullmatch(pattern, tidy(printed), re.DOTALL) is not None


class Shell:
    """One bash for a whole page, so that a variable set in one block is there in the next."""

    def __init__(self, process, output):
        self._process = process
        self._output = output

    def run(self, command):
        """Its exit status, and what it printed on both streams."""
        self._process.stdin.write(f"{{ {command}\n}} </dev/null >{self._output} 2>&1; echo $?\n")
        self._process.stdin.flush()
        status = self._process.stdout.readline()
        assert status, f"the shell ended at: {command}"
        return int(status), Path(self._output).read_text()


@contextlib.contextmanager
def open_shell():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.NamedTemporaryFile() as output,
        subprocess.Popen(["timeout", "58", "bash"], env=environment(), **pipes) as process,
    ):
        yield Shell(process, output.name)


def follow(blocks):
    with open_shell() as shell:
        for index, block in enumerate(blocks):
            try:
                _follow(block, blocks[index + 1 :], shell)
            except Exception as error:
                error.add_note(f"in the block at line {block.line}")
                raise


def _follow(block, later, shell):
    heading, _, rest = block.text.partition("\n")
    match block.language, heading.split():
        case "python", ["#", "from", path]:
            assert rest in (ROOT / path).read_text(), f"{path} does not hold this"
        case "python", ["#", name] if name.endswith(".py"):
            used = name.partition("/")[0]  # a module of a folder package is used with its folder
            assert any(used in each.text for each in later), f"no later block uses {name}"
            Path(name).write_text(block.text)
        case "python", _:
            _run_program(block.text)
        case "console", ["$", *_]:
            for step in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
                _run_step(shell, *step.split("\n", 1))
        case "json", _:
            for server in json.loads(block.text).get("mcpServers", {}).values():
                trio.run(_use_server, server)
        case "ini", _:
            configparser.ConfigParser().read_string(block.text)
        case _:
            raise AssertionError(f"no way to run this, and no reason not to:\n{block.text}")


def _run_program(source):
    argv = ["timeout", "55", sys.executable, "-W", "error", "-c", source]
    done = subprocess.run(argv, env=environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    shown = re.findall(r"^ *print\(.*\)  # (.*)$", source, re.MULTILINE)
    assert done.stdout.splitlines() == shown, f"it printed:\n{done.stdout}"


def _run_step(shell, command, shown):
    status, printed = shell.run(command)
    assert matches(shown, printed), f"$ {command}\n{printed}\nand the page shows:\n{shown}"
    must_fail = re.search(r"^error: ", shown, re.MULTILINE) is not None
    assert (status != 0) == must_fail, f"$ {command}\nexited with {status}"


async def _use_server(server):
    from mcp import Client, StdioServerParameters

    arguments = [each.replace(PLACEHOLDER, os.getcwd()) for each in server["args"]]
    # From elsewhere, as an agent would.
    started = StdioServerParameters(
        command=server["command"], args=arguments, env=environment(), cwd="/"
    )
    with trio.fail_after(55):
        async with Client(started) as client:
            result = await client.call_tool("repo_context__describe", {})
    entries = result.structured_content["entries"]["value"]
    assert {entry["name"] for entry in entries} >= set(os.listdir()) - {".git"}
