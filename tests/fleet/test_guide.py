import tempfile

from support import cli, cluster, manual


def test_the_guide_does_what_it_shows(monkeypatch):
    """Its `sh` blocks start the cluster, which the tests have done in their own way."""
    [page] = manual.read_pages("docs/guides/fleet.md").values()
    monkeypatch.chdir(tempfile.mkdtemp(dir=cluster.shared()))
    with cli.serving("--ray", cluster.RAY_ADDRESS, env=manual.environment()):
        manual.follow([block for block in page.blocks if block.language != "sh"])
