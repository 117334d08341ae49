"""A tour of a fleet: commands on three nodes, a promotion, a rejection, and a node that is cut off.

Run it with `make fleet-demo`. That starts a real Ray cluster on this machine, in namespaces with no
route out. `support.cluster` is the tests' handle on that cluster, and pulls the cable for us.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import trio

from supervisor.client import connect
from supervisor.fleet import open_fleet
from support import cluster

LEASE = "3s"

PACKAGE = """\
import socket

from supervisor.sdk import Context, tool


async def activate(ctx):
    if socket.gethostname() == {fails_on!r}:
        raise RuntimeError("this machine lacks a library")


@tool
async def hello(ctx: Context) -> str:
    return "version {version} on " + socket.gethostname()


@tool
async def slow(ctx: Context) -> None:
    await ctx.exec(["sleep", "600"], timeout=None)
"""


def say(text):
    print(f"\n# {text}", flush=True)


def start(line, **options):
    print(f"$ supervisor {line}", flush=True)
    return subprocess.Popen([sys.executable, "-m", "supervisor", *shlex.split(line)], **options)


def run(line, status=0):
    if start(line, stderr=subprocess.STDOUT).wait() != status:
        sys.exit("The tour did not expect that.")


def write_package(version, fails_on=None):
    Path("greet.py").write_text(PACKAGE.format(version=version, fails_on=fails_on))


def show_nodes():
    print("$ supervisor status    # its table of nodes")
    status = subprocess.check_output([sys.executable, "-m", "supervisor", "status"], text=True)
    print(status[status.index("NODE ") :].rstrip(), flush=True)


def wait_until_all_serve():
    def all_serve():
        return all(node.workers for node in client.status().nodes)

    with connect() as client:
        cluster.wait_until(all_serve, "every node to serve")


def greet_on(*nodes):
    for node in nodes:
        run(f"call greet.hello --node {node}")


def sleeps_on(node):
    return [process for process in cluster.processes(node) if process.comm == "sleep"]


async def run_commands():
    say("Commands need no runtime. Each goes to the least busy node, and leaves nothing behind.")
    argv = ["sh", "-c", "sleep 600 & echo hello from $(uname -n)"]
    async with open_fleet(cluster.RAY_ADDRESS) as fleet:
        for _ in fleet.nodes():
            result = await fleet.exec(argv, linger=0)
            left = len(sleeps_on(result.node))
            print(f">>> await fleet.exec({argv})\n{result.stdout.strip()}  (sleeps left: {left})")


def promote_and_reject():
    say("A promotion starts the package on every node.")
    write_package(1)
    run("promote greet.py")
    wait_until_all_serve()
    greet_on("n1", "n2", "n3")

    say("Version 2 cannot start on n2. So it is rejected, and even n1 keeps version 1.")
    write_package(2, fails_on="n2")
    run("promote greet.py", status=1)
    greet_on("n1")


def cut_and_heal():
    say("Now a long call runs on n3, and we pull that node's cable.")
    call = start("call greet.slow --node n3", stderr=subprocess.PIPE, text=True)
    cluster.wait_until(lambda: sleeps_on("n3"), "the call to begin")
    cluster.cut("n3")

    say("A node that is cut off holds no promotion up.")
    write_package(3)
    run("promote greet.py")
    greet_on("n1")

    say(f"Without word from the head, n3 may work for only {LEASE}. Then its caller hears:")
    print(call.communicate()[1].rstrip())
    print(f"(sleeps left on n3 at that moment: {len(sleeps_on('n3'))})")
    show_nodes()

    say("We plug n3 in again. It missed the promotion, but serves only the active version.")
    cluster.heal("n3")
    wait_until_all_serve()
    greet_on("n3")


def main():
    if not cluster.is_inside():
        sys.exit("Run this with `make fleet-demo`, which keeps Ray off your network.")
    for machine in [cluster.HEAD, *cluster.nodes()]:
        (cluster.local_of(machine) / "workspace").mkdir()
    os.chdir(cluster.local() / "workspace")
    say(f"Ray is up at {cluster.RAY_ADDRESS}, with the nodes n1, n2 and n3. Each has its own disk.")
    trio.run(run_commands)

    say("Packages need a head: an ordinary runtime, whose workers are on the nodes.")
    log = cluster.local() / "serve.log"
    with log.open("w") as file:
        head = start(f"serve --ray {cluster.RAY_ADDRESS} --lease {LEASE}", stderr=file)
    cluster.wait_until(lambda: '"event": "ready"' in log.read_text(), "the head to be ready")
    promote_and_reject()
    cut_and_heal()

    say("Shutdown ends the workers on every node.")
    run("shutdown")
    head.wait()


if __name__ == "__main__":
    main()
