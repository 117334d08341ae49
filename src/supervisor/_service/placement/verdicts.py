"""When the failures of some replicas are a failure of their whole generation. It does no I/O.

One bad machine must not roll a version back, so a version is blamed only when most of the usable
nodes have had the same trouble. One node is enough only in a fleet that has no other, not even a
lost one. Such a fleet reports each failure as a local generation does.
"""

import dataclasses

from supervisor._common import codes
from supervisor._service.placement.replicas import Place, Replicas
from supervisor._service.placement.site import Site
from supervisor._service.placement.sites import Sites
from supervisor._service.workers import CRASHES_TO_CONDEMN, Failure

SILENT = Failure("start", "its worker stopped answering", timed_out=True)


def is_versions_fault(failure: Failure) -> bool:
    return failure.kind not in ("host", "crowded")


def on_node(site: Site, failure: Failure) -> Failure:
    return dataclasses.replace(failure, cause=f"on {site.name}, {failure.cause}")


def failed_start(sites: Sites, places: dict[Site, Place], *, is_candidate: bool) -> Failure | None:
    """Why a generation that is starting will never be ready, once that is known."""
    failures = {site: place.failure for site, place in places.items() if place.failure}
    if len(failures) < len(places):
        return None
    own = [on_node(site, each) for site, each in failures.items() if is_versions_fault(each)]
    if own and (is_candidate or _is_most(sites, len(own))):
        return own[0]
    if not failures and any(map(sites.may_soon_be_usable, sites.nodes)):
        return None
    reasons = [on_node(site, failure).cause for site, failure in failures.items()]
    failed = {site.name for site in failures}
    reasons += [sites.why_unusable(node) for node in sites.nodes if node.name not in failed]
    code = next((failure.code for failure in failures.values()), codes.UNAVAILABLE)
    return Failure("host", sites.nodes.why_none(reasons), code)


def takes_nodes_down(first_sites: list[Site]) -> Failure | None:
    """One lost node may be chance. To go on after a second could cost the fleet all the others."""
    lost = sorted({site.name for site in first_sites if site.session.has_ended})
    if len(lost) < 2:
        return None
    return Failure("host", f"{' and '.join(lost)} were each lost while it was starting there")


def down_everywhere(sites: Sites, places: dict[Site, Place]) -> Failure | None:
    """Why a generation that was ready can start on no node any more, if its version is to blame."""
    is_alone = _is_alone(sites)
    failures = {
        site: place.failure
        for site, place in places.items()
        if place.failure and (place.cannot_start or is_alone)
    }
    if len(failures) < len(places):
        return None
    own = [on_node(site, each) for site, each in failures.items() if is_versions_fault(each)]
    return own[0] if own and _is_most(sites, len(own)) else None


def keeps_crashing(sites: Sites, places: dict[Site, Place], replicas: Replicas) -> Failure | None:
    """Crashes on a node that has since gone do not count, as the machine may have been dying."""
    crashes = [crash for crash in replicas.recent_crashes() if crash.site in places]
    nodes = len({crash.site for crash in crashes})
    if len(crashes) < CRASHES_TO_CONDEMN or not _is_most(sites, nodes):
        return None
    window, last = sites.host.timings.crash_window, crashes[-1]
    verdict = f"it crashed {len(crashes)} times in {window:g} s, on {nodes} nodes"
    return dataclasses.replace(on_node(last.site, last.failure), verdict=verdict)


def _is_most(sites: Sites, count: int) -> bool:
    return 2 * count > len(sites.usable()) and (count > 1 or _is_alone(sites))


def _is_alone(sites: Sites) -> bool:
    return len(list(sites.nodes)) == 1
