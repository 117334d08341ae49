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
        self.watchers: list[Callable[[], None]] = []  # each is called when a node has changed
        self.changed = Notifier()  # also when a replica or a generation has, or a task has ended
        self.drain: float | None = None  # once shutdown has begun
        self._sites: dict[Session, Site] = {}  # until the task of each has ended
        self._open_lines: dict[str, str] = {}  # by package: the node whose line its log ends in
        self._is_closing = False
        self._survivor: SupervisorError | None = None
        nodes.watchers.append(self._follow_nodes)
        self._follow_nodes()

    def __iter__(self) -> Iterator[Site]:
        return iter(list(self._sites.values()))

    def usable(self) -> list[Site]:
        return [site for site in self._sites.values() if site.is_usable]

    def of(self, node: Node) -> Site | None:
        return self._sites.get(node.session) if node.session else None

    def named(self, name: str) -> Site | None:
        return next(map(self.of, self.nodes.matching(name)), None)

    def may_soon_be_usable(self, node: Node) -> bool:
        site = self.of(node)
        is_unanswered = site and site.session.state == "ready" and not site.has_answered
        return not self.nodes.closing and (node.may_soon_be_ready or bool(is_unanswered))

    def why_unusable(self, node: Node) -> str:
        site = self.of(node)
        if self.nodes.closing:
            return f"{node.name} cannot be used: the fleet was closed"
        if site and site.problem and node.state == "ready":
            return f"{node.name} cannot be used: {site.problem}"
        return str(node)

    def begin(self, site: Site, request: object, what: str) -> RemoteTask:
        """A task for `wait_while_reachable`."""
        return site.session.begin(request, what, on_end=self.changed.notify)

    async def wait_while_reachable(self, tasks: Iterable[RemoteTask]) -> None:
        """Until each task has ended, or its node is silent. Its end must notify `changed`."""
        for task in tasks:
            while task.session.state == "ready" and not task.ended.is_set():
                await self.changed.wait()

    def _notify(self) -> None:
        self.changed.notify()
        for watcher in self.watchers.copy():
            watcher()

    def _follow_nodes(self) -> None:
        self._forget_ended()
        for site in self._sites.values():
            site.is_closing = self.nodes.closing
        for node in [] if self._is_closing or self.nodes.closing else self.nodes:
            if (session := node.session) and session.state == "ready" and not self.of(node):
                request = messages.Serve(
                    self.host.location.workspace, self._folder_name(node), self.host.timings
                )
                site = Site(self.host, session, request, self._write_output, self._on_site_changed)
                self._sites[session] = site
                if self.drain is not None:
                    site.task.tell(messages.ShutdownBegun(self.drain))
        self._notify()

    def _on_site_changed(self) -> None:
        self._forget_ended()
        self._notify()

    def _forget_ended(self) -> None:
        for site in filter(lambda each: each.task.ended.is_set(), self):
            del self._sites[site.session]
            if (error := site.task.error) and error.code == codes.EXEC_CLEANUP:
                error.message = f"On {site.name}: {error.message}"
                error.details["node"] = site.name
                self._survivor = self._survivor or error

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
        return self._survivor
