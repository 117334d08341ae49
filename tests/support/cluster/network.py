"""The cluster's network: a bridge on the head, a veth pair for each node, and no gateway."""

import ipaddress
import json
import subprocess

from .layout import HEAD

SUBNET = ipaddress.ip_network("10.77.0.0/24")
POSSIBLE_NODES = [f"n{number}" for number in range(1, 100)]
BRIDGE = "br0"
RAY_PORT = 6379

# The subnet, loopback, and what IPv6 gives to every link.
_INTERNAL = [SUBNET, *map(ipaddress.ip_network, ["127.0.0.0/8", "::1", "fe80::/64", "ff00::/8"])]


def _index_of(machine):
    if machine == HEAD:
        return 1
    if machine not in POSSIBLE_NODES:
        raise ValueError(f"A node is named n1 to n99, not {machine!r}.")
    return 10 + int(machine[1:])


def address_of(machine):
    return str(SUBNET[_index_of(machine)])


RAY_ADDRESS = f"{address_of(HEAD)}:{RAY_PORT}"


def _mac_of(machine):
    """It is fixed, so that the others' ARP entries are still right after a restart."""
    return f"02:00:00:00:00:{_index_of(machine):02x}"


def ip(*commands, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def make_bridge():
    ip(
        "link set lo up",
        f"link add {BRIDGE} address {_mac_of(HEAD)} type bridge",
        f"address add {address_of(HEAD)}/{SUBNET.prefixlen} dev {BRIDGE}",
        # A bridge with no port has no carrier, so this pair stays when every node is cut off.
        "link add spare type veth peer name spare-end",
        f"link set spare master {BRIDGE} up",
        "link set spare-end up",
        f"link set {BRIDGE} up",
    )


def plug_in(node):
    """Called on a new node while /proc is still the head's. Its port is named after it."""
    head = "/proc/1/ns/net"
    ip(
        "link set lo up",
        f"link add eth0 address {_mac_of(node)} type veth peer name {node} netns {head}",
        f"address add {address_of(node)}/{SUBNET.prefixlen} dev eth0",
        "link set eth0 up",
    )
    ip(f"link set {node} master {BRIDGE} up", prefix=["nsenter", f"--net={head}"])


def _is_internal(route):
    if route["dst"] == "default" or route.keys() & {"gateway", "via", "nexthops"}:
        return False
    target = ipaddress.ip_network(route["dst"])
    return any(target.version == own.version and target.subnet_of(own) for own in _INTERNAL)


def routes_out():
    """This network namespace's routes to anywhere but the cluster, in any table or family."""
    listing = subprocess.check_output(["ip", "-json", "route", "show", "table", "all"])
    return [route for route in json.loads(listing or "[]") if not _is_internal(route)]


def require_no_route_out():
    if routes := routes_out():
        raise SystemExit(f"Refusing to run Ray, because there is a route out: {routes}")
