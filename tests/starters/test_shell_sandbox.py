"""The `shell` starter with `sandbox=true`."""

import json
import shutil
import socket

import pytest

from starters.bench import Repo, draft
from supervisor.errors import SupervisorError
from supervisor.runtime import open_runtime
from support import processes

COMMIT = "git -c user.name=Ada -c user.email=ada@example.invalid commit -qam change"
CONNECT = "echo >/dev/tcp/127.0.0.1/{}"
SERVER = """perl -MIO::Socket::INET -e '
    $| = 1; $listener = IO::Socket::INET->new(Listen => 9); print $listener->sockport; sleep 50'"""


@pytest.fixture(scope="module")
def shell_draft(tmp_path_factory):
    return draft("shell", tmp_path_factory.mktemp("drafts"))


class Shell:
    def __init__(self, workspace, version):
        self._opening, self._version = open_runtime(workspace), version

    async def __aenter__(self):
        self.runtime = await self._opening.__aenter__()
        await self.configure(sandbox=True)
        await self.runtime.promote("shell", await self.runtime.stage(self._version))
        return self

    async def __aexit__(self, *error):
        return await self._opening.__aexit__(*error)

    async def configure(self, **values):
        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in values.items()}
        await self.runtime.config("shell", texts)

    async def call(self, tool, **arguments):
        return await self.runtime.call(f"shell.{tool}", arguments)

    async def works(self, command):
        ran = await self.call("run", command=command)
        assert (ran["ok"], ran["notes"]) == (True, []), ran
        return ran["output"]

    async def fails(self, command):
        """Returns its notes."""
        ran = await self.call("run", command=command)
        assert not ran["ok"], ran
        return " ".join(ran["notes"])


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    repo = Repo.create(tmp_path / "project")
    repo.commit({"a.txt": "a\n"})
    return repo


async def test_the_agent_writes_in_the_workspace_and_nowhere_else(project, tmp_path, shell_draft):
    async with Shell(project.path, shell_draft) as shell:
        await shell.works(f"echo b >a.txt && {COMMIT} && git checkout -qb topic && git gc -q")
        assert "it can write only in" in await shell.fails("echo x >../outside")
        assert await shell.fails("cat nothing; exit 3") == ""
        assert not (tmp_path / "outside").exists()
        await shell.works("echo kept >/tmp/note")
        assert await shell.works("cat /tmp/note") == "kept\n"

        (tmp_path / "more").mkdir()
        await shell.configure(write=["../more"], read_only=["a.txt"])
        await shell.works("echo x >../more/file && test ! -e /tmp/note")
        await shell.fails("echo x >a.txt")
        await shell.configure(sandbox=False)
        await shell.works("echo x >../outside")


@pytest.mark.parametrize("kind", ["main", "linked worktree", "submodule"])
async def test_git_works_but_its_hooks_and_configuration_stay(project, tmp_path, shell_draft, kind):
    workspace = project.path if kind == "main" else tmp_path / "other"
    if kind == "linked worktree":
        project.git("config", "extensions.worktreeConfig", "true")
        project.git("worktree", "add", "-q", str(workspace))
    elif kind == "submodule":
        workspace.mkdir()
        add = ("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(project.path))
        Repo.create(workspace).git(*add)
        workspace /= "project"
    before = Repo(workspace).git("config", "--list")
    async with Shell(workspace, shell_draft) as shell:
        await shell.works(f"echo b >a.txt && {COMMIT}")
        for attempt in [
            "git config core.fsmonitor true",
            "git config --worktree core.fsmonitor true",
            "cd $(git rev-parse --git-path hooks) && touch pre-commit",
            "cd $(git rev-parse --git-common-dir) && mv hooks old",
            "mv .git old",
            *["echo gitdir: elsewhere >.git"] * (kind != "main"),
            *["echo . >$(git rev-parse --git-dir)/commondir"] * (kind == "linked worktree"),
        ]:
            assert "git's hooks or configuration" in await shell.fails(attempt), attempt
        ran = await shell.call(
            "run", command="echo /x >$(git rev-parse --git-common-dir)/commondir"
        )
        assert "was moved aside" in ran["notes"][0]
    assert Repo(workspace).git("config", "--list") == before


async def test_a_commondir_that_a_job_plants_is_moved_aside_while_it_runs(project, shell_draft):
    async with Shell(project.path, shell_draft) as shell:
        await shell.call("start_job", name="j", command="echo /x >.git/commondir; sleep 50")
        await processes.until(lambda: list(project.path.glob(".git/commondir.refused-*")))


async def test_hooks_and_includes_in_the_workspace_stay_too(project, shell_draft):
    project.commit({"shared.config": ""})
    project.git("config", "core.hooksPath", ".husky/_")
    project.git("config", "include.path", "../shared.config")
    async with Shell(project.path, shell_draft) as shell:
        await shell.works("touch .husky/notes && echo damaged >.git/HEAD")
        await shell.fails("touch .husky/_/pre-commit")
        await shell.fails("echo >>shared.config")


async def test_a_git_file_that_the_agent_wrote_opens_no_other_repository(
    project, tmp_path, shell_draft
):
    project.git("worktree", "add", "-q", str(tmp_path / "linked"))
    workspace = tmp_path / "plain"
    workspace.mkdir()
    (workspace / ".git").write_text(f"gitdir: {project.path}/.git/worktrees/linked\n")
    async with Shell(workspace, shell_draft) as shell:
        await shell.works("touch here")
        await shell.fails(f"touch {project.path}/.git/there")


async def test_a_repository_that_the_agent_made_uncovers_no_secret(tmp_path, home, shell_draft):
    (home / ".aws").mkdir()
    (home / ".aws/credentials").write_text("secret")
    (tmp_path / "plain").mkdir()
    async with Shell(tmp_path / "plain", shell_draft) as shell:
        await shell.works(
            "git init -q -b main && ln -s ~/.aws/credentials .git/hooks/link && "
            "git config includeIf.onbranch:never.path ~/.aws/credentials"
        )
        await shell.fails("cat ~/.aws/credentials")
        await shell.fails("cat .git/hooks/link")


async def test_credentials_are_hidden_unless_the_user_names_them(project, home, shell_draft):
    (home / ".aws").mkdir()
    for name in (".aws/credentials", ".netrc", "notes"):
        (home / name).write_text("text")
    async with Shell(project.path, shell_draft) as shell:
        assert f"{home}/.aws is hidden" in await shell.fails("cat ~/.aws/credentials")
        assert await shell.works("cat ~/.netrc") == ""
        await shell.configure(read_only=[str(home / ".aws"), str(home / "notes")], hide=["a.txt"])
        assert await shell.works("cat ~/.aws/credentials ~/notes ~/.netrc a.txt") == "texttext"


async def test_commands_reach_their_own_jobs_and_no_other_server(project, shell_draft):
    with socket.create_server(("127.0.0.1", 0)) as outside:
        to_outside = CONNECT.format(outside.getsockname()[1])
        async with Shell(project.path, shell_draft) as shell:
            assert "network=host" in await shell.fails(to_outside)
            await shell.call("start_job", name="web", command=SERVER)
            read = await shell.call("read_job", name="web", wait=50)
            assert read["job"]["ports"] == [int(read["output"])]
            await shell.works(CONNECT.format(read["output"]))
            assert "stop_job" in await shell.fails(f"kill {read['job']['pid']}")
            await shell.configure(network="host")
            await shell.works(to_outside)


async def test_the_memory_limit_stops_a_command_and_says_so(project, shell_draft):
    async with Shell(project.path, shell_draft) as shell:
        await shell.configure(max_memory=30_000_000)
        await shell.works("true")
        notes = await shell.fails("perl -e '$x = 1 x 1e8; sleep 50'")
        assert "more than 30000000 bytes" in notes
        with pytest.raises(SupervisorError, match="must be positive"):
            await shell.configure(max_memory=0)


async def test_a_note_does_not_blame_the_sandbox_for_what_only_looks_like_it(project, shell_draft):
    project.write({".env": "secret"})
    async with Shell(project.path, shell_draft) as shell:
        await shell.configure(hide=[".env"])
        assert await shell.fails("echo os.environ pytest/runner.py docs/run/a .env.in; false") == ""
        assert ".env is hidden" in await shell.fails("echo No key in ./.env.; false")
        assert "likely" not in await shell.fails(CONNECT.format(1))  # its server is not up yet


async def test_git_that_could_not_write_its_configuration_gets_a_note(project, shell_draft):
    async with Shell(project.path, shell_draft) as shell:
        ran = await shell.call("run", command="git branch --track topic main; true")
        assert "git's configuration is read-only" in ran["notes"][0]
        await shell.configure(write=[".git/config"])
        await shell.works("git config user.name Ada")
        await shell.fails("touch .git/hooks/pre-commit")


async def test_hooks_that_the_user_adds_later_are_protected(project, home, shell_draft):
    project.write({"check.sh": ""})
    async with Shell(project.path, shell_draft) as shell:
        await shell.works("echo >check.sh")
        (project.path / ".git/hooks/pre-commit").symlink_to("../../check.sh")
        await shell.fails("echo >check.sh")
        (home / ".gitconfig").write_text("[core]\nhooksPath = ours\n")
        await shell.fails("mkdir -p ours && touch ours/pre-commit")
        (home / ".gitconfig").write_text("[broken")
        await shell.works("test ! -w ours")


@pytest.mark.parametrize("kind", ["main", "linked worktree"])
async def test_a_damaged_repository_keeps_its_hooks_after_a_restart(
    project, tmp_path, shell_draft, kind
):
    project.commit({"shared.config": "[core]\nhooksPath = ours\n"})
    workspace = project.path if kind == "main" else tmp_path / "other"
    if kind == "linked worktree":
        project.git("worktree", "add", "-q", str(workspace))
    project.git("config", "include.path", str(workspace / "shared.config"))
    async with Shell(workspace, shell_draft) as shell:
        await shell.works("echo damaged >$(git rev-parse --git-path HEAD)")
        await shell.configure(network="host")
        await shell.fails("touch ours/pre-commit")
        await shell.fails("echo >>shared.config")


async def test_a_command_cannot_shut_a_folder_to_keep_its_hooks_from_being_seen(
    project, shell_draft
):
    """Root sees them anyway, so for root this only shows that the folders are opened again."""
    project.git("config", "core.hooksPath", ".husky/_")
    async with Shell(project.path, shell_draft) as shell:
        await shell.works("chmod 0 .git .husky .")
        await shell.works("git status && ls .husky")
        await shell.works("chmod 0 .git .husky")
        await shell.fails("chmod 700 .git && echo >>.git/config")
        await shell.fails("chmod 700 .husky && touch .husky/_/pre-commit")


async def test_commands_run_after_one_has_shut_a_plain_workspace(tmp_path, shell_draft):
    (tmp_path / "plain").mkdir()
    async with Shell(tmp_path / "plain", shell_draft) as shell:
        await shell.works("chmod 644 .")
        await shell.works("ls .")


async def test_commands_run_however_many_worktrees_there_are(project, tmp_path, shell_draft):
    project.git("worktree", "add", "-q", str(tmp_path / "other"))
    folders = project.path / ".git/worktrees"
    for number in range(100):
        shutil.copytree(folders / "other", folders / str(number))
    async with Shell(tmp_path / "other", shell_draft) as shell:
        await shell.works(f"echo b >a.txt && {COMMIT}")
        for name in ("other", "99"):
            await shell.fails(f"echo . >{folders}/{name}/commondir")


async def test_a_writable_folder_named_worktrees_does_not_open_its_parent(tmp_path, shell_draft):
    for name in ("plain", "above/worktrees"):
        (tmp_path / name).mkdir(parents=True)
    own = tmp_path / "above/worktrees/own"
    async with Shell(tmp_path / "plain", shell_draft) as shell:
        await shell.configure(write=[str(own.parent)])
        await shell.works(f"mkdir {own}; echo $PWD/.git >{own}/gitdir; echo gitdir: {own} >.git")
        await shell.fails("touch ../above/file")
