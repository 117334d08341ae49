"""Runs a command on the head of a new Ray cluster that has no route out.

The launcher runs itself again as pid 1 of new namespaces. When the command ends or the launcher is
killed, that process ends, and the kernel removes every process, mount and link of the cluster.
"""

import argparse
import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from . import control, layout, network, node
from .layout import HEAD

# A Unix socket's path has at most 107 bytes, and Ray adds up to 73 to the folder's.
LONGEST_FOLDER = 34
TOOLS = ["ip", "mount", "nsenter", "setpriv", "setsid", "unshare"]
RAY_SETTINGS = {
    "RAY_ADDRESS": network.RAY_ADDRESS,
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",  # or Ray reports that it was told not to report
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or a process probes 8.8.8.8 to learn its address
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_memory_monitor_refresh_ms": "0",  # or others' use of memory gets our actors killed
    "RAY_agent_register_timeout_ms": "120000",
}


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m support.cluster", description=__doc__)
    parser.add_argument("--nodes", type=int, default=3, help="how many, besides the head")
    parser.add_argument("--cpus", type=int, default=1, help="of each node; the head has none")
    parser.add_argument("--no-token", action="store_true", help="turn Ray's authentication off")
    parser.add_argument("--dir", type=Path, help="a new folder for its files, which is kept")
    parser.add_argument("--system-config", type=json.loads, default={}, help="Ray's, as JSON")
    parser.add_argument("--as-init", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    if not 0 <= options.nodes <= len(network.POSSIBLE_NODES):
        parser.error(f"--nodes must be from 0 to {len(network.POSSIBLE_NODES)}")
    return options


def exit_status(code):
    return code if code >= 0 else 128 - code


def base_environment(options):
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("RAY_") and not name.lower().endswith("_proxy")
    }
    environment |= {name: str(layout.local() / path) for name, path in layout.LOCAL_FOLDERS.items()}
    environment |= {"CLUSTER_LOCAL": str(layout.local()), "CLUSTER_SHARED": str(layout.shared())}
    environment |= RAY_SETTINGS
    if options.no_token:
        return environment | {"RAY_AUTH_MODE": "disabled"}
    token = layout.root() / "token"
    token.write_text(secrets.token_hex(32))
    return environment | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(token)}


def keep_name_lookups_inside():
    hosts = [f"{network.address_of(name)} {name}\n" for name in [HEAD, *network.POSSIBLE_NODES]]
    files = {
        "hosts": "".join(["127.0.0.1 localhost\n", *hosts]),
        "resolv.conf": "nameserver 127.0.0.1\n",
    }
    for name, text in files.items():
        if Path("/etc", name).exists():
            (layout.root() / name).write_text(text)
            node.mount("--bind", layout.root() / name, f"/etc/{name}")


def run_as_init(options):
    if os.getpid() != 1:
        raise SystemExit("--as-init is only for the launcher's own use.")
    network.require_no_route_out()
    for folder in ("local", "ray", "run", "shared"):
        (layout.root() / folder).mkdir()
    settings = {
        "nodes": options.nodes,
        "cpus": options.cpus,
        "system_config": options.system_config,
        "namespace": os.readlink("/proc/self/ns/net"),
        "environment": base_environment(options),
    }
    (layout.root() / "settings.json").write_text(json.dumps(settings, indent=2))
    node.become(HEAD)
    keep_name_lookups_inside()
    network.make_bridge()
    control.start([HEAD, *layout.nodes()])

    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the command's to handle
    command = subprocess.Popen(options.command, env=layout.environment_of(HEAD))
    while True:
        pid, status = os.wait()
        if pid == command.pid:
            command.returncode = os.waitstatus_to_exitcode(status)
            return exit_status(command.returncode)


def require_namespaces(unshare, path):
    script = "mount -t proc proc /proc && ip link add type bridge && ip link add type veth"
    trial = subprocess.run(
        [*unshare, "sh", "-c", script], env={"PATH": path}, capture_output=True, text=True
    )
    if trial.returncode:
        raise SystemExit(
            "The cluster needs namespaces with a network of their own, and this machine refuses: "
            f"{trial.stderr.strip()}\nRun it as root, or where user namespaces are allowed. "
            "A container must be privileged."
        )


def launch(folder):
    if len(bytes(folder)) > LONGEST_FOLDER:
        raise SystemExit(f"{folder} is too long for Ray's sockets. Give a shorter --dir.")
    if any(folder.iterdir()):
        raise SystemExit(f"{folder} is not empty.")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"], "/usr/sbin:/sbin"])
    if missing := [tool for tool in TOOLS if not shutil.which(tool, path=path)]:
        raise SystemExit(
            f"The cluster needs programs that are not installed: {', '.join(missing)}. "
            "On Debian, run `apt-get install iproute2 util-linux mount`."
        )
    unshare = ["unshare", "--net", "--pid", "--mount", "--uts", "--fork", "--kill-child"]
    unshare += ["--map-root-user"] if os.geteuid() else []
    require_namespaces(unshare, path)
    imports = [Path(__file__).parents[2], *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    imports = dict.fromkeys(os.path.abspath(each) for each in imports if each)
    variables = {"CLUSTER_DIR": str(folder), "PATH": path, "PYTHONPATH": os.pathsep.join(imports)}
    command = [
        *("setpriv", "--pdeathsig=KILL"),
        *unshare,
        *(sys.executable, "-m", "support.cluster", "--as-init", *sys.argv[1:]),
    ]
    with subprocess.Popen(command, env=os.environ | variables) as namespaces:
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: namespaces.kill())
        return exit_status(namespaces.wait())


def main():
    options = parse_options()
    if options.as_init:
        return run_as_init(options)
    with contextlib.ExitStack() as stack:
        # Not in TMPDIR, whose path may be too long.
        folder = options.dir or stack.enter_context(
            tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True)
        )
        os.makedirs(folder, 0o700, exist_ok=True)
        return launch(Path(folder).resolve())


if __name__ == "__main__":
    sys.exit(main())
