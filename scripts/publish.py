"""Publishes changed starter packages to hashes/, or with --check verifies what is published."""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Packages = dict[str, dict[str, Any]]

# These run whatever they are told to, so they are stopped until the operator starts them.
OPT_IN = ("shell",)


def digest_of(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()


def sources(root: Path) -> dict[str, bytes]:
    return {path.stem: path.read_bytes() for path in sorted(root.glob("src/packages/*.py"))}


def read_index(root: Path) -> Packages:
    try:
        index = json.loads((root / "hashes/index.json").read_bytes())
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read hashes/index.json: {error}. Restore it from git.")
    if index.get("format") != 1:
        sys.exit("hashes/index.json is not in format 1, the only one that this script knows.")
    return index["packages"]


def publish(root: Path) -> None:
    packages = read_index(root)
    starters = sources(root)
    for name, source in starters.items():
        # Staging would drop these, and the same program would then have two digests.
        if b"\r" in source or source.startswith(b"\xef\xbb\xbf"):
            sys.exit(f"src/packages/{name}.py has a CR or a BOM. Save it as plain UTF-8 with LF.")
        try:
            compile(source, f"src/packages/{name}.py", "exec")
        except SyntaxError as error:
            sys.exit(f"src/packages/{name}.py does not compile: {error}.")
    for name, source in starters.items():
        digest = digest_of(source)
        entry = packages.setdefault(name, {"current": None, "versions": []})
        if name in OPT_IN:
            entry["opt_in"] = True
        if entry["current"] != digest:
            (root / f"hashes/{digest}.py").write_bytes(source)
            entry["current"] = digest
            if digest not in entry["versions"]:
                entry["versions"].append(digest)
            print(f"published {name} {digest}")
    index = {"format": 1, "packages": dict(sorted(packages.items()))}
    (root / "hashes/index.json").write_text(json.dumps(index, indent=2) + "\n")


def committed_files(root: Path) -> set[str]:
    """The name of every version in any commit that leads to HEAD."""
    if not (root / ".git").exists():
        return set()
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    git = ["git", "-C", str(root), "-c", f"safe.directory={root}"]

    def run(*arguments: str, stdin: str = "") -> str:
        done = subprocess.run(
            [*git, *arguments], env=env, input=stdin, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"Cannot read the history of hashes/: {done.stderr.strip()}")
        return done.stdout

    commits = run("rev-list", "--full-history", "--ignore-missing", "HEAD", "--", "hashes")
    diff = ("diff-tree", "--stdin", "--root", "-m", "-r", "-z", "--name-only", "--no-commit-id")
    paths = run(*diff, "--", "hashes", stdin=commits).split("\0")
    return {path.removeprefix("hashes/") for path in paths if path.endswith(".py")}


def problems(root: Path) -> Iterator[str]:
    packages = read_index(root)
    files = {path.name: path for path in sorted(root.glob("hashes/*.py"))}
    listed = {f"{digest}.py" for entry in packages.values() for digest in entry["versions"]}
    # A name is a digest, so a file that keeps its name and fits it has not changed.
    for name, path in files.items():
        if digest_of(path.read_bytes()) != path.stem:
            yield f"hashes/{name} is not named by its content's digest. Restore it from git."
        if name not in listed:
            yield f"hashes/{name} is not listed in hashes/index.json."
    for name in sorted((listed | committed_files(root)) - files.keys()):
        yield f"hashes/{name} was published, and is gone. Restore it from git."
    starters = sources(root)
    for name, source in starters.items():
        if name not in packages or packages[name]["current"] != digest_of(source):
            yield f"src/packages/{name}.py differs from its current version. Run `make publish`."
    for name, entry in packages.items():
        if name not in starters:
            yield f"{name} is published, but src/packages/{name}.py is gone."
        if entry["current"] not in entry["versions"]:
            yield f"The current version of {name} is not among its versions."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; only verify")
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[1], help="the checkout")
    arguments = parser.parse_args()
    root = arguments.root.resolve()
    if not arguments.check:
        publish(root)
    if found := list(problems(root)):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
