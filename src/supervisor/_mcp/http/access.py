"""Who may ask: the checks of Host, Origin and the bearer token. No I/O."""

import hmac
import ipaddress
from functools import lru_cache

from supervisor._common import codes
from supervisor._mcp.http.exchange import Exchange, Refusal
from supervisor._mcp.http.options import HttpOptions, split_authority


class Access:
    def __init__(self, options: HttpOptions, token: str) -> None:
        self._allowed_hosts = options.allowed_hosts
        self._own_names = {"localhost", options.host, *options.allowed_hosts}
        self._token = token.encode()

    def check_site(self, exchange: Exchange) -> None:
        """Keeps out other sites' pages, even one whose name has been pointed at this address.

        Only a name can be rebound, so any IP address will do as the Host. So will any port, which
        a tunnel or a container may change.
        """
        authority = exchange.header("host") or ""
        host, _ = split_authority(authority) or ("", None)
        if host not in self._own_names and not _is_address(host):
            raise Refusal(
                421,
                codes.INVALID_ARGUMENT,
                f"This server does not answer as {authority[:200]!r}. If that is its name, start "
                "it with --allow-host NAME.",
            )
        origin = exchange.header("origin")
        if origin is not None and not self._is_own_page(origin, authority):
            message = f"A page from {origin[:200]!r} may not use this server."
            raise Refusal(403, codes.INVALID_ARGUMENT, message)

    def _is_own_page(self, origin: str, authority: str) -> bool:
        scheme, _, origin_authority = origin.lower().partition("://")
        if origin_authority == authority.lower():
            return scheme in ("http", "https")
        # A proxy may have put our own address in the Host.
        host, _ = split_authority(origin_authority) or ("", None)
        return scheme == "https" and host in self._allowed_hosts

    def check_token(self, exchange: Exchange) -> None:
        scheme, _, given = (exchange.header("authorization") or "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), self._token)
        if not (is_right and scheme.lower() == "bearer"):
            raise Refusal(
                401,
                codes.INVALID_ARGUMENT,
                "Send the header `Authorization: Bearer TOKEN`, with the token that is in the "
                "file http.token in the server's state folder.",
                {"www-authenticate": "Bearer"},
            )


@lru_cache(maxsize=16)
def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
