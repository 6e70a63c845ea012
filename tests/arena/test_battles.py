"""Battles through the gateway."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest

from reconciler.arena.access import DATABASE_URL
from reconciler.core.arena.tracking import revision_of
from reconciler.spec.defaults import build_settings
from tests.cli.user import COMMAND, closed_port
from tests.cluster.processes import Processes, free_ports, until
from tests.gateway.scripted import Scripted
from tests.gateway.site import FORMATTED, Site

CHAT = {"messages": [{"role": "user", "content": "A secret"}]}
WORDS = {"x": "red", "y": "blue", "z": "green"}


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    with ExitStack() as stack:
        site.servers = {id: stack.enter_context(Scripted(word)) for id, word in WORDS.items()}
        for id in "xy":
            site.promote(id, site.servers[id].url, **FORMATTED)
        yield site


def stored(arena):
    with arena.database(build_settings({})) as database:
        return list(database.votes())


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def test_two_blind_replies_get_one_vote_which_names_them(either_database, site, arena):
    with site.gateway() as front:
        battle = front.http.post("/v1/battles", json=CHAT | {"temperature": 0}).json()
        assert (battle.keys(), set(battle["replies"].values())) == ({"id", "object", "replies"}, {"red 0", "blue 0"})
        assert site.servers["x"].asked[0]["temperature"] == 1
        path = f"/v1/battles/{battle['id']}/vote"
        vote = front.http.post(path, json={"winner": "b"}).json()
        assert {side: f"{WORDS[id]} 0" for side, id in vote["models"].items()} == battle["replies"]
        assert front.http.post(path, json={"winner": "b"}).json() == vote
        assert refusal(front.http.post(path, json={"winner": "a"})) == (409, "already_voted")
        assert refusal(front.http.post(path, json={"winner": "x"})) == (400, "invalid_request")
        for id in ("0" * 32, "%00"):
            assert refusal(front.http.post(f"/v1/battles/{id}/vote", json={"winner": "a"})) == (404, "battle_not_found")
        promotion = front.table.targets[vote["models"]["b"]].promotion
    [counted] = stored(arena)
    assert (counted.winner, counted.conversation) == ((vote["models"]["b"], revision_of(promotion, None)), None)


@pytest.mark.parametrize("kept", [False, True])
def test_a_conversation_is_stored_only_if_the_settings_say_so(site, arena, kept):
    site.commit({"reconciler.yaml": f"name: test\narena: {{store_conversations: {kept}}}\n"})
    with site.gateway() as front:
        id = front.http.post("/v1/battles", json=CHAT).json()["id"]
        front.http.post(f"/v1/battles/{id}/vote", json={"winner": "a"}).raise_for_status()
    assert any(b"A secret" in path.read_bytes() for path in site.home.path.glob("arena.db*")) == kept
    if kept:
        assert json.loads(stored(arena)[0].conversation)["replies"] == {"x": "red 0", "y": "blue 0"}


def test_a_vote_is_for_the_revision_that_fought_though_another_serves_by_then(site, arena):
    with site.gateway() as front:
        ids, before = [front.http.post("/v1/battles", json=CHAT).json()["id"]], front.table.targets["x"]
        site.promote("x", site.servers["x"].url, **FORMATTED, generation_params={"top_k": 5})
        until(lambda: front.table.targets["x"] != before)
        ids.append(front.http.post("/v1/battles", json=CHAT).json()["id"])
        for id in ids:
            front.http.post(f"/v1/battles/{id}/vote", json={"winner": "a"}).raise_for_status()
    old, new = (dict(vote[1:3]) for vote in stored(arena))
    assert old["x"] == revision_of(before.promotion, None) != new["x"]
    assert old["y"] == new["y"]


def test_sides_are_shuffled_and_another_takes_the_place_of_a_model_that_fails(site):
    site.promote("z", site.servers["z"].url, **FORMATTED)
    site.promote("judge", site.servers["z"].url, task="classify")
    site.servers["z"].status = 500
    with site.gateway() as front:
        firsts = {front.http.post("/v1/battles", json=CHAT).json()["replies"]["a"] for _ in range(30)}
        assert firsts == {"red 0", "blue 0"}
        site.servers["y"].status = 500
        failed = front.http.post("/v1/battles", json=CHAT)
    assert refusal(failed) == (502, "battle_failed")
    assert '"y' not in failed.json()["error"]["message"]


def test_another_takes_the_place_of_a_model_that_hangs_and_the_log_names_it(site, caplog):
    site.promote("z", site.servers["z"].url, **FORMATTED)
    site.servers["z"].holds = True
    with site.gateway(timeout_seconds=6) as front:
        while not site.servers["z"].holding.is_set():
            assert set(front.http.post("/v1/battles", json=CHAT).json()["replies"].values()) == {"red 0", "blue 0"}
        assert site.servers["z"].abandoned.wait(30)
    assert "z gave no reply in a battle" in caplog.text


def test_a_conversation_that_the_models_cannot_take_is_the_clients_error_and_names_no_model(site):
    with site.gateway() as front:
        too_long = front.http.post("/v1/battles", json=CHAT | {"bot_name": "Mara " * 5000})
        site.servers["x"].status = site.servers["y"].status = 400
        refused = front.http.post("/v1/battles", json=CHAT)
    assert [refusal(too_long), refusal(refused)] == [(400, "context_length_exceeded"), (400, "invalid_request")]
    assert "names" in too_long.json()["error"]["message"]
    assert not any(f'"{id}"' in each.json()["error"]["message"] for each in (too_long, refused) for id in "xy")


def test_a_battle_needs_a_key_a_conversation_two_models_and_the_database(site, monkeypatch):
    with site.gateway(keys=("key",)) as front, closed_port() as nowhere:
        assert refusal(front.http.post("/v1/battles", json=CHAT)) == (401, "invalid_api_key")
        front.http.headers["Authorization"] = "Bearer key"
        assert refusal(front.http.post("/v1/battles", json={"messages": []})) == (400, "invalid_request")
        monkeypatch.setenv(DATABASE_URL, nowhere.replace("http", "postgresql"))
        assert refusal(front.http.post("/v1/battles", json=CHAT)) == (503, "database_unavailable")
        assert site.servers["x"].asked == []
        assert front.chat("x").choices[0].message.content == " red 0"
        (site.home.live / "addresses/y.json").unlink()
        until(lambda: "y" not in front.table.targets)
        assert refusal(front.http.post("/v1/battles", json=CHAT)) == (503, "not_enough_models")


def test_voters_lose_and_double_no_vote_when_a_gateway_is_killed(either_database, site, arena, tmp_path):
    """Two replicas. Each vote goes to the other one than its battle, and again until it is acknowledged."""
    processes, ports, done = Processes(), free_ports(2), threading.Event()
    acknowledged, unanswered = {}, Counter()

    def start(port):
        fleet = ["-C", site.fleet, "--state-dir", site.home.path]
        return processes.start([*COMMAND, *fleet, "gateway", f"--listen=127.0.0.1:{port}"], tmp_path / "log")

    def post(client, port, path, body):
        with suppress(httpx.TransportError):
            return client.post(f"http://127.0.0.1:{port}/v1/battles{path}", json=body).raise_for_status().json()
        unanswered[path] += 1
        return None

    def voter(number):
        one, other = ports if number % 2 else reversed(ports)
        with httpx.Client(trust_env=False, verify=False, timeout=60) as client:
            while not done.is_set():
                id = until(lambda: post(client, one, "", CHAT))["id"]
                vote = until(lambda id=id: post(client, other, f"/{id}/vote", {"winner": "ab"[number % 2]}))
                acknowledged[id] = vote["models"][vote["winner"]]

    with ThreadPoolExecutor(8) as pool:
        try:
            gateways, voters = list(map(start, ports)), [pool.submit(voter, number) for number in range(8)]
            for victim in (0, 1, None):
                goal = len(acknowledged) + 40
                until(lambda goal=goal: len(acknowledged) >= goal or any(each.done() for each in voters))
                if victim is not None:
                    processes.end(gateways[victim])
                    assert set(acknowledged) <= {vote.key for vote in stored(arena)}
                    start(ports[victim])
            done.set()
            assert [each.result() for each in voters] == [None] * 8
        finally:
            done.set()
            processes.close()
    assert any(path.endswith("/vote") for path in unanswered)
    assert sorted((vote.key, vote.winner[0]) for vote in stored(arena)) == sorted(acknowledged.items())
