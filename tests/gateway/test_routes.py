"""How the gateway splits a route's traffic, and what it counts for a canary."""

import json
from collections import Counter
from contextlib import closing
from dataclasses import replace

import httpx
import openai
import pytest

from reconciler.backends.gateways import Gateway
from reconciler.backends.local.gateways import on_this_machine
from reconciler.controller.observers import traffic
from reconciler.core.types.routes import Canary, Counts, Split
from reconciler.gateway.routing.splitting import choose, session_of
from tests.cli.user import closed_port, until
from tests.gateway.scripted import Scripted
from tests.gateway.site import FORMATTED, Site

CANARY = Canary("c1", {"b": 100}, "", 50, 0, None)
SESSIONS = [session_of(f"user-{number}") for number in range(4000)]


def targets(split):
    return [choose(split, session, "abc")[0] for session in SESSIONS]


def test_a_blend_gives_each_its_share_and_a_change_moves_users_one_way():
    before, after = (targets(Split("r", blend)) for blend in ({"a": 70, "b": 20, "c": 10}, {"a": 40, "b": 50, "c": 10}))
    assert Counter(before) == pytest.approx({"a": 2800, "b": 800, "c": 400}, abs=90)
    assert not [old for old, new in zip(before, after, strict=True) if old == "b" != new]


def test_a_user_on_the_canary_stays_there_as_it_grows():
    small, large = (targets(Split("r", {"a": 100}, replace(CANARY, percent=percent))) for percent in (5, 25))
    assert (small.count("b"), large.count("b")) == pytest.approx((200, 1000), abs=70)
    assert ("b", "a") not in zip(small, large, strict=True)


@pytest.fixture
def servers():
    with Scripted("a") as a, Scripted("b") as b:
        yield {"a": a, "b": b}


@pytest.fixture
def site(tmp_path, servers):
    site = Site(tmp_path)
    for id, server in servers.items():
        site.promote(id, server.url, **FORMATTED)
    site.split(Split("chat", {"a": 100}, CANARY))
    return site


def ask(front, headers=None, **fields):
    body = {"model": "chat", "messages": [{"role": "user", "content": "Hi"}]} | fields
    return front.http.post("/v1/chat/completions", json=body, headers=headers)


def test_replicas_agree_on_a_user_and_the_reply_names_route_and_submission(site):
    with site.gateway((lines := []).append) as one, site.gateway() as other:
        by_field = [ask(one, user=f"u{n}") for n in range(20)]
        by_header = [ask(other, {"X-Session-Id": f"u{n}"}, stream=True) for n in range(20)]
        card = one.openai.models.retrieve("chat")
        assert [model.id for model in one.openai.models.list()] == ["a", "b", "chat"]
    answered = [reply.headers["X-Submission"] for reply in by_field]
    assert (answered, set(answered)) == ([reply.headers["X-Submission"] for reply in by_header], {"a", "b"})
    assert {reply.json()["model"] for reply in by_field} == {"chat"}
    assert card.targets == {"a": 50, "b": 50}
    assert [json.loads(lines[0])[key] for key in ("model", "submission")] == ["chat", answered[0]]


def test_a_key_for_a_route_needs_no_right_to_its_targets(site, tmp_path):
    (tmp_path / "keys.yaml").write_text("keys: [{name: app, key: a-long-enough-secret, models: [chat]}]")
    with site.gateway(keys_file=tmp_path / "keys.yaml") as front:
        front.openai.api_key = "a-long-enough-secret"
        assert front.chat("chat").choices
        with pytest.raises(openai.PermissionDeniedError):
            front.chat("a")


@pytest.fixture
def observer(monkeypatch):
    monkeypatch.setattr(traffic, "POLL_SECONDS", 0.02)
    with closing(traffic.ThreadTraffic()) as observer:
        yield observer


def test_counts_are_summed_over_replicas_and_outlast_one_and_a_session_counts_once(site, servers, observer):
    def reading(requests):
        def look():
            found = observer.follow({CANARY.step_id}, lambda: on_this_machine(site.home.path))
            step = found and found.steps.get(CANARY.step_id)
            return step if step and step.canary.requests + step.stable.requests == requests else None

        return until(look)

    servers["b"].status = 500
    with site.gateway() as one:
        with site.gateway() as other:
            failed = sum(ask(front, user=f"u{n}").status_code >= 500 for n in range(20) for front in (one, other))
            assert reading(40).canary == Counts(failed, failed, 0, failed // 2, 0)
        assert ask(one, temperature=-1).status_code == 400
        servers["b"].status = 200
        assert ask(one).is_success
        step = reading(41)
    assert (step.canary.errors, step.stable.errors) == (failed, 0)


def test_a_replica_that_cannot_be_read_is_a_gap_unless_it_takes_no_traffic(site, observer):
    def gap(*others):
        return until(
            lambda: observer.follow({f"step-{len(others)}"}, lambda: [*on_this_machine(site.home.path), *others])
        ).gap

    assert gap() == "No gateway is running."
    with site.gateway(), closed_port() as url:
        dead = Gateway("pod x", "127.0.0.1", httpx.URL(url).port)
        assert "pod x cannot be read" in gap(dead)
        assert gap(*[replace(dead, ready=False)] * 2) is None
