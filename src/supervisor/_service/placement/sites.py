"""Keeps a `Site` on every node of the fleet, from a runtime's start to its end."""

import hashlib
import os
import re
import socket
from collections.abc import Callable, Iterable, Iterator

from supervisor._common import codes
from supervisor._common.tasks import Notifier
from supervisor._fleet import Node, Nodes, RemoteTask, Session
from supervisor._service.placement import messages
from supervisor._service.placement.site import Site
from supervisor._service.workers import RuntimeHost
from supervisor.errors import SupervisorError

_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


class Sites:
    def __init__(self, host: RuntimeHost, nodes: Nodes) -> None:
        self.host = host
        self.nodes = nodes
        self.watchers: list[Callable[[], None]] = []  # each is called after any change
        self.changed = Notifier()
        self.drain: float | None = None  # once shutdown has begun
        self._sites: dict[Session, Site] = {}  # until the task of each has ended
        self._open_lines: dict[str, str] = {}  # by package: the node whose line its log ends in
        self._is_closing = False
        nodes.watchers.append(self._follow_nodes)
        self._follow_nodes()

    def __iter__(self) -> Iterator[Site]:
        return iter(list(self._sites.values()))

    def usable(self) -> list[Site]:
        return [site for site in self._sites.values() if site.is_usable]

    def of(self, node: Node) -> Site | None:
        return self._sites.get(node.session) if node.session else None

    def may_soon_be_usable(self, node: Node) -> bool:
        site = self.of(node)
        is_unanswered = site and site.session.state == "ready" and not site.has_answered
        return not self.nodes.closing and (node.may_soon_be_ready or bool(is_unanswered))

    def why_unusable(self, node: Node) -> str:
        site = self.of(node)
        if site and site.problem and node.state == "ready":
            return f"{node.name} cannot be used: {site.problem}"
        return str(node)

    async def wait_while_reachable(self, tasks: Iterable[RemoteTask]) -> None:
        """Until each task has ended, or its node is silent. Each needs `notify` as its `on_end`."""
        for task in tasks:
            while task.session.state == "ready" and not task.ended.is_set():
                await self.changed.wait()

    def notify(self) -> None:
        self.changed.notify()
        for watcher in self.watchers.copy():
            watcher()

    def _follow_nodes(self) -> None:
        self._sites = {
            key: site for key, site in self._sites.items() if not site.task.ended.is_set()
        }
        for node in [] if self._is_closing or self.nodes.closing else self.nodes:
            if (session := node.session) and session.state == "ready" and not self.of(node):
                request = messages.Serve(
                    self.host.location.workspace, self._folder_name(node), self.host.timings
                )
                site = Site(self.host, session, request, self._write_output, self.notify)
                self._sites[session] = site
                if self.drain is not None:
                    site.task.tell(messages.ShutdownBegun(self.drain))
        self.notify()

    def _folder_name(self, node: Node) -> str:
        """Several runtimes may use one node, and several nodes may share one home folder."""
        parts = (socket.gethostname(), self.host.location.state, node.name)
        return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:16]

    def _write_output(self, node: str, output: messages.Output) -> None:
        """Each line names its node. One that another node interrupts goes on as a new line."""
        label, open_line = b"[%b] " % os.fsencode(node), self._open_lines.pop(output.package, None)
        text = b"".join(label + line for line in _LINE.findall(output.chunk))
        if open_line == node:
            text = text.removeprefix(label)
        elif open_line:
            text = b"\n" + text
        if not text.endswith(b"\n"):
            self._open_lines[output.package] = node
        self.host.write_output(output.package, text)

    async def aclose(self) -> SupervisorError | None:
        """Until no node runs anything for this runtime. Returns the error for a survivor."""
        self._is_closing = True
        sites = list(self)
        for site in sites:
            site.task.cancel()
        for site in sites:
            await site.task.ended.wait()
        if self._follow_nodes in self.nodes.watchers:
            self.nodes.watchers.remove(self._follow_nodes)
        for site in sites:
            if (error := site.task.error) and error.code == codes.EXEC_CLEANUP:
                error.message = f"On {site.name}: {error.message}"
                error.details["node"] = site.name
                return error
        return None
