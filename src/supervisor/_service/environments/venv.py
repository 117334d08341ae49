"""Makes a folder a virtual environment (PEP 405) of this runtime.

What uv installs depends only on the lock and on the interpreter's ABI. The little that depends on
the runtime is written here: where the interpreter is, and the links to what the runtime lends. Each
runtime sets these right before its first use of an environment. So one survives a moved state
folder, a new patch release of Python and an upgrade of the runtime, all with no network.
"""

import contextlib
import ctypes
import hashlib
import os
import sys
import sysconfig
import uuid
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from supervisor._common import codes
from supervisor._service.environments import libraries, lockfile
from supervisor.errors import SupervisorError

_BORROWED = "borrowed"  # a folder of links, which is searched before site-packages
_PUT_BORROWED_FIRST = (
    f"import os, sys; sys.path.insert(0, os.path.join(sys.prefix, {_BORROWED!r}))\n"
)


def variant(pins: list[lockfile.Pin]) -> str:
    """What tells apart the environments that different interpreters need for one lock."""
    facts = [sysconfig.get_config_var("EXT_SUFFIX"), *(pin.requirement.name for pin in pins)]
    facts += [str(pin.requirement.specifier) for pin in pins]
    digest = hashlib.sha256("\n".join(facts).encode()).hexdigest()
    return f"{sys.implementation.cache_tag}-{digest[:8]}"


def base_python() -> str:
    """The runtime's interpreter, outside any virtual environment that the runtime is in."""
    python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    if not os.path.exists(python):
        message = f"The runtime's own Python, {python}, is gone. Start the runtime again."
        raise SupervisorError(codes.UNAVAILABLE, message)
    return python


def python_of(environment: Path) -> Path:
    return environment / "bin" / "python"


def _site_packages(environment: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))


def make(environment: Path) -> None:
    _site_packages(environment).mkdir(parents=True)
    (environment / "lib64").symlink_to("lib")  # some systems put compiled modules there
    (environment / "bin").mkdir()
    (environment / "bin" / "python3").symlink_to("python")
    (environment / _BORROWED).mkdir()
    _point_at_interpreter(environment)


def adapt(environment: Path) -> None:
    """Make a built environment fit this runtime. If it does already, nothing is written."""
    _point_at_interpreter(environment)
    site_packages = _site_packages(environment)
    installed: dict[str, str] = {}
    for folder in site_packages.glob("*.dist-info"):
        name, _, version = folder.stem.rpartition("-")
        installed[canonicalize_name(name)] = version
    try:
        links = libraries.to_borrow(installed)
    except metadata.PackageNotFoundError as error:
        message = f"The runtime's library {error.name} is gone. Install exec-supervisor again."
        raise SupervisorError(codes.UNAVAILABLE, message) from None
    # A worker loads it by its path. This is for the programs that a package starts, and gives way
    # to supervisord, whose import has the same name.
    if "supervisor" not in installed:
        links["supervisor"] = str(Path(__file__).parents[2])
    for name in set(os.listdir(environment / _BORROWED)) - links.keys():
        (environment / _BORROWED / name).unlink(missing_ok=True)
    for name, target in links.items():
        _set_link(environment / _BORROWED / name, target)
    _set_text(site_packages / "_supervisor_borrowed.pth", _PUT_BORROWED_FIRST)


def _point_at_interpreter(environment: Path) -> None:
    python = base_python()
    settings = {
        "home": os.path.dirname(python),
        "include-system-site-packages": "false",
        "version": ".".join(map(str, sys.version_info[:3])),
        "relocatable": "true",  # so uv writes scripts that find the Python beside them
    }
    _set_text(environment / "pyvenv.cfg", "".join(f"{k} = {v}\n" for k, v in settings.items()))
    _set_link(python_of(environment), python)


def _set_text(path: Path, text: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if path.read_bytes() == os.fsencode(text):
            return
    temporary = path.with_name(f".{uuid.uuid4().hex}")
    temporary.write_bytes(os.fsencode(text))
    temporary.replace(path)


def _set_link(path: Path, target: str) -> None:
    with contextlib.suppress(OSError):
        if os.readlink(path) == target:
            return
    temporary = path.with_name(f".{uuid.uuid4().hex}")
    temporary.symlink_to(target)
    temporary.replace(path)


def flush(folder: Path) -> None:
    """Write the folder's file system to disk, which is far quicker than a sync of each file."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(fd) != 0:
            number = ctypes.get_errno()
            raise OSError(number, os.strerror(number))
    finally:
        os.close(fd)
