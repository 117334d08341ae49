"""The compact form of `repo_context.search`."""

import json

from starters.bench import write

SEARCH = "repo_context.search"


def test_the_compact_form_is_git_greps_with_headings(call, repo, engine):
    repo.commit({"a": "1\nhit\nhit é\n4\n5\n6\n7\nhit", "b/c": "hit\n\n"})
    for context in (0, 1, 3):
        result = call(SEARCH, query="hit", context_lines=context, compact=True)
        assert result["matches"] == {"state": "complete", "value": None, "detail": None}
        expected = repo.git("grep", "-n", "--heading", "--break", f"-C{context}", "hit")
        assert result["text"] == expected.replace("\n--\n", "\n") + "\n"
    assert call(SEARCH, query="absent", compact=True)["text"] == ""
    assert call(SEARCH, query="hit").keys() == {"engine", "matches"}


def test_the_compact_form_says_what_it_lacks(call, workspace):
    write(workspace, {"a": "hit\nhit\n", "b\n1:hit": b"hit \xe9\n"})
    result = call(SEARCH, query="hit", compact=True, max_matches=1)
    assert (result["matches"]["state"], result["text"]) == ("clipped", "a\n1:hit\n")
    result = call(SEARCH, query="hit", compact=True, globs=["b*"])
    assert (result["matches"]["state"], result["text"]) == ("lossy", '"b\\n1:hit"\n1:hit \ufffd\n')


def test_the_compact_form_is_small_even_with_one_match_a_file(call, repo):
    repo.commit({f"src/package/module{n}.py": "from pathlib import Path\n" for n in range(40)})
    result = call(SEARCH, query="pathlib", compact=True)
    assert len(json.dumps(result)) <= 1.2 * len(repo.git("grep", "-n", "pathlib"))
