"""How the gateway holds requests for a sleeping workload, and what the loop reads of them."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from reconciler.backends.gateways import Gateway
from reconciler.backends.local import addresses
from reconciler.backends.local.gateways import on_this_machine
from reconciler.controller.observers import traffic
from reconciler.core.types.routes import Canary, Split
from reconciler.gateway.routing import holding
from tests.cli.user import until
from tests.gateway.scripted import Scripted
from tests.gateway.site import FORMATTED, Site

SLEEPY = FORMATTED | {"serving": {"replicas": 0}}
CHAT = {"messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture
def server():
    with Scripted() as server:
        server.is_ready = False
        yield server


@pytest.fixture
def site(tmp_path, server, monkeypatch):
    """`a` is asleep on the workload `a-1`, and `b` is awake on `b-1`."""
    monkeypatch.setattr(addresses, "POLL_SECONDS", 0.02)
    site = Site(tmp_path)
    for id in "ab":
        site.promote(id, server.url, plan={"name": f"{id}-1"}, **SLEEPY)
    site.note("a-1", "asleep")
    return site


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


class Loop:
    """Reads the gateways as the loop does, with any `others`."""

    def __init__(self, site):
        self.site, self.others, self.changes = site, [], []
        self.observer = traffic.ThreadTraffic(lambda: self.changes.append(time.time()))

    def reading(self, steps=frozenset()):
        """One that begins after this call."""

        def look():
            found = self.observer.follow(steps, self._discover, {"a-1", "b-1", "unused"})
            return found if found and found.at > now else None

        now = time.time()
        return until(look)

    def sees(self, workload, *, open=0, waiting=0):
        until(lambda: ((usage := self.reading().usage[workload]).open, usage.waiting) == (open, waiting))

    def _discover(self):
        return [*on_this_machine(self.site.home.path), *self.others]


@pytest.fixture
def loop(site, monkeypatch):
    monkeypatch.setattr(traffic, "WAKE_POLL_SECONDS", 0.02)
    with closing((loop := Loop(site)).observer):
        yield loop


def ask(front, model="a", **fields):
    return front.http.post("/v1/chat/completions", json=CHAT | {"model": model} | fields)


def refusal(response):
    assert (response.status_code, int(response.headers["Retry-After"]) > 0) == (503, True)
    return f"{response.json()['error']['code']}: {response.json()['error']['message']}"


@contextmanager
def client_that_leaves(front, model="a"):
    body = json.dumps(CHAT | {"model": model, "stream": True})
    with socket.create_connection(("127.0.0.1", httpx.URL(front.url).port)) as client:
        client.sendall(f"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        yield


def test_requests_wait_at_two_gateways_until_the_note_is_gone(site, server, loop, pool):
    with site.gateway((lines := []).append) as one, site.gateway() as other:
        assert {card.id: card.asleep for card in one.openai.models.list()} == {"a": True, "b": False}
        asked = [pool.submit(ask, one), pool.submit(ask, other, stream=True)]
        loop.sees("a-1", waiting=2)
        assert (one.metric("waiting"), server.asked) == (1, [])
        until(lambda: len(loop.changes) == 1)
        site.note("a-1", None)
        assert ["reply 0" in each.result().text for each in asked] == [True, True]
        loop.sees("a-1")
        until(lambda: len(loop.changes) == 2)
        assert (one.metric("waiting"), one.metric("hold_seconds_count")) == (0, 1)
    assert 0 < json.loads(lines[-1])["held_seconds"] < json.loads(lines[-1])["seconds"]


@pytest.mark.parametrize("state", ["waking", "asleep"])
def test_a_server_that_answers_needs_no_loop_to_say_so(site, server, loop, pool, monkeypatch, state):
    monkeypatch.setattr(holding, "STOPPING_SECONDS", 0.1 if state == "asleep" else 600)
    site.note("a-1", state)
    with site.gateway() as front:
        asked = pool.submit(ask, front)
        loop.sees("a-1", waiting=1)
        server.is_ready = True
        assert asked.result().is_success
        assert ask(front).is_success
        assert front.metric("hold_seconds_count") == 1


def test_a_hold_takes_neither_time_nor_room_from_a_request_and_is_not_slow(site, loop, pool):
    site.split(Split("chat", {"a": 100}, canary := Canary("c", {"a": 100}, "", 50, 0, 1)))
    with site.gateway(timeout_seconds=1, max_requests=1) as front:
        asked = pool.submit(ask, front, "chat")
        loop.sees("a-1", waiting=1)
        began = time.monotonic()
        until(lambda: ask(front, "b").raise_for_status() and time.monotonic() > began + 1.1)
        site.note("a-1", None)
        assert asked.result().is_success
        until(lambda: front.metric("route_requests_total"))
        step = loop.reading({canary.step_id}).steps[canary.step_id]
    assert (step.canary.requests + step.stable.requests, step.canary.slow + step.stable.slow) == (1, 0)


def test_the_timeout_runs_again_after_a_hold(site, server, loop, pool):
    server.holds = True
    with site.gateway(timeout_seconds=1) as front:
        asked = pool.submit(ask, front)
        loop.sees("a-1", waiting=1)
        site.note("a-1", None)
        assert asked.result().status_code == 504


@pytest.mark.parametrize(
    ("state", "message", "words"),
    [
        ("asleep", "", 'model_waking: "a" did not wake within 0.1 s. No loop seems to be running'),
        ("waking", "No node has a GPU.", 'model_waking: "a" did not wake within 0.1 s. No node has a GPU.'),
    ],
)
def test_a_wait_that_is_too_long_is_refused_with_its_cause(site, state, message, words):
    site.note("a-1", state, message)
    with site.gateway(wake_seconds=0.1) as front:
        assert refusal(ask(front, stream=True)).startswith(words)


def test_no_room_refuses_those_that_wait_and_those_that_come(site, loop, pool):
    with site.gateway() as front:
        asked = pool.submit(ask, front)
        loop.sees("a-1", waiting=1)
        site.note("a-1", "no room", "All 8 GPUs are busy.")
        for response in (asked.result(), ask(front)):
            assert refusal(response) == 'no_room: "a" is asleep, and there is no room to wake it. All 8 GPUs are busy.'
        loop.sees("a-1")


@pytest.mark.parametrize("limit", ["max_waiting", "max_per_model"])
def test_one_too_many_is_refused_until_a_client_leaves(site, server, loop, pool, limit):
    with site.gateway(**{limit: 1}) as front:
        with client_that_leaves(front):
            loop.sees("a-1", waiting=1)
            assert refusal(ask(front)).startswith("too_many_waiting")
            assert ask(front, "b").is_success
        loop.sees("a-1")
        asked = pool.submit(ask, front)
        loop.sees("a-1", waiting=1)
        site.note("a-1", None)
        assert asked.result().is_success
    assert [body["model"] for body in server.asked] == ["b", "a"]


def test_a_gateway_that_stops_sends_those_that_wait_elsewhere(site, loop, pool):
    with site.gateway() as front:
        body = CHAT | {"model": "a"}
        asked = pool.submit(httpx.post, f"{front.url}/v1/chat/completions", json=body, trust_env=False, timeout=60)
        loop.sees("a-1", waiting=1)
    assert "this gateway is stopping" in refusal(asked.result())


def test_a_bad_request_wakes_nothing(site, server, loop, model_folders):
    tokenizer = next(model_folders.glob("acme/tiny/**/tokenizer.json"))
    strict = {"max_input_tokens": 32, "overflow": "refuse"}
    site.promote("a", server.url, tokenizer, plan={"name": "a-1"}, generation_params=strict, **SLEEPY)
    with site.gateway(keys=("key",), wake_seconds=0.1) as front:
        assert ask(front).status_code == 401
        front.http.headers["Authorization"] = "Bearer key"
        refused = [
            ask(front, temperature=-1),
            ask(front, temperature=0, n=2, stream=True),
            ask(front, tools=[{"type": "function", "function": {"name": "f"}}]),
            front.http.post("/v1/embeddings", json={"model": "a", "input": "Hi"}),
            front.http.post("/v1/completions", json={"model": "a", "prompt": [1] * 33}),
        ]
        assert [response.status_code for response in refused] == [400] * 5
        usage = loop.reading().usage
        assert usage["a-1"] == usage["unused"]
        until(lambda: ask(front, messages=[{"role": "user", "content": "word " * 99}]).status_code == 400)


@pytest.mark.parametrize("status", [503, 500])
def test_a_request_that_meets_a_server_going_to_sleep_is_held(site, server, loop, pool, monkeypatch, status):
    monkeypatch.setattr(addresses.LocalAddresses, "follow", lambda self: time.sleep(0.05))
    with site.gateway() as front:
        site.note("b-1", "asleep")
        server.status = status
        asked = pool.submit(ask, front, "b")
        loop.sees("b-1", waiting=1)
        server.status = 200
        site.note("b-1", None)
        front.table.refresh("b")
        assert asked.result().is_success


def test_a_waiting_request_follows_its_submission_to_another_workload(site, server, loop, pool):
    with site.gateway() as front:
        asked = pool.submit(ask, front)
        loop.sees("a-1", waiting=1)
        site.promote("a", server.url, plan={"name": "a-2"}, **SLEEPY)
        assert asked.result().is_success


def test_a_reward_model_is_woken_and_one_without_room_is_done_without(site, server, loop, pool):
    site.promote("a", server.url, plan={"name": "a-1"}, task="classify")
    site.promote("b", server.url, plan={"name": "b-1"}, reward_model="a", generation_params={"best_of": 3}, **SLEEPY)
    with site.gateway() as front:
        for state, best in (("no room", " reply 1"), (None, " reply 2")):
            site.note("a-1", "asleep")
            front.table.refresh("a")
            asked = pool.submit(front.chat, "b")
            loop.sees("a-1", waiting=1)
            site.note("a-1", state)
            assert asked.result().choices[0].message.content == best


def test_a_battle_wakes_only_what_it_needs_for_a_pair(site, server, loop, pool):
    site.promote("c", server.url, plan={"name": "c-1"}, **SLEEPY)
    with site.gateway() as front:
        for _ in range(8):
            front.http.post("/v1/battles", json=CHAT).raise_for_status()
        assert {body["model"] for body in server.asked} == {"b", "c"}
        site.note("c-1", "no room")
        front.table.refresh("c")
        for state in ("no room", None):
            site.note("a-1", "asleep")
            front.table.refresh("a")
            asked = pool.submit(front.http.post, "/v1/battles", json=CHAT)
            loop.sees("a-1", waiting=1)
            site.note("a-1", state)
            if state:
                assert refusal(asked.result()) == "no_room: No two models are awake. Try again."
        assert asked.result().is_success


def test_a_stream_is_open_until_it_ends_and_its_end_outlasts_its_gateway(site, server, loop):
    server.holds = True
    with site.gateway() as front:
        before = loop.reading()
        with client_that_leaves(front, "b"):
            loop.sees("b-1", open=1)
            during = loop.reading().usage["b-1"]
        loop.sees("b-1")
        after = loop.reading().usage["b-1"]
    assert before.usage["b-1"].last < during.last < after.last
    with site.gateway():
        later = loop.reading()
    assert (later.gap, later.usage["b-1"]) == (None, after)
    assert later.usage["unused"].last > after.last


class _OlderGateway(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"instance": "1", "steps": {}}')


def test_a_gateway_that_reports_no_usage_is_a_gap(site, loop):
    with site.gateway(), HTTPServer(("127.0.0.1", 0), _OlderGateway) as older:
        threading.Thread(target=older.serve_forever, args=[0.01], daemon=True).start()
        loop.others = [Gateway("pod old", "127.0.0.1", older.server_port)]
        assert "pod old does not count" in loop.reading().gap
        older.shutdown()


def test_a_gateway_that_hangs_does_not_hide_those_that_wait_at_another(site, loop, monkeypatch):
    monkeypatch.setattr(traffic, "TIMEOUT_SECONDS", 600)
    with site.gateway() as front, socket.create_server(("127.0.0.1", 0)) as silent:
        loop.others = [Gateway("pod hung", "127.0.0.1", silent.getsockname()[1], ready=False)]
        with client_that_leaves(front):
            loop.sees("a-1", waiting=1)
