"""The agent's process on a node. Its actor starts it, with the head's stream as stdin."""

import os
import socket
import sys

import trio

from supervisor._fleet import Agent, CommandRunner
from supervisor._service.placement import NODE_HANDLERS
from supervisor.errors import SupervisorError


async def _serve(peer: socket.socket, lease_seconds: float) -> None:
    agent = Agent(peer, lease_seconds)
    try:
        commands = CommandRunner(agent)
    except SupervisorError as error:  # as on a machine that refuses a system call
        agent.refuse(error)
        return
    try:
        await agent.run(commands.handlers | NODE_HANDLERS)
    finally:
        await commands.aclose()


def main() -> None:
    peer = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as null:
        os.dup2(null.fileno(), 0)
    trio.run(_serve, peer, float(sys.argv[1]))
