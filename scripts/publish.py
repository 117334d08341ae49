"""Publishes changed starter packages to hashes/, or with --check verifies what is published."""

import argparse
import codecs
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from supervisor._common.folder import FolderReader
from supervisor._store.files import digest_of, kind_of
from supervisor.errors import SupervisorError

Packages = dict[str, dict[str, Any]]

# These run or write what they are told to, so they are stopped until the operator starts them.
OPT_IN = ("files", "shell")
SUFFIXES = (".py", ".bundle")


def find_starters(root: Path) -> dict[str, Path]:
    """Each starter's folder or file. A name that begins with `_` is for code that they share."""
    starters: dict[str, Path] = {}
    for path in sorted(root.glob("src/packages/[!_.]*")):
        if path.is_dir() or path.suffix == ".py":
            if path.stem in starters:
                sys.exit(f"src/packages/ has both {path.stem}/ and {path.name}. Remove one.")
            starters[path.stem] = path
    return starters


def read_starter(path: Path) -> tuple[bytes, list[Path]]:
    """The bytes of its version, and the files that went into them."""
    if not path.is_dir():
        return path.read_bytes(), [path]
    try:
        # Unlike a user's folder, a starter may have links to files elsewhere in src/packages/.
        contents = FolderReader(str(path), boundary=str(path.parent)).read()
    except SupervisorError as error:
        sys.exit(error.message)
    return contents.encode(), [path / name for name in contents.files]


def checked_version(root: Path, path: Path) -> bytes:
    version, files = read_starter(path)
    for file in files:
        data, name = file.read_bytes(), file.relative_to(root)
        # Staging drops these from a source, and git converts the line ends in hashes/. Either
        # would give the same program a second digest.
        if b"\r" in data or data.startswith(codecs.BOM_UTF8):
            sys.exit(f"{name} has a CR or a BOM. Save it as plain UTF-8 with LF.")
        if file.suffix == ".py":
            try:
                compile(data, name, "exec")
            except SyntaxError as error:
                sys.exit(f"{name} does not compile: {error}.")
    return version


def write_draft(root: Path, name: str) -> Path:
    """Write the version that publishing would, but to a folder that git ignores."""
    starters = find_starters(root)
    if name not in starters:
        sys.exit(f"There is no starter {name!r}. Choose from: {', '.join(starters)}.")
    version = checked_version(root, starters[name])
    draft = root / f"dist/drafts/{name}.{kind_of(version)}"
    draft.parent.mkdir(parents=True, exist_ok=True)
    draft.write_bytes(version)
    return draft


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
    versions = {name: checked_version(root, path) for name, path in find_starters(root).items()}
    for name, version in versions.items():
        digest = digest_of(version)
        entry = packages.setdefault(name, {"current": None, "versions": []})
        if name in OPT_IN:
            entry["opt_in"] = True
        if entry["current"] != digest:
            (root / f"hashes/{digest}.{kind_of(version)}").write_bytes(version)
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
    return {path.removeprefix("hashes/") for path in paths if path.endswith(SUFFIXES)}


def problems(root: Path) -> Iterator[str]:
    packages = read_index(root)
    files = [path for path in sorted(root.glob("hashes/*")) if path.suffix in SUFFIXES]
    listed = {digest for entry in packages.values() for digest in entry["versions"]}
    # A name is a digest, so a file that keeps its name and fits it has not changed.
    for path in files:
        version = path.read_bytes()
        if path.name != f"{digest_of(version)}.{kind_of(version)}":
            yield f"hashes/{path.name} is not named by its content's digest. Restore it from git."
        if path.stem not in listed:
            yield f"hashes/{path.name} is not listed in hashes/index.json."
    committed = committed_files(root)
    for name in sorted(committed - {path.name for path in files}):
        yield f"hashes/{name} was published, and is gone. Restore it from git."
    for digest in sorted(listed - {Path(name).stem for name in (*files, *committed)}):
        yield f"hashes/{digest}.py (or .bundle) was published, and is gone. Restore it from git."
    starters = find_starters(root)
    for name, path in starters.items():
        version, _ = read_starter(path)
        if name not in packages or packages[name]["current"] != digest_of(version):
            yield f"src/packages/{path.name} differs from its current version. Run `make publish`."
    for name, entry in packages.items():
        if name not in starters:
            yield f"{name} is published, but its source in src/packages/ is gone."
        if entry["current"] not in entry["versions"]:
            yield f"The current version of {name} is not among its versions."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="write nothing; only verify")
    mode.add_argument(
        "--draft", metavar="NAME", help="publish nothing; print the path of a file to promote"
    )
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[1], help="the checkout")
    arguments = parser.parse_args()
    root = arguments.root.resolve()
    if arguments.draft is not None:
        print(write_draft(root, arguments.draft))
        return
    if not arguments.check:
        publish(root)
    if found := list(problems(root)):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
