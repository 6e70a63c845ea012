import json
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import openai
import pytest

from reconciler.gateway.routing import table
from reconciler.gateway.routing.upstream import MAX_EVENT_BYTES
from tests.cli.user import closed_port, until
from tests.gateway.scripted import Scripted
from tests.gateway.site import FORMATTED, Site
from tests.models import smol_file

# The client warns of every call to /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
HI = {"model": "a", "messages": [{"role": "user", "content": "Hi"}]}
BEST = FORMATTED | {"generation_params": {"best_of": 4}}


@pytest.fixture
def server():
    with Scripted() as server:
        yield server


@pytest.fixture
def fleet(tmp_path, server):
    site = Site(tmp_path)
    site.promote("a", server.url, **FORMATTED, generation_params={"temperature": 0.7, "max_input_tokens": 200})
    return site


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("shared"))
    site.commit({"submissions/old.yaml": "model_repo: acme/tiny\nstate: inactive\n"})
    with Scripted() as server:
        site.promote("a", server.url, **FORMATTED, generation_params={"temperature": 0.7, "max_input_tokens": 200})
        site.promote("likely", server.url, **BEST)
        site.promote(
            "judged", server.url, **BEST, reward_model="judge", reward_formatter={"bot_template": "={message}"}
        )
        site.promote("judge", server.url, task="classify")
        with site.gateway(max_body_bytes=10_000) as front:
            yield front, server


def said(reply):
    return reply.choices[0].message.content


@contextmanager
def pending(front, body):
    data = json.dumps(body)
    with socket.create_connection(("127.0.0.1", urlsplit(front.url).port)) as client:
        client.sendall(
            f"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: {len(data)}\r\n\r\n{data}".encode()
        )
        yield


def test_the_submission_gives_the_prompt_and_the_sampling(shared):
    front, server = shared
    text = "{bot_name} {{ 7*7 }} %s \u6f22"
    messages = [{"role": "system", "content": "Brief."}, {"role": "user", "content": [{"type": "text", "text": text}]}]
    persona = {"bot_name": "Mara", "user_name": "Tom", "memory": "Kind.", "prompt": "A storm."}
    assert said(front.openai.chat.completions.create(model="a", messages=messages, extra_body=persona)) == " reply 0"
    sent = server.asked[-1]
    assert sent["prompt"] == f"Mara's Persona: Kind.\nBrief.\n####\nA storm.\n<START>\nTom: {text}\nMara:"
    assert (sent["temperature"], sent["top_k"], sent["max_tokens"], sent["stop"]) == (0.7, 40, 64, ["\n"])
    assert [model.id for model in front.openai.models.list()] == ["a", "judge", "judged", "likely"]


def test_a_client_may_change_the_sampling_but_not_raise_a_limit(shared):
    front, server = shared
    reply = front.chat(temperature=1.5, max_tokens=999, stop="END", n=2, extra_body={"best_of": 4})
    sent = server.asked[-1]
    assert (sent["temperature"], sent["max_tokens"], sent["stop"], sent["n"]) == (1.5, 64, ["\n", "END"], 2)
    assert len(reply.choices) == 2


def test_a_raw_prompt_is_cut_by_the_servers_count_where_the_artifact_has_no_tokenizer(shared):
    front, server = shared
    assert front.openai.completions.create(model="a", prompt="w " * 999 + "end").choices[0].text == " reply 0"
    assert 198 <= len(words := server.asked[-1]["prompt"].split()) <= 200
    assert words[-1] == "end"


def test_the_artifacts_tokenizer_counts_once_it_is_loaded(fleet, server):
    fleet.promote("b", server.url, smol_file("tokenizer.json"), generation_params={"max_input_tokens": 50})
    with fleet.gateway() as front:
        until(
            lambda: (
                front.openai.completions.create(model="b", prompt="7" * 200) and server.asked[-1]["prompt"] == "7" * 50
            )
        )


def test_without_a_reward_model_the_best_mean_log_probability_wins(shared):
    front, server = shared
    assert [choice.message.content for choice in front.chat("likely", n=2).choices] == [" reply 1", " reply 2"]
    assert [chunk.choices[0].delta.content for chunk in front.chat("likely", stream=True)] == [" reply 1"]
    front.chat("likely", temperature=0)
    assert server.asked[-1]["n"] == 1


def test_the_reward_model_reads_each_candidate_under_the_reward_formatter(shared):
    front, server = shared
    assert said(front.chat("judged")) == " reply 3"
    assert server.asked[-1]["input"][2].endswith("User: Hi\n=reply 2")
    assert server.asked[-1]["use_activation"] is False


def test_a_reward_model_that_fails_costs_no_reply_and_is_counted(fleet, server):
    with closed_port() as url:
        fleet.promote("judge", url, task="classify")
        fleet.promote("a", server.url, **BEST, reward_model="judge")
        with fleet.gateway() as front:
            assert said(front.chat()) == " reply 1"
            assert front.metric('reward_failures_total{submission="a"}') == 1
            assert front.metric('requests_total{status="200",submission="a"}') == 1


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (HI | {"model": "nope"}, 404, "does not exist"),
        (HI | {"model": "old", "stream": True}, 404, "is inactive"),
        (HI | {"model": "new"}, 503, "reconciler status new"),
        (HI | {"model": "judge", "stream": True}, 400, "is a classifier"),
        ({"model": "a"}, 400, "messages"),
        (HI | {"messages": []}, 400, "messages is empty"),
        (HI | {"messages": [{"role": "robot", "content": ""}]}, 400, "messages[0].role"),
        (HI | {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "image_url"),
        (HI | {"temperature": 3}, 400, "temperature"),
        (HI | {"temperature": 0, "n": 2}, 400, "n must be 1"),
        (HI | {"tools": [{}]}, 400, "no place for tools"),
        (HI | {"bot_name": "x " * 300}, 400, "max_input_tokens"),
        (HI | {"memory": "x" * 10_000}, 413, "10,000 bytes"),
        (HI | {"memory": "\ud800"}, 400, "JSON"),
        (b"{", 400, "JSON"),
        (b"[]", 400, "JSON object"),
        (b'{"model": "\xff"}', 400, "JSON"),
    ],
)
def test_bad_input_gets_its_status_and_a_clear_message(shared, body, status, words):
    response = shared[0].http.post(
        "/v1/chat/completions", content=body if isinstance(body, bytes) else json.dumps(body)
    )
    assert response.status_code == status
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}
    assert words in response.json()["error"]["message"]


def test_a_wrong_path_is_an_error_of_the_same_shape(shared):
    assert "/v1" in shared[0].http.post("/chat/completions").json()["error"]["message"]


def test_keys_guard_all_but_the_probes(fleet):
    with fleet.gateway(keys=("other", "key")) as front:
        assert said(front.chat())
        for path in ("/v1/models", "/metrics", "/classify"):
            for headers in ({}, {"Authorization": "Bearer ke"}, {"Authorization": "Basic key"}):
                assert front.http.get(path, headers=headers).status_code == 401
        assert front.http.get("/readyz").is_success


@pytest.mark.parametrize(("stream", "limit"), [(False, "max_requests"), (True, "max_per_model")])
def test_a_client_holds_a_place_until_it_leaves_which_cancels_its_request(fleet, server, stream, limit):
    server.holds = True
    with fleet.gateway(**{limit: 1}) as front:
        with pending(front, HI | {"stream": stream}):
            assert server.holding.wait(30)
            with pytest.raises(openai.RateLimitError):
                front.chat()
        assert server.abandoned.wait(30)
        until(lambda: front.metric('requests_total{status="499",submission="a"}') == 1)
        server.holds = False
        assert said(front.chat())


def test_an_endless_event_is_an_error_and_is_not_buffered(fleet, server):
    server.word = "x" * 4 * MAX_EVENT_BYTES
    with fleet.gateway() as front, pytest.raises(openai.APIError, match="an event of more than"):
        list(front.chat(stream=True))


def test_a_reply_that_fails_or_never_ends_is_an_error_even_within_a_stream(fleet, server):
    with fleet.gateway(timeout_seconds=0.5) as front:
        server.breaks = True
        with pytest.raises(openai.APIError, match="broke off"):
            list(front.chat(stream=True))
        server.holds = True
        with pytest.raises(openai.APIError, match="did not end"):
            list(front.chat(stream=True))
        assert front.http.post("/v1/chat/completions", json=HI).status_code == 504
        server.status = 500
        with pytest.raises(openai.InternalServerError, match="out of memory"):
            front.chat()


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_that_finds_its_service_gone_is_made_anew_for_the_next_promotion(fleet, server, monkeypatch, stream):
    monkeypatch.setattr("reconciler.backends.local.addresses.POLL_SECONDS", 3600)
    with closed_port() as url:
        fleet.promote("a", url, **FORMATTED)
        with fleet.gateway() as front:
            fleet.promote("a", server.url, formatter={"response_template": "New:"})
            assert list(front.chat(stream=stream))
    assert server.asked[-1]["prompt"].endswith("New:")


def test_promotions_are_followed_through_a_damaged_address_and_without_git(fleet, server, monkeypatch):
    monkeypatch.setattr(table, "GIT_SECONDS", 0.05)
    address = fleet.home.live / "addresses/a.json"
    with fleet.gateway() as front, Scripted("new") as new:
        fleet.fleet.rename(fleet.fleet.with_name("gone"))
        until(lambda: front.metric('stale{source="git"}'))
        address.write_text("{")
        front.table.refresh("a")
        assert said(front.chat()) == " reply 0"
        fleet.promote("a", new.url, **FORMATTED)
        until(lambda: said(front.chat()) == " new 0")
        with fleet.gateway() as restarted:
            assert said(restarted.chat()) == " new 0"
        address.unlink()
        until(lambda: not front.openai.models.list().data)
