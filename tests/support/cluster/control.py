"""Starts the cluster's machines, breaks them, and repairs them. All of it runs on the head."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

from . import inspection, layout, network
from .layout import HEAD

PATIENCE = 90
RAY_TOOL = [sys.executable, "-m", "support.cluster.ray_tool"]


def wait_until(condition, what):
    """Returns the condition's value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {PATIENCE} s for {what}. See {layout.root() / 'run'}.")
        time.sleep(0.02)
    return value


def send_signal(processes, number):
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, number)


def _kill(find):
    def are_gone():
        send_signal(found := find(), signal.SIGKILL)
        return not found

    wait_until(are_gone, "killed processes to end")


def _boot(machine, environment=None):
    """Start Ray on a machine without waiting. It is a child of pid 1, and not of the caller."""
    command = [sys.executable, "-m", "support.cluster.node", machine]
    if machine != HEAD:
        command = ["unshare", "--net", "--pid", "--mount", "--uts", "--fork", *command]
    layout.make_local(machine)
    for kind in ("status", "altered"):
        layout.run_file(machine, kind).unlink(missing_ok=True)
    if environment:
        layout.run_file(machine, "altered").touch()
    with layout.run_file(machine, "log").open("a") as log:
        subprocess.run(
            ["setsid", "--fork", *command],
            env=layout.environment_of(machine) | (environment or {}),
            cwd=layout.root(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            check=True,
        )


def _wait_until_joined(machine):
    """`ray start` ends once the GCS has registered its raylet."""
    wait_until(lambda: layout.read_number(machine, "status") is not None, f"{machine} to join")
    if layout.read_number(machine, "status") != 0:
        log = layout.run_file(machine, "log").read_text()
        raise RuntimeError(f"Ray did not start on {machine}:\n{log[-4000:]}")


def start(machines):
    for machine in machines:
        _boot(machine)
    for machine in machines:
        _wait_until_joined(machine)


def _running_nodes():
    return [node for node in network.POSSIBLE_NODES if layout.run_file(node, "pid").exists()]


def _require_running(node):
    layout.require_inside()
    if node not in _running_nodes():
        raise ValueError(f"No node named {node!r} is running.")


def start_node(node, environment=None):
    """Start a node that is off, or a new one such as "n4", and wait until it has joined.

    `environment` adds variables to its `ray start`. Just after `power_off`, Ray may still list the
    node's earlier self as alive, under the same name.
    """
    layout.require_inside()
    network.address_of(node)
    if node == HEAD or node in _running_nodes():
        raise ValueError(f"{node} is already running.")
    _boot(node, environment)
    _wait_until_joined(node)


def cut(node):
    """Drop every packet to and from a node. Neither side is told."""
    _require_running(node)
    layout.run_file(node, "altered").touch()
    network.ip(f"link set {node} nomaster")


def heal(node):
    """Undo `cut`. If Ray has declared the node dead meanwhile, its raylet will exit."""
    _require_running(node)
    network.ip(f"link set {node} master {network.BRIDGE}")


def _unnoticed_death():
    """While this file exists, Ray may still list a node that was powered off."""
    return layout.root() / "run" / "unnoticed-death"


def power_off(node):
    """End all of a node's processes at once. No peer sees a connection close."""
    _require_running(node)
    _unnoticed_death().touch()
    network.ip(f"link delete {node}")
    init = layout.read_number(node, "pid")
    (unshare,) = [each.parent for each in inspection.processes(node) if each.pid == init]
    os.kill(init, signal.SIGKILL)
    # The kernel lets pid 1 be reaped only after everything else in its namespace. Its parent
    # counts as one of the node's processes, and ends after that.
    wait_until(lambda: not os.path.exists(f"/proc/{unshare}"), f"{node} to go off")
    layout.run_file(node, "pid").unlink()


def kill_raylet(node):
    """SIGKILL a node's raylet. The machine stays up, with whatever else runs on it."""
    _require_running(node)
    _kill(lambda: inspection.named(node, "raylet"))


def _ray_on_head():
    session = layout.read_number(HEAD, "pid")
    return [process for process in inspection.processes(HEAD) if process.session == session]


def kill_gcs():
    """SIGKILL Ray's control server. Only `restart_ray` or `restore` brings one back."""
    _kill(lambda: [process for process in _ray_on_head() if process.comm == "gcs_server"])


def restart_ray():
    """Replace the cluster with a new one at the same address. Every node is rebooted."""
    layout.require_inside()
    for node in _running_nodes():
        power_off(node)
    _kill(_ray_on_head)
    _unnoticed_death().unlink(missing_ok=True)
    start([HEAD, *layout.nodes()])


def members():
    """The sorted names of the nodes that Ray believes to be alive, without the head."""
    layout.require_inside()
    listing = subprocess.check_output([*RAY_TOOL, "members"], env=layout.environment_of(HEAD))
    return sorted(name for name in json.loads(listing) if name != HEAD)


def _is_sound(node):
    """A node that was cut and healed is not, since Ray may be about to declare it dead."""
    return inspection.named(node, "raylet") and not layout.run_file(node, "altered").exists()


def restore():
    """Bring the cluster back to how it was launched. It is quick if nothing is broken.

    Stopped processes are continued. If more than that is wrong, Ray is restarted, which is much
    quicker than waiting until it has noticed each death. The files on the nodes stay.
    """
    running = _running_nodes()
    on_nodes = [process for node in running for process in inspection.processes(node)]
    on_head = _ray_on_head()
    send_signal([each for each in on_head + on_nodes if each.state == "T"], signal.SIGCONT)
    if (
        not {"gcs_server", "raylet"} <= {process.comm for process in on_head}
        or running != layout.nodes()
        or not all(map(_is_sound, running))
        or _unnoticed_death().exists()
    ):
        restart_ray()
