"""A package index on loopback, which serves distributions that are made on the spot.

    with Index() as index:
        index.add("greeting", "1.0")
        env = index.environment(folder)  # under which uv and the runtime know only this index

Each distribution has a module of its own name, whose `VERSION` tells which release was installed.
The index also has the libraries that a worker needs, repacked from those that are installed here.
"""

import base64
import contextlib
import functools
import hashlib
import html
import io
import os
import re
import tarfile
import threading
import zipfile
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from importlib import metadata
from pathlib import Path
from socketserver import ThreadingTCPServer

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from supervisor._service.environments.libraries import WORKER_LIBRARIES

_PATIENCE = 60
# Every build compiles all that it installs, and these are most of trio.
_LEFT_OUT = {"_tests", "_tools", "__pycache__", ".."}
# The build backend of an sdist. It needs nothing, and hands over the wheel that lies beside it.
_BACKEND = """
import glob, shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    {before}
    [wheel] = glob.glob("*.whl")
    shutil.copy(wheel, folder)
    return wheel
"""


def _metadata(name, version, requires=(), python=None):
    lines = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {each}" for each in requires]
    return "\n".join(lines + ([f"Requires-Python: {python}"] if python else [])) + "\n"


def _stem(name, version):
    return f"{canonicalize_name(name).replace('-', '_')}-{version}"


def wheel(name, version, *, requires=(), python=None, files=None, scripts=None, tag="py3-none-any"):
    """The name and the bytes of a wheel. The same arguments give the same bytes."""
    stem = _stem(name, version)
    if files is None:
        files = {f"{stem.partition('-')[0]}.py": f"VERSION = {version!r}\n"}
    info = {
        "METADATA": _metadata(name, version, requires, python),
        "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        "RECORD": "",
    }
    if scripts:
        lines = [f"{script} = {target}\n" for script, target in scripts.items()]
        info["entry_points.txt"] = "".join(["[console_scripts]\n", *lines])
    files = files | {f"{stem}.dist-info/{file}": text for file, text in info.items()}
    files[f"{stem}.dist-info/RECORD"] = "".join(f"{path},,\n" for path in files)
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, content in files.items():
            archive.writestr(zipfile.ZipInfo(path), content)
    return f"{stem}-{tag}.whl", data.getvalue()


def source_tree(name, version, *, before_building="pass"):
    """The files of a project, by their paths. `before_building` is a line of Python."""
    built, data = wheel(name, version)
    project = f'[project]\nname = "{name}"\nversion = "{version}"\n'
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    return {
        "pyproject.toml": (project + system).encode(),
        "PKG-INFO": _metadata(name, version).encode(),
        "backend.py": _BACKEND.format(before=before_building).encode(),
        built: data,
    }


def sdist(name, version, **options):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for path, content in source_tree(name, version, **options).items():
            entry = tarfile.TarInfo(f"{_stem(name, version)}/{path}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return f"{_stem(name, version)}.tar.gz", data.getvalue()


@functools.cache
def repacked(*requirements):
    """Wheels of these installed distributions, and of all that they need here."""
    wheels, needed = {}, list(map(Requirement, requirements))
    while needed:
        requirement = needed.pop()
        name = canonicalize_name(requirement.name)
        if name in wheels or (requirement.marker and not requirement.marker.evaluate()):
            continue
        installed = metadata.distribution(name)
        files = {
            str(file): file.read_binary()
            for file in installed.files
            if _LEFT_OUT.isdisjoint(file.parts) and not file.parts[0].endswith(".dist-info")
        }
        requires = [text for text in installed.requires or [] if "extra ==" not in text]
        wheels[name] = wheel(name, installed.version, requires=requires, files=files)
        needed += map(Requirement, requires)
    return list(wheels.values())


def stand_ins():
    """Empty wheels of a worker's libraries, for a cheap environment in which no worker starts."""
    names = [Requirement(text).name for text in WORKER_LIBRARIES]
    return [wheel(name, metadata.version(name)) for name in names]


@dataclass
class Stall:
    """A download that does not begin before `released` is set."""

    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)


class Index:
    """`login` is a user and a password. `libraries` are the wheels that it has from the start."""

    def __init__(self, *, login=None, libraries=None):
        self.login = login
        self.is_down = False  # it then hangs up on everyone, and keeps its port
        self.requests = []  # their paths
        self.files = {}  # by their paths
        self._stalls = {}
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.index = self
        self.address = f"http://127.0.0.1:{self._server.server_address[1]}"
        self.url = f"{self.address}/simple"
        for each in repacked(*WORKER_LIBRARIES) if libraries is None else libraries:
            self.add_file(*each)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        for stall in self._stalls.values():
            stall.released.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def url_with_login(self):
        return self.url.replace("//", f"//{':'.join(self.login)}@") if self.login else self.url

    def add(self, name, version, **options):
        """Adds a wheel, and returns its URL. The options are those of `wheel`."""
        return self.add_file(*wheel(name, version, **options))

    def add_file(self, filename, data):
        self.files[f"/files/{filename}"] = data
        return f"{self.address}/files/{filename}"

    def stall(self, name):
        """Holds up the downloads of a distribution. A resolution does not wait for them."""
        self._stalls[canonicalize_name(name)] = stall = Stall()
        return stall

    def use_in_this_process(self, monkeypatch, folder):
        """Make `environment` this process's own."""
        env = self.environment(folder)
        for name in os.environ.keys() - env.keys():
            monkeypatch.delenv(name)
        for name, value in env.items():
            monkeypatch.setenv(name, value)

    def environment(self, folder):
        """This process's variables, as `isolated` gives them, with this as the only index."""
        return isolated(folder) | {"UV_DEFAULT_INDEX": self.url_with_login}

    def answer(self, path):
        """The body for this path, or None."""
        if path.startswith("/simple/"):
            name = path.split("/")[2]
            files = [file for file in list(self.files) if _project_of(file) == name]
            return "\n".join(map(self._link, files)).encode() or None
        if path.endswith(".whl.metadata"):
            return _metadata_in(self.files[path.removesuffix(".metadata")])
        if stall := self._stalls.get(_project_of(path)):
            stall.reached.set()
            stall.released.wait(_PATIENCE)
        return self.files.get(path)

    def _link(self, path):
        data = self.files[path]
        attributes = f'href="{path}#sha256={hashlib.sha256(data).hexdigest()}"'
        if path.endswith(".whl"):
            attributes += ' data-core-metadata="true"'
            if python := re.search(r"Requires-Python: (.*)", _metadata_in(data).decode()):
                attributes += f' data-requires-python="{html.escape(python[1])}"'
        return f"<a {attributes}>{Path(path).name}</a>"


def _metadata_in(wheel):
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        [name] = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
        return archive.read(name)


def _project_of(path):
    return canonicalize_name(path.removeprefix("/files/").partition("-")[0])


class _Server(ThreadingTCPServer):
    """Not an `HTTPServer`, which would ask DNS for its own name."""

    daemon_threads = True
    request_queue_size = 128  # uv opens up to 50 connections at once, and is told not to retry


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):  # uv was stopped
            super().handle()

    def do_GET(self):
        index = self.server.index
        index.requests.append(self.path)
        if index.is_down:
            return
        login = index.login and base64.b64encode(":".join(index.login).encode()).decode()
        if login and self.headers["Authorization"] != f"Basic {login}":
            status, body = 401, b""
        elif (body := index.answer(self.path.partition("?")[0])) is None:
            status, body = 404, b""
        else:
            status = 200
        self.send_response(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Cache-Control", "max-age=600")  # as a real index does
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def isolated(folder):
    """This process's variables, with none of the machine's settings for uv, pip and git.

    uv's cache is `folder/cache`, and the user's settings are read from `folder/config`.
    """
    folder = Path(folder)
    (folder / "system/uv").mkdir(parents=True, exist_ok=True)
    (folder / "system/uv/uv.toml").touch()  # which hides the one in /etc
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("UV_", "PIP_", "GIT_")) and not name.upper().endswith("_PROXY")
    }
    return kept | {
        "XDG_CONFIG_HOME": str(folder / "config"),
        "XDG_CONFIG_DIRS": str(folder / "system"),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",  # so that a test which names no index reaches none
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "NETRC": str(folder / "netrc"),
        "UV_CREDENTIALS_DIR": str(folder / "credentials"),
        "UV_CACHE_DIR": str(folder / "cache"),
        "UV_HTTP_RETRIES": "0",
        "UV_HTTP_CONNECT_TIMEOUT": str(_PATIENCE),
        "UV_HTTP_TIMEOUT": str(_PATIENCE),
    }
