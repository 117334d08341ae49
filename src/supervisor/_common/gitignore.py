"""The rules of `.gitignore` files, for one who walks a tree from its top, as git does.

A rule decides only on the entry that it matches. What is inside an ignored folder is never looked
at. pathspec lets a rule match all below that entry too, and so differs from git on negated rules.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    base: str  # the folder of its file: empty, or ending in a slash
    matches: Callable[[str], bool]
    is_negated: bool
    only_folders: bool


def read_rules(file: str, base: str) -> list[Rule]:
    from wcmatch import glob  # on use, since it is slow to import

    rules = []
    with open(file, encoding="utf-8-sig", errors="surrogateescape") as lines:
        for line in lines:
            text = line.rstrip(" \n")
            if (len(text) - len(text.rstrip("\\"))) % 2:  # it keeps a space, or else is invalid
                text = f"{text} " if line[len(text) :].startswith(" ") else ""
            pattern = text.removeprefix("!").removesuffix("/")
            if pattern and "//" not in text and not text.startswith("#"):
                anchored = pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}"
                # To git, a final `**` needs at least one more name after the slash.
                exact = re.sub(r"/\*\*$", "/**/*", anchored)
                matcher = glob.compile(exact, flags=glob.GLOBSTAR | glob.DOTGLOB)
                rules.append(Rule(base, matcher.match, text.startswith("!"), text.endswith("/")))
    return rules


def is_ignored(rules: Sequence[Rule], path: str, is_folder: bool) -> bool:
    """The last rule that matches decides."""
    for rule in reversed(rules):
        if (is_folder or not rule.only_folders) and rule.matches(path.removeprefix(rule.base)):
            return not rule.is_negated
    return False
