"""Gathers the user's settings for uv: where packages come from, and how to get there.

Left to itself, uv would also obey settings that are meant for the user's other work, such as a
target folder, another Python, or the overrides of the project in the workspace. So its files are
read here, in its own order, and only the keys about indexes are handed on, as one file. Of its
variables, too, only those about indexes are kept.

Many users have told only pip of their index. Where uv knows of none, pip's settings are used.
"""

import configparser
import os
import re
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from supervisor._common import codes
from supervisor._service.environments import credentials
from supervisor.errors import SupervisorError

_INDEX_KEYS = ("index", "index-url", "extra-index-url", "find-links", "no-index")
_KEYS = frozenset(
    [
        *("index-strategy", "keyring-provider", "allow-insecure-host", "native-tls"),
        *("system-certs", "offline", "http-proxy", "https-proxy", "no-proxy", "cache-dir"),
        *("no-cache", "concurrent-downloads", "concurrent-builds", "concurrent-installs"),
        *("exclude-newer", "exclude-newer-package", "no-build", "no-build-package"),
    ]
).union(_INDEX_KEYS)
_INDEX_VARIABLES = re.compile(r"UV_(INDEX|DEFAULT_INDEX|INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS)")
_OTHER_VARIABLES = re.compile(
    r"UV_(INDEX_\w+|KEYRING_PROVIDER|CREDENTIALS_DIR|INSECURE_HOST|NATIVE_TLS|SYSTEM_CERTS|OFFLINE"
    r"|HTTP_\w+|REQUEST_TIMEOUT|LOCK_TIMEOUT|CACHE_DIR|NO_CACHE|CONCURRENT_\w+|EXCLUDE_NEWER"
    r"|GIT_LFS)"
)
# These would lead uv, or a build, to another environment or repository, or clutter its output.
_WITHHELD = re.compile(
    r"UV_\w+|_?PYTHON\w+|VIRTUAL_ENV|CONDA_PREFIX|RUST_LOG|GIT_TRACE\w*|GIT_CURL_VERBOSE"
    r"|GIT_(DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|OBJECT_DIRECTORY)"
)
_PIP_DEFAULT_INDEX = "https://pypi.org/simple"


@dataclass(frozen=True)
class Configuration:
    """All of it may hold credentials."""

    settings: dict[str, Any] = field(repr=False)  # as in uv.toml
    env: dict[str, str] = field(repr=False)
    keys_of_package: frozenset[str]  # the settings in which the package had a say

    @property
    def is_offline(self) -> bool:
        return _is_true(self.env.get("UV_OFFLINE", str(self.settings.get("offline"))))

    def secrets(self) -> set[str]:
        found = {v for name, v in self.env.items() if re.fullmatch(r"UV_\w+_PASSWORD", name)}
        addresses = [v for name, v in self.env.items() if re.match(r"(?i)UV_|PIP_|\w+_PROXY", name)]
        for text in credentials.strings_in([self.settings, addresses]):
            found.update(credentials.suspected_in_urls(text))
        return found


def gather(
    environment: dict[bytes, bytes], workspace: str, package: dict[str, Any]
) -> Configuration:
    """`package` has the package's own settings, which come before those of any file."""
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    env = {
        name: value
        for name, value in given.items()
        if not _WITHHELD.fullmatch(name)
        or (value and (_INDEX_VARIABLES.fullmatch(name) or _OTHER_VARIABLES.fullmatch(name)))
    }
    layers = _uv_files(given, Path(workspace))
    own = _with_one_list_of_indexes(package)["index"]
    if not (
        any(map(_INDEX_VARIABLES.fullmatch, env))
        or any(layer.get(key) for layer in layers for key in _INDEX_KEYS)
        or any(index.get("default") for index in own)
    ):
        pip = _pip_options(given, Path(workspace))
        # The package's author counts on uv's rule, that the first index with a name owns it.
        may_mix = all(index.get("explicit") for index in own)
        layers.append(_from_pip(pip, Path(workspace), may_mix=may_mix))
        for option, variables in _PIP_VARIABLES.items():
            if pip.get(option):
                env = dict.fromkeys(variables, pip[option]) | env
    settings = _merged([package, *layers])
    if not ("UV_CACHE_DIR" in env or "cache-dir" in settings or _can_write_default_cache(env)):
        env["UV_NO_CACHE"] = "1"
    return Configuration(settings, env, frozenset(package))


def _can_write_default_cache(env: dict[str, str]) -> bool:
    """A service's account often has no home to write in. uv would fail, though it needs none."""
    base = Path(env.get("XDG_CACHE_HOME", ""))
    cache = (base if base.is_absolute() else _home(env) / ".cache") / "uv"
    nearest = next(filter(os.path.exists, [cache, *cache.parents]))
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK)


def _merged(layers: list[dict[str, Any]]) -> dict[str, Any]:
    """As in uv, lists are joined, and for any other key the first layer that has it wins."""
    merged: dict[str, Any] = {}
    for layer in map(_with_one_list_of_indexes, layers):
        for key, value in layer.items():
            if isinstance(value, list) and isinstance(merged.get(key), list):
                merged[key] = merged[key] + value
            else:
                merged.setdefault(key, value)
    # Within one file, uv refuses a second index of the same name, and a second default.
    indexes: list[dict[str, Any]] = []
    for index in merged.get("index", []):
        unique = [key for key in ("name", "default") if index.get(key)]
        if not any(index[key] == earlier.get(key) for earlier in indexes for key in unique):
            indexes.append(index)
    return merged | {"index": indexes}


def _with_one_list_of_indexes(layer: dict[str, Any]) -> dict[str, Any]:
    """Otherwise a later layer's `index` would come before an earlier one's `index-url`."""
    layer = dict(layer)
    indexes = layer.get("index", []) + [{"url": url} for url in layer.pop("extra-index-url", [])]
    if url := layer.pop("index-url", None):
        indexes.append({"url": url, "default": True})
    return layer | {"index": indexes}


def _unreadable(path: Path, why: object) -> SupervisorError:
    message = f"Cannot read the index settings in {path}: {why}. Mend that file."
    return SupervisorError(codes.UNAVAILABLE, message)


def _home(env: dict[str, str]) -> Path:
    return Path(env.get("HOME") or os.path.expanduser("~"))


def _config_folders(env: dict[str, str]) -> tuple[Path, list[Path]]:
    """The user's, and the system's."""
    system = (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return Path(env.get("XDG_CONFIG_HOME") or _home(env) / ".config"), list(map(Path, system))


def _is_true(text: str | None) -> bool:
    return (text or "").lower() in ("1", "true", "yes", "on", "y", "t")


# uv's files


def _uv_files(env: dict[str, str], workspace: Path) -> list[dict[str, Any]]:
    """The settings of the workspace, the user and the system, in that order."""
    user, system = _config_folders(env)
    if chosen := env.get("UV_CONFIG_FILE"):
        if not os.path.exists(workspace / chosen):
            raise _unreadable(workspace / chosen, "UV_CONFIG_FILE names it, but it is not there")
        searches = [[workspace / chosen]]
    elif _is_true(env.get("UV_NO_CONFIG")):
        searches = []
    else:
        folders = [workspace, *workspace.parents]
        searches = [
            [folder / name for folder in folders for name in ("uv.toml", "pyproject.toml")],
            [user / "uv/uv.toml"],
        ]
        if not _is_true(env.get("UV_NO_SYSTEM_CONFIG")):
            searches.append([folder / "uv/uv.toml" for folder in [*system, Path("/etc")]])
    layers = []
    for paths in searches:
        for path in filter(os.path.isfile, paths):
            if (table := _uv_table(path)) is not None:
                try:
                    # Those for `uv pip` come first, as they do there.
                    layers += [_kept(each, path.parent) for each in (table.get("pip", {}), table)]
                except (AttributeError, KeyError, TypeError):
                    raise _unreadable(
                        path, "a setting is incomplete, or of the wrong type"
                    ) from None
                break
    return layers


def _uv_table(path: Path) -> Any:
    is_project = path.name == "pyproject.toml"
    try:
        document = tomllib.loads(path.read_text("utf-8"))
        return document.get("tool", {}).get("uv") if is_project else document
    except (OSError, ValueError, AttributeError) as error:
        if is_project:  # uv passes over it too: it may be in the middle of an edit
            return None
        raise _unreadable(path, getattr(error, "strerror", error)) from None


def _kept(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The keys that are handed on, with their paths no longer relative to the file."""
    kept = {key: value for key, value in table.items() if key in _KEYS}
    for key in kept.keys() & {"extra-index-url", "find-links"}:
        if not isinstance(kept[key], list):
            raise TypeError
        kept[key] = [_absolute(address, folder) for address in kept[key]]
    if "index-url" in kept:
        kept["index-url"] = _absolute(kept["index-url"], folder)
    if "index" in kept:
        kept["index"] = [each | {"url": _absolute(each["url"], folder)} for each in kept["index"]]
    return kept


def _absolute(address: str, folder: Path) -> str:
    return address if re.match(r"[\w+]+:", address) else str(folder / os.path.expanduser(address))


# pip's files

_PIP_VARIABLES = {
    "cert": ["SSL_CERT_FILE"],
    "client-cert": ["SSL_CLIENT_CERT"],
    "proxy": ["HTTP_PROXY", "HTTPS_PROXY"],
}


class _PipParser(configparser.RawConfigParser):
    def optionxform(self, optionstr: str) -> str:
        """One spelling for each option, so that a later file replaces an earlier one's value."""
        return optionstr.lower().replace("_", "-")


def _pip_options(env: dict[str, str], workspace: Path) -> dict[str, str]:
    """What `pip install` would be told by its files and variables."""
    user, system = _config_folders(env)
    chosen = env.get("PIP_CONFIG_FILE")
    paths = [*(folder / "pip/pip.conf" for folder in system), Path("/etc/pip.conf")]
    if not (chosen and os.path.exists(workspace / chosen)):
        paths += [_home(env) / ".pip/pip.conf", user / "pip/pip.conf"]
    paths += [Path(sys.prefix, "pip.conf"), *([workspace / chosen] if chosen else [])]
    parser = _PipParser(strict=False)
    for path in [] if chosen == os.devnull else paths:
        try:
            parser.read(path, "utf-8")
        except (configparser.Error, UnicodeDecodeError):  # whose text quotes the line
            raise _unreadable(path, "it is not in the format of pip.conf") from None
    options = [
        item for name in ("global", "install") if name in parser for item in parser.items(name)
    ]
    options += [(name[4:].lower(), value) for name, value in env.items() if name[:4] == "PIP_"]
    return {name.replace("_", "-"): value for name, value in options if value}


def _from_pip(options: dict[str, str], workspace: Path, *, may_mix: bool) -> dict[str, Any]:
    def addresses(option: str) -> list[str]:
        given = [_absolute(address, workspace) for address in options.get(option, "").split()]
        return [address for address in given if not _is_missing_folder(address)]

    settings: dict[str, Any] = {
        "find-links": addresses("find-links"),
        "allow-insecure-host": options.get("trusted-host", "").split(),
    }
    if _is_true(options.get("no-index")):
        return settings | {"no-index": True}
    main = _absolute(options.get("index-url", _PIP_DEFAULT_INDEX), workspace)
    extra = addresses("extra-index-url")
    if extra and may_mix:
        # pip takes the best release among all its indexes. uv searches its default index last, and
        # takes a release's hashes from the first that has it, which should be the fullest.
        *first, last = main, *extra
        mixed = {"extra-index-url": first, "index-url": last, "index-strategy": "unsafe-best-match"}
        return settings | mixed
    return settings | {"extra-index-url": extra, "index-url": main}


def _is_missing_folder(address: str) -> bool:
    """pip passes over such a one, where uv would fail."""
    path = unquote(urlsplit(address).path) if address.startswith("file:") else address
    return path.startswith("/") and not os.path.exists(path)
