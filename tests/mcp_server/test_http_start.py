"""Starting `serve --http`: its address, its certificate and its token."""

import datetime
import ipaddress
import json
import os
import socket
import ssl
from pathlib import Path

import pytest
import trio
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from supervisor._common.location import Location
from supervisor._mcp.http import HttpOptions
from supervisor._store import http_files
from supervisor.errors import SupervisorError
from support import cli, in_process
from support.http_clients import RawConnection, http_server, site_at
from support.packages import tuned_runtime

TOKEN = "t" * 32
ANYWHERE = "0.0.0.0:0"  # only ever checked, and never listened at


@pytest.fixture(autouse=True)
def in_the_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace)


def certificate(name, password=None):
    """For 127.0.0.1, signed by itself."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    lock = serialization.NoEncryption()
    if password:
        lock = serialization.BestAvailableEncryption(password)
    pem = serialization.Encoding.PEM
    Path(f"{name}.crt").write_bytes(signed.public_bytes(pem))
    Path(f"{name}.key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, lock))
    return {"tls_cert": f"{name}.crt", "tls_key": f"{name}.key"}


async def test_serve_gives_its_address_to_status_and_never_logs_its_token(workspace):
    with cli.started("serve", "--http", "127.0.0.1:0", "--drain", "0") as serve:
        url = cli.logged(serve, "ready")["http"]
        assert in_process.document("status")["http"] == url
        assert f"http       {url}\n" in in_process.run("status").stdout
        async with site_at(url, workspace) as site:
            client = await site.client()
            assert (await site.ask("GET", "/", x=f"\0{site.token}")).status == 400
            assert not (await client.call("kit__point", x=1))["isError"]
            stream = await client.listen()
            serve.terminate()
            while await stream.next_message():
                pass
        log = cli.finish(serve).stderr
    assert site.token not in log
    assert [json.loads(line) for line in log.splitlines()][-1]["event"] == "shut_down"
    assert "http" not in in_process.document("status")


async def test_status_never_gives_the_address_of_an_earlier_runtime_with_the_same_pid(workspace):
    async with http_server(workspace) as site:
        assert (await site.runtime.status()).http == site.url
    async with tuned_runtime(workspace, starters={}) as runtime:
        assert (await runtime.status()).http is None


def test_serve_without_http_imports_nothing_for_it():
    blocked = "import sys; sys.modules.update(dict.fromkeys(['mcp', 'h11', 'supervisor._mcp']))"
    with cli.serving("--drain", "0", before=blocked):
        assert "http" not in in_process.document("status")


def test_a_port_that_is_taken_is_an_error_and_leaves_the_folder_to_clients():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = cli.run("serve", "--json", "--http", address, status=1)
    error = json.loads(done.stdout)["error"]
    assert error["code"] == "UNAVAILABLE"
    assert f"{address}: Address already in use" in error["message"]
    assert '"ready"' not in done.stderr
    assert not in_process.document("status")["served"]


async def test_a_restart_can_listen_at_the_same_port_at_once(workspace):
    async with http_server(workspace) as site:
        await (await site.begin("GET", "/metrics", connection="close")).wait_closed()
    async with http_server(workspace, site.address.netloc) as again:
        assert (again.url, again.token) == (site.url, site.token)


async def test_it_listens_on_ipv6(workspace):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    async with http_server(workspace, "[::1]:0") as site:
        assert site.url.startswith("http://[::1]:")
        assert (await site.ask("GET", "/metrics")).status == 200


def test_an_address_other_than_loopback_needs_tls_or_a_proxy():
    for address in (ANYWHERE, "[::]:0"):
        with pytest.raises(SupervisorError, match="not a loopback address"):
            HttpOptions(address)
    HttpOptions(ANYWHERE, behind_proxy=True)
    HttpOptions(ANYWHERE, **certificate("a"))
    HttpOptions("localhost:0")


@pytest.mark.parametrize("address", ["8080", ":8080", "localhost", "::1:80", "127.0.0.1:65536"])
def test_a_malformed_http_address_is_refused(address):
    error = in_process.refusal("INVALID_ARGUMENT", "serve", "--http", address)
    assert "HOST:PORT" in error["message"]


def test_the_options_of_http_are_refused_without_it():
    assert "go with --http" in in_process.run("serve", "--allow-manage", status=2).stderr


def test_a_bad_certificate_is_refused_before_anything_starts():
    good, other = certificate("a"), certificate("b")
    Path("junk").write_text("junk")
    cases = {
        "go together": {"tls_cert": good["tls_cert"]},
        "No such file": good | {"tls_cert": "missing"},
        "PEM": good | {"tls_cert": "junk"},
        "belong together": good | {"tls_key": other["tls_key"]},
        "encrypted": certificate("c", b"secret"),
    }
    for complaint, files in cases.items():
        with pytest.raises(SupervisorError, match=complaint):
            HttpOptions("127.0.0.1:0", **files)


async def test_with_a_certificate_it_speaks_only_tls(workspace):
    async with http_server(workspace, options=certificate("a")) as site:
        assert site.url.startswith("https://")
        plain = (await site.connect()).stream
        await plain.send_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n")
        await RawConnection(plain).wait_closed()

        trust = ssl.create_default_context(cafile="a.crt")
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        stream = (await site.connect()).stream
        secure = RawConnection(trio.SSLStream(stream, trust, server_hostname="127.0.0.1"))
        for changes, status in [({}, 200), ({"origin": site.url}, 200), ({"host": "a.test"}, 421)]:
            await secure.send("GET", "/metrics", site.headers(**changes))
            assert (await secure.reply()).status == status


def test_the_token_is_made_once_and_is_private(workspace):
    location = Location(workspace)
    made = http_files.token(location)
    assert len(made) == 64
    assert os.stat(location.http_token).st_mode & 0o777 == 0o600
    os.chmod(location.http_token, 0o644)
    assert http_files.token(location) == made
    assert os.stat(location.http_token).st_mode & 0o777 == 0o600


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_may_be_saved_by_any_editor(workspace, encoding):
    location = Location(workspace)
    Path(location.http_token).write_bytes(f"\r\n {TOKEN}\r\n\r\n".encode(encoding))
    assert http_files.token(location) == TOKEN


@pytest.mark.parametrize("text", ["", "\ufeff\r\n", TOKEN[1:], f"{TOKEN}\n{TOKEN}", f"{TOKEN}é"])
def test_a_token_that_is_short_or_malformed_is_refused_and_not_shown(workspace, text):
    location = Location(workspace)
    Path(location.http_token).write_text(text)
    with pytest.raises(SupervisorError, match="one token of 32") as refused:
        http_files.token(location)
    assert TOKEN[1:] not in str(refused.value)
