"""Keeps a command from waiting for a person at an editor, a pager or a password prompt."""

from collections.abc import Mapping

# An editor that succeeded would make `git rebase -i` or `crontab -e` seem to have done its work.
_NO_EDITOR = (
    "sh -c 'echo No editor can open here. To accept the text as it is, put EDITOR=true before "
    "the command. Git ignores core.editor here, but also takes GIT_EDITOR=true. >&2; exit 1'"
)
# Git's variables override its configuration files without changing what `git config` reports.
# Each passes the work on to the next more general variable, so a script can set any of them.
_EDITORS = {
    "EDITOR": _NO_EDITOR,
    "GIT_EDITOR": r"""sh -c 'eval "${VISUAL:-${EDITOR:-false}}" \"\$@\"' editor""",
    "GIT_SEQUENCE_EDITOR": r"""sh -c 'eval "$(git var GIT_EDITOR)" \"\$@\"' editor""",
    "VISUAL": None,
    "GH_EDITOR": None,
    "HGEDITOR": None,
    "KUBE_EDITOR": None,
    "SUDO_EDITOR": None,
    "SVN_EDITOR": None,
    "SYSTEMD_EDITOR": None,
}
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",  # if it were unset, git would run core.askPass
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS": "false",  # if it were unset, ssh would open its default dialog
    "GPG_TTY": None,  # it names the terminal of whoever started the runtime
    "DEBIAN_FRONTEND": "noninteractive",
}
# In the background, gc and maintenance would be stopped as leftovers after every commit. Neither
# setting has a variable of its own, so they go in the one that `git -c` uses for its children.
_GIT_IN_FOREGROUND = "'gc.autoDetach=false' 'maintenance.autoDetach=false'"


def unattended_environment(inherited: Mapping[str, str], *, pty: bool) -> dict[str, str | None]:
    """Changes to the environment. With a terminal, the caller can answer prompts and editors."""
    env: dict[str, str | None] = {name: None for name in inherited if name.endswith("PAGER")}
    env["PAGER"] = env["GIT_PAGER"] = "cat"
    git_settings = inherited.get("GIT_CONFIG_PARAMETERS", "")
    env["GIT_CONFIG_PARAMETERS"] = f"{git_settings} {_GIT_IN_FOREGROUND}".lstrip()
    if pty:
        return env
    for name, value in _EDITORS.items():
        if inherited.get(name) not in ("true", ":"):  # the caller has already chosen not to wait
            env[name] = value
    return env | _NO_PROMPTS
