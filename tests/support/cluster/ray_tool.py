"""The only part of the cluster that imports Ray. It uses private names of Ray 2.61.

`start MACHINE` runs `ray start`, and `members` prints the names of the live nodes.
"""

import json
import sys
from pathlib import Path

from . import layout, network
from .control import wait_until
from .layout import HEAD

_AGENT_OPTION = "--dashboard_agent_command="


def _switch_off_probes(machine):
    from ray._private import node, ray_constants, services

    # The environment turns this off, so that no process of Ray's finds its address by connecting to
    # a public one. But `ray start --address` insists on it, so this process is told its address.
    ray_constants.ENABLE_RAY_CLUSTER = True
    services.node_ip_address_from_perspective = lambda *_: network.address_of(machine)
    # This server asks the cloud metadata addresses, even with no dashboard and no usage statistics.
    node.Node.start_api_server = lambda *_, **__: None


def _without_metrics_agent(command):
    """No test needs the agent, and a raylet aborts if a busy machine is slow to start it."""
    if not any(word.startswith(_AGENT_OPTION) for word in command):
        return command
    options = dict(word.split("=", 1) for word in command if "=" in word)
    port_file = f"dashboard_agent_listen_port_{options['--node_id']}"
    Path(options["--session_dir"], port_file).write_text("-1")
    stand_in = f'{_AGENT_OPTION}sh -c "cat >/dev/null" agent'
    return [stand_in if word.startswith(_AGENT_OPTION) else word for word in command]


def _options(machine):
    settings = layout.settings()
    common = [
        f"--node-name={machine}",
        f"--node-ip-address={network.address_of(machine)}",
        f"--temp-dir={layout.root() / 'ray' / machine}",
        "--num-gpus=0",
        "--object-store-memory=100000000",
        "--disable-usage-stats",
        "--include-log-monitor=false",
        # With a port of its own choice, an agent must report it before the raylet goes on.
        "--dashboard-agent-grpc-port=7001",
        "--dashboard-agent-listen-port=7002",
        "--metrics-export-port=7003",
        "--runtime-env-agent-port=7004",
    ]
    if machine != HEAD:
        return [*common, f"--address={network.RAY_ADDRESS}", f"--num-cpus={settings['cpus']}"]
    return [
        *common,
        "--head",
        f"--port={network.RAY_PORT}",
        "--num-cpus=0",
        "--include-dashboard=false",
        "--no-monitor",
        f"--system-config={json.dumps(settings['system_config'])}",
    ]


def start(machine):
    from ray._private import services
    from ray.scripts import scripts

    _switch_off_probes(machine)
    start_process = services.start_ray_process
    services.start_ray_process = lambda command, *arguments, **options: start_process(
        _without_metrics_agent(command), *arguments, **options
    )
    # Only now, so that a node imports Ray while the head is starting.
    if machine != HEAD:
        wait_until(lambda: layout.read_number(HEAD, "status") is not None, "the head to start")
    sys.argv = ["ray", "start", *_options(machine)]
    scripts.main()


def members():
    from ray._raylet import GcsClient

    nodes = GcsClient(address=network.RAY_ADDRESS).get_all_node_info(timeout=10).values()
    print(json.dumps([node.node_name for node in nodes if node.state == node.ALIVE]))


if __name__ == "__main__":
    network.require_no_route_out()
    {"start": start, "members": members}[sys.argv[1]](*sys.argv[2:])
