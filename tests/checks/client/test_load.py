import socket
import ssl
import subprocess
import sys
import threading

import pytest

from reconciler.checks.client.endpoint import _tls_context, endpoint_of
from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.messages import Request, Response
from reconciler.faults import CannotRun
from tests.checks.server import TEXT, Handler, Raw, Server, closed_port

REQUEST = Request(TEXT, {"model": "smol_v1", "prompt": "Hi", "max_tokens": 2, "n": 1})


def generator(url, concurrency=1, timeout=60, api_key=None):
    return LoadGenerator(url, concurrency=concurrency, timeout=timeout, cancel=threading.Event(), api_key=api_key)


@pytest.fixture
def set_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return lambda url: monkeypatch.setenv("HTTP_PROXY", url)


def test_more_requests_than_connections_wait_their_turn_and_none_overflows_the_pool():
    together = threading.Barrier(3, timeout=30)

    def script(call):
        together.wait()

    with Server(script) as server, generator(server.url, concurrency=3) as load:
        assert [type(outcome) for outcome in load.send_all([REQUEST] * 30)] == [Response] * 30


def test_a_cluster_name_is_reached_through_the_proxy_of_the_environment(set_proxy):
    with Server() as proxy:
        set_proxy(proxy.url)
        with generator("http://smol.fleet.invalid") as load:
            assert isinstance(load.send(REQUEST), Response)
    assert proxy.calls[0].headers["Host"] == "smol.fleet.invalid"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_is_never_reached_through_a_proxy(set_proxy, host):
    with Server() as server, closed_port() as proxy:
        set_proxy(proxy)
        with generator(f"http://{host}:{server.server_port}") as load:
            assert isinstance(load.send(REQUEST), Response)


def test_an_unusable_proxy_is_named(set_proxy):
    set_proxy("ftp://127.0.0.1:1")
    with pytest.raises(CannotRun, match="HTTP_PROXY"):
        generator("http://smol.fleet.invalid")


@pytest.mark.parametrize(
    ("variables", "url", "proxy"),
    [
        ({"HTTP_PROXY": "p.invalid:3128"}, "http://a.invalid", "http://p.invalid:3128"),
        ({"HTTP_PROXY": "http://p.invalid"}, "https://a.invalid", None),
        ({"ALL_PROXY": "http://p.invalid"}, "https://a.invalid", "http://p.invalid"),
        ({"ALL_PROXY": "http://p.invalid", "NO_PROXY": "b.invalid, .svc"}, "http://a.fleet.svc:80", None),
        ({"ALL_PROXY": "http://p.invalid", "NO_PROXY": "a.invalid:81"}, "http://a.invalid:81", None),
        ({"ALL_PROXY": "http://p.invalid", "NO_PROXY": "2001:db8::1"}, "http://[2001:db8::1]:81", None),
        ({"ALL_PROXY": "http://p.invalid"}, "http://[::1]:81", None),
    ],
)
def test_the_environment_picks_the_proxy(set_proxy, monkeypatch, variables, url, proxy):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert endpoint_of(url, None).proxy == proxy


def test_a_proxy_that_refuses_a_tunnel_never_sees_the_key_and_its_password_is_not_quoted(set_proxy, monkeypatch):
    seen = []

    class Refusing(Handler):
        def do_CONNECT(self):
            seen.append(self.headers)
            self.begin(407, 0)

    with Server() as proxy:
        proxy.RequestHandlerClass = Refusing
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", "//me:hidden@"))
        with generator("https://smol.fleet.invalid", api_key="sk-test") as load:
            error = load.send(REQUEST)
    assert (error.kind, error.evidence) == ("unreachable", "407 Proxy Authentication Required")
    assert (seen[0]["Proxy-Authorization"], "sk-test" in str(seen[0])) == ("Basic bWU6aGlkZGVu", False)


def test_a_password_in_the_url_is_sent_in_place_of_the_key_and_left_out_of_the_url():
    with Server() as server, generator(server.url.replace("//", "//me:p%40ss@"), api_key="sk-test") as load:
        load.send(REQUEST)
    assert (load.url, server.calls[0].headers["Authorization"]) == (server.url, "Basic bWU6cEBzcw==")


def test_a_redirect_is_named_and_not_followed():
    with Server(lambda call: Raw(307, b"", {"Location": "/login"})) as server, generator(server.url) as load:
        assert load.send(REQUEST).evidence == f"HTTP 307 from {TEXT}: /login"


def test_a_connection_that_the_server_closed_while_idle_is_not_reused():
    closed = threading.Semaphore(0)

    class Closing(Handler):
        def respond(self, body):
            super().respond(body)
            self.close_connection = True
            replied.acquire(timeout=30)
            self.connection.shutdown(socket.SHUT_RDWR)
            closed.release()

    replied = threading.Semaphore(0)
    with Server() as server, generator(server.url) as load:
        server.RequestHandlerClass = Closing
        for _ in range(3):
            assert isinstance(load.send(REQUEST), Response)
            replied.release()
            assert closed.acquire(timeout=30)


def test_a_handshake_that_never_ends_is_unreachable_and_no_timeout():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        with generator(url, timeout=2) as load:
            assert load.send(REQUEST).kind == "unreachable"


@pytest.mark.parametrize("trusted", [True, False])
def test_a_certificate_is_verified_against_ssl_cert_file(tmp_path, monkeypatch, request, trusted):
    certificate, key = tmp_path / "certificate", tmp_path / "key"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    _tls_context.cache_clear()
    request.addfinalizer(_tls_context.cache_clear)
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Server()
    context.load_cert_chain(certificate, key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with server, generator(server.url.replace("http", "https")) as load:
        outcome = load.send(REQUEST)
    assert isinstance(outcome, Response) if trusted else "CERTIFICATE_VERIFY_FAILED" in outcome.evidence


def test_unreadable_certificates_are_named_and_plain_http_needs_none(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing"))
    _tls_context.cache_clear()
    with Server() as server:
        with generator(server.url) as load:
            assert isinstance(load.send(REQUEST), Response)
        with pytest.raises(CannotRun, match="SSL_CERT_FILE"):
            generator(server.url.replace("http", "https"))


def test_importing_the_gates_and_the_probe_loads_no_http_library():
    modules = ", ".join(f"reconciler.checks.{name}" for name in ("gates.fidelity", "gates.stress.rounds", "probe"))
    code = f"import sys, {modules}; assert not {{'aiohttp', 'httpx2'}} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
