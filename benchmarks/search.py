"""`repo_context.search` on 100,000 files, beside the bare program that it runs.

It first measures the size of its answers on this repository. `--sizes` stops after that.
"""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio
from mcp import Client, StdioServerParameters
from measure import Step, busy_seconds, interleave, ratio, verdict

from supervisor.runtime import Runtime, open_runtime

ROOT = Path(__file__).parents[1]
PUBLISH = ROOT / "scripts" / "publish.py"
SIZE_QUERIES = ["def check_range", "PartBuilder", "import trio", "EXEC_CLEANUP", "timeout"]
FILES, ROUNDS = 100_000, 5
WORDS = ["def", "return", "self", "value", "import", "class", "for", "in", "if", "else", "result"]
WORDS += ["name", "path", "error", "index", "count", "data", "None", "True"]


@dataclass(frozen=True)
class Case:
    name: str
    query: str
    state: str = "complete"
    glob: str | None = None
    regex: bool = False


CASES = [
    Case("rare", "needle"),
    Case("absent", "nowhere"),
    Case("common", "return", "clipped"),
    Case("rare, not ASCII", "café"),
    Case("absent, not ASCII", "déjà"),
    Case("common, not ASCII", "naïve", "clipped"),
    Case("rare regex", r"need\w+ caf", regex=True),
    Case("rare, *.py", "needle", glob="*.py"),
    Case("absent, *.py", "nowhere", glob="*.py"),
    Case("common, *.py", "return", "clipped", glob="*.py"),
    Case("rare, not ASCII, *.py", "café", glob="*.py"),
]


def make_tree(root: Path) -> None:
    """Files of about 2 KB, 50 to a folder. A quarter are Python, and one in 100 is binary."""
    chance = random.Random(1)
    lines = [" ".join(chance.choices(WORDS, k=7)) + "\n" for _ in range(5000)]
    for number in range(FILES):
        folder = root / f"package{number // 2000}" / f"module{number // 50 % 40}"
        folder.mkdir(parents=True, exist_ok=True)
        if number % 100 == 99:
            (folder / f"image{number}.png").write_bytes(b"\0" + chance.randbytes(2000))
            continue
        text = "".join(chance.choices(lines, k=50))
        text += "naïve\n" if number % 10 == 0 else ""
        text += "needle café\n" if number % 9973 == 0 else ""
        suffix = ("py", "js", "md", "c")[number % 4]
        (folder / f"file{number}.{suffix}").write_bytes(text.encode())
    (root / ".gitignore").write_text("*.log\nbuild/\n")
    git = partial(subprocess.run, cwd=root, check=True)
    git(["git", "init", "--quiet", "--template="])
    # git grep reads the working tree, so the index is enough and no object need be written.
    names = git(["git", "ls-files", "-z", "--others"], stdout=subprocess.PIPE).stdout
    git(["git", "update-index", "--add", "--info-only", "-z", "--stdin"], input=names)


def peers(engine: str, case: Case) -> dict[str, list[str]]:
    """The first searches the same files as we do. Plain git grep is spared the walk."""
    if engine == "ripgrep":
        how = [*([] if case.regex else ["-F"]), *(["-g", case.glob] if case.glob else [])]
        return {"rg": ["rg", "-n", *how, case.query, "."]}
    how = ["-nP" if case.regex else "-nF", case.query, "--", case.glob or "."]
    return {
        "git grep --untracked": ["git", "grep", "--untracked", *how],
        "git grep": ["git", "grep", *how],
    }


async def compare(runtime: Runtime, tree: Path, engine: str, case: Case) -> None:
    async def ours() -> None:
        globs = [case.glob] if case.glob else None
        arguments = {"query": case.query, "regex": case.regex, "globs": globs}
        result = await runtime.call("repo_context.search", arguments)
        assert (result["engine"], result["matches"]["state"]) == (engine, case.state), result

    async def bare(argv: list[str]) -> None:
        run = partial(subprocess.run, argv, cwd=tree, stdout=subprocess.PIPE)
        assert (await trio.to_thread.run_sync(run)).returncode in (0, 1)

    async def counted(name: str, step: Step) -> None:
        before = busy_seconds()
        await step()
        busy[name] += busy_seconds() - before

    others = {name: partial(bare, argv) for name, argv in peers(engine, case).items()}
    steps: dict[str, Step] = {"ours": ours, **others}
    busy = dict.fromkeys(steps, 0.0)
    seconds = await interleave({n: partial(counted, n, step) for n, step in steps.items()}, ROUNDS)
    print(f"{engine}, {case.name}: {statistics.median(seconds['ours']) * 1e3:.0f} ms")
    for name in others:
        cpu = busy["ours"] / busy[name]
        what = f"time against {name} ({statistics.median(seconds[name]) * 1e3:.0f} ms)"
        verdict(f"{cpu:.2f}x the CPU; {what}", ratio(seconds["ours"], seconds[name]), at_most=2)


async def measure_sizes(draft: str, state: Path) -> None:
    """A result holds its value twice, as text and as structured content. A model is shown one."""
    command = ["-m", "supervisor"]
    where = ["--workspace", str(ROOT), "--state", str(state)]
    promote = [sys.executable, *command, "promote", draft, *where]
    await trio.run_process(promote, capture_stdout=True)
    server = StdioServerParameters(command=sys.executable, args=[*command, "mcp", *where])
    async with Client(server) as client:

        async def sizes(query: str, compact: bool) -> tuple[int, int]:
            arguments = {"query": query, "compact": compact, "max_matches": 20_000}
            result = await client.call_tool("repo_context__search", arguments)
            assert result.structured_content["matches"]["state"] == "complete", result
            whole = json.dumps(result.model_dump(by_alias=True, exclude_none=True))
            return len(result.content[0].text.encode()), len(whole)

        for query in SIZE_QUERIES:
            grep = ["git", "grep", "--untracked", "-nFI", query]
            lines = (await trio.run_process(grep, cwd=ROOT, capture_stdout=True)).stdout
            (full, _), (text, whole) = await sizes(query, False), await sizes(query, True)
            print(f"{query!r}: git grep -n prints {len(lines.splitlines())} lines, {len(lines)} B")
            print(f"  the text of the full form: {full / len(lines):.2f}x")
            verdict("the text of the compact form", text / len(lines), at_most=1.2)
            print(f"  both copies of the compact form: {whole / len(lines):.2f}x")


async def main(folder: Path) -> None:
    # A draft, so that an edit can be measured before it is published.
    draft = subprocess.check_output([sys.executable, PUBLISH, "--draft=repo_context"], text=True)
    draft = draft.removesuffix("\n")
    await measure_sizes(draft, folder / "sizes")
    if "--sizes" in sys.argv:
        return
    tree, only_git = folder / "tree", folder / "bin"
    make_tree(tree)
    only_git.mkdir()
    (only_git / "git").symlink_to(shutil.which("git") or "git")
    paths = {"ripgrep": os.environ["PATH"], "git grep": str(only_git)}
    if not shutil.which("rg"):
        print("ripgrep is not installed, so only git grep is measured.")
        del paths["ripgrep"]
    os.environ["LC_ALL"] = "C.UTF-8"  # the peers get the locale that the starter uses
    async with open_runtime(tree, folder / "state") as runtime:
        await runtime.promote("repo_context", await runtime.stage(draft))
        for engine, path in paths.items():
            os.environ["PATH"] = path  # the starter chooses its engine by it
            for case in CASES:
                await compare(runtime, tree, engine, case)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(main, Path(scratch))
