"""What the operator has asked for, checked before a runtime starts."""

import ipaddress
import re
import socket
import ssl
from collections.abc import Iterable

from supervisor._common import codes
from supervisor._common.checks import invalid
from supervisor.errors import SupervisorError

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+(?:%[\w.-]+)?)\]|([\w.-]+))(?::(\d{1,5}))?", re.ASCII)


def split_authority(text: str) -> tuple[str, int | None] | None:
    """The host, in lower case and without brackets, and any port. None if it is malformed."""
    match = _AUTHORITY.fullmatch(text.lower())
    return (match[1] or match[2], int(match[3]) if match[3] else None) if match else None


class HttpOptions:
    def __init__(
        self,
        address: str,
        *,
        tls_cert: str | None = None,
        tls_key: str | None = None,
        behind_proxy: bool = False,
        allowed_hosts: Iterable[str] = (),
        allow_manage: bool = False,
    ) -> None:
        host, port = split_authority(address) or ("", None)
        if port is None or port > 65535:
            raise invalid(
                f"--http takes HOST:PORT, such as 127.0.0.1:8080 or [::1]:0, and not {address!r}."
            )
        self.host = host
        self.allow_manage = allow_manage
        self.allowed_hosts = frozenset(map(_host_name, allowed_hosts))
        self.tls = _tls_context(tls_cert, tls_key)
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise invalid(f"Cannot find the address of {host!r}: {error}.") from None
        # `localhost` has two addresses, and many clients try only that of IPv4.
        chosen = min(found, key=lambda each: each[0] != socket.AF_INET)
        self.family, self.address = chosen[0], chosen[4]
        if not (ipaddress.ip_address(self.address[0]).is_loopback or self.tls or behind_proxy):
            raise invalid(
                f"{host} is not a loopback address, so the token would cross the network in the "
                "clear. Give --tls-cert and --tls-key, or --behind-proxy if a proxy ends TLS."
            )

    def url(self, port: int) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{port}"


def _host_name(text: str) -> str:
    host, port = split_authority(text) or ("", None)
    if not host or port is not None:
        raise invalid(f"--allow-host takes a name such as tools.example.com, and not {text!r}.")
    return host


def _tls_context(cert: str | None, key: str | None) -> ssl.SSLContext | None:
    if cert is None and key is None:
        return None
    if cert is None or key is None:
        raise invalid("--tls-cert and --tls-key go together.")

    def refuse_to_prompt() -> str:
        raise invalid(f"The key {key} is encrypted. Give one that needs no password.")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.options |= ssl.OP_NO_RENEGOTIATION
    try:
        context.load_cert_chain(cert, key, refuse_to_prompt)
    except ssl.SSLError as error:
        raise invalid(
            f"Cannot use the certificate {cert} with the key {key} ({error.reason or 'not PEM'}). "
            "Both must be in PEM form, and belong together."
        ) from None
    except OSError as error:
        message = f"Cannot read the certificate {cert} or the key {key}: {error.strerror}."
        raise SupervisorError(codes.NOT_FOUND, message) from None
    return context
