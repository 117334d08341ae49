"""Random policies over one tree, against a model of the manual's rules for paths."""

import itertools
import os
import random
from pathlib import Path

import pytest

from supervisor.errors import ExecError
from supervisor.exec import Sandbox

FOLDERS = ["/".join(each) for depth in (1, 2, 3) for each in itertools.product("ab", repeat=depth)]
FILES = [f"{folder}/file" for folder in FOLDERS]
# Each with the folder that it leads to.
LINKS = {"link": "a/b", "a/link": "b/a", "b/b/link": "a/a/b", "a/b/a/link": "a"}
POLICIES = 20

# It prints what it could read, write and move, and leaves all in its place.
SCRIPT = f"""
for file in {" ".join(FILES)}; do
    read -r text <$file && echo read $file
    true >>$file && echo write $file
done
for path in "$@"; do mv -T $path $path.moved && mv -T $path.moved $path && echo move $path; done
true
"""


def make_tree():
    for file in map(Path, FILES):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("text\n")
    for link, folder in LINKS.items():
        os.symlink(os.path.relpath(folder, os.path.dirname(link) or "."), link)


def is_under(path, top):
    return top == "." or f"{path}/".startswith(f"{top}/")


def real(path):
    return os.path.relpath(os.path.realpath(path))


def rule_for(path, policy):
    """The longest path decides, and then the strictest list, which is the last."""
    found = [
        (len(real(top).strip(".")), strictness, name)
        for strictness, (name, tops) in enumerate(policy.items())
        for top in tops
        if is_under(path, real(top))
    ]
    return max(found)[2] if found else "read_only"


def passes_a_loose_link(path, policy):
    links = [link for link in LINKS if is_under(path, link)]
    return any(is_under(link, real(top)) for link in links for top in policy["write"])


def without_lures(policy):
    """A path in `read_only` uncovers nothing if a command could have made a link on its way."""
    sound = [path for path in policy["read_only"] if not passes_a_loose_link(path, policy)]
    others = policy | {"read_only": sound}
    harmless = [path for path in policy["read_only"] if rule_for(real(path), others) != "hide"]
    return policy | {"read_only": sound + harmless}


def random_policy(chance):
    paths = chance.sample([*FOLDERS * 3, *FILES, *LINKS, *(f"{x}/file" for x in LINKS)], 6)
    policy = {"write": ["."] * chance.randint(0, 1), "read_only": [], "hide": []}
    for path in paths:
        policy[chance.choice(list(policy))].append(path)
    return policy


@pytest.mark.parametrize("place", ["/tmp", "/var/tmp"])
def test_a_command_reads_writes_and_moves_only_what_the_manual_says(host, place):
    make_tree()
    for path in (Path(), *Path().rglob("*")):
        os.lchown(path, host.site.stat().st_uid, -1)
    chance = random.Random(place)
    for policy in (random_policy(chance) for _ in range(POLICIES)):
        named = [path for paths in policy.values() for path in paths if path != "."]
        on_the_way = [
            entry
            for entry in (*FOLDERS, *FILES, *LINKS)
            if any(is_under(path, entry) or is_under(real(path), entry) for path in named)
        ]
        result = host.run(f"set -- {' '.join(on_the_way)}\n{SCRIPT}", Sandbox(**policy))
        loose = [path for path in policy["write"] if passes_a_loose_link(path, policy)]
        assert isinstance(result, ExecError) == bool(loose), (policy, result)
        if loose:
            continue
        sound = without_lures(policy)
        rules = {file: rule_for(file, sound) for file in FILES}
        expected = {f"read {file}" for file, rule in rules.items() if rule != "hide"}
        expected |= {f"write {file}" for file, rule in rules.items() if rule == "write"}
        assert set(result.stdout.splitlines()) == expected, policy
