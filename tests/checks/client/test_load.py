import threading

import pytest

from reconciler.checks.client.load import LoadGenerator, Request, Response
from reconciler.faults import CannotRun
from tests.checks.server import TEXT, Server, closed_port

REQUEST = Request(TEXT, {"model": "smol_v1", "prompt": "Hi", "max_tokens": 2, "n": 1})


def generator(url, concurrency=1):
    return LoadGenerator(url, concurrency=concurrency, timeout=60, cancel=threading.Event())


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
