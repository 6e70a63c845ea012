"""Who called, what answered, and what that leaves in headers, metrics and the log."""

import json
import os
import re
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import pytest

from reconciler.faults import CannotRun
from reconciler.gateway import connections, key_file
from reconciler.gateway.errors import Refusal
from reconciler.gateway.key_file import Key, KeyFile
from reconciler.gateway.keys import Keys
from tests.cli.user import until
from tests.gateway.scripted import Scripted
from tests.gateway.site import FORMATTED, Site

HI = {"model": "a", "messages": [{"role": "user", "content": "A secret."}]}
KEYS = """\
keys:
  - {name: support, key: 0123, models: [a*], requests_per_minute: 2}
  - {name: staff, key: staff-key, vote: true, dashboard: true}
"""


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    with Scripted() as server:
        for id in ("a", "b"):
            site.promote(id, server.url, **FORMATTED)
        yield site


@pytest.fixture
def keys(tmp_path, monkeypatch):
    monkeypatch.setattr(key_file, "CHECK_SECONDS", 0)
    (tmp_path / "keys.yaml").write_text(KEYS)
    return tmp_path / "keys.yaml"


def call(front, key, path="/v1/chat/completions", body=HI):
    return front.http.request("POST" if body else "GET", path, json=body, headers={"Authorization": f"Bearer {key}"})


def test_a_reply_says_what_answered_and_the_log_has_no_text(site, keys):
    lines = []
    with site.gateway(lines.append, keys_file=keys) as front:
        response = call(front, "0123", body=HI | {"stream": True})
        revision = front.table.targets["a"].promotion.gate_revision
        call(front, "wrong", "/v1/A secret.")
        assert (
            front.http.get("/v1/models", headers={"X-Request-Id": "from-a-proxy"}).headers["X-Request-Id"]
            == "from-a-proxy"
        )
    assert (response.headers["X-Submission"], response.headers["X-Revision"]) == ("a", revision)
    good, refused, _ = map(json.loads, lines)
    wanted = {"key": "support", "submission": "a", "revision": revision, "status": 200, "route": "/v1/chat/completions"}
    assert (
        good | wanted | {"prompt_tokens": 5, "completion_tokens": 2, "request_id": response.headers["X-Request-Id"]}
        == good
    )
    assert 0 < good["first_token_seconds"] <= good["seconds"]
    assert (refused["status"], refused["error"], refused["key"]) == (401, "invalid_api_key", None)
    assert not re.search(
        b"secret|reply|0123", re.sub(rb'"(time|request_id|revision|\w*seconds)":[^,]*', b"", b"".join(lines))
    )


def test_a_key_has_its_models_its_rate_and_its_rights(site, keys):
    with site.gateway(keys=("plain",), keys_file=keys) as front:
        assert [card["id"] for card in call(front, "0123", "/v1/models", None).json()["data"]] == ["a"]
        asked = [
            ("/v1/chat/completions", HI | {"model": "b"}),
            ("/v1/battles", HI),
            ("/dashboard", None),
            ("/metrics", None),
        ]
        assert [call(front, "0123", *each).status_code for each in asked] == [403] * 4
        for key in ("staff-key", "plain"):
            assert [call(front, key, *each).status_code for each in asked] == [200] * 4
        assert "X-Submission" not in call(front, "staff-key", "/v1/battles").headers

        *_, limited = responses = [call(front, "0123") for _ in range(3)]
        assert ([each.status_code for each in responses], int(limited.headers["Retry-After"]) > 1) == (
            [200, 200, 429],
            True,
        )
        front.http.headers["Authorization"] = "Bearer plain"
        assert front.metric('key_tokens_total{key="support",kind="prompt",submission="a"}') == 10
        assert front.metric('requests_total{status="429",submission="a"}') == 1


def test_a_rate_fills_again_with_time():
    now, key = [0.0], Key("a", "a", requests_per_minute=60)
    keys = Keys((), lambda: now[0])
    for _ in range(60):
        keys.spend(key)
    now[0] = 1.5
    keys.spend(key)
    with pytest.raises(Refusal, match="60 requests a minute"):
        keys.spend(key)


def test_the_file_is_read_again_and_a_broken_one_changes_nothing(site, keys):
    with site.gateway(keys_file=keys) as front:
        front.http.headers["Authorization"] = "Bearer staff-key"
        keys.write_text(KEYS.replace("0123", "new"))
        assert [call(front, key).status_code for key in ("0123", "new")] == [401, 200]
        keys.write_text("keys: [")
        assert (call(front, "new").status_code, front.metric('stale{source="keys"}')) == (200, 1)
        keys.write_text("keys:\n  # - {name: app, key: new}\n")
        assert [call(front, key).status_code for key in ("new", "none")] == [401, 401]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_of_keys_from_windows_holds_the_same_keys(keys, encoding):
    expected = KeyFile(keys).keys
    keys.write_bytes(KEYS.replace("\n", "\r\n").encode(encoding))
    assert KeyFile(keys).keys == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("keys: [{name: a, key: hush, model: [a]}]", r"a field other than name, key, models.*keys\[0\]"),
        ("keys: [{name: a, key:hush}]", "no space after a colon"),
        ("keys: hush", "a line of its own"),
        ("keys: [{name: a, key: null}]", "a has no key"),
        ("keys:\n- {name: a, key: *hush}", "not YAML at line 2"),
        ("keys: [{name: a, key: hush}, {name: b, key: hush}]", "a and b have the same key"),
        ("keys: [{name: a, key: hush hush}]", r"keys\[0\].key"),
        ("", "no list of keys"),
    ],
)
def test_a_faulty_file_of_keys_is_explained_without_its_secrets(keys, text, words):
    keys.write_text(text)
    with pytest.raises(CannotRun, match=words) as caught:
        KeyFile(keys)
    assert "hush" not in str(caught.value)


def test_a_refusal_counts_under_its_submission_if_the_fleet_has_it(site):
    with site.gateway() as front:
        for body in (HI | {"temperature": 9}, {"model": "a"}, HI | {"model": "new"}, HI | {"model": "nope"}):
            call(front, "none", body=body)
        counted = {("400", "a"): 2, ("503", "new"): 1, ("404", ""): 1}
        assert {
            each: front.metric('requests_total{{status="{}",submission="{}"}}'.format(*each)) for each in counted
        } == counted


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/v1/responses", "has /v1/chat/completions"),
        ("/chat/completions", "base URL"),
        ("/v1/v1/models", "base URL"),
        ("/v1/models", "takes GET"),
    ],
)
def test_an_unknown_route_blames_the_base_url_only_where_that_is_wrong(site, path, words):
    with site.gateway() as front:
        assert words in call(front, "none", path).json()["error"]["message"]


def test_a_submission_that_was_just_made_inactive_gets_404(site):
    site.commit({"submissions/a.yaml": "model_repo: acme/tiny\n"})
    with site.gateway() as front:
        site.commit({"submissions/a.yaml": "model_repo: acme/tiny\nstate: inactive\n"})
        (site.home.live / "addresses/a.json").unlink()
        response = until(lambda: not (response := call(front, "none")).is_success and response)
        assert (response.status_code, response.json()["error"]["code"]) == (404, "model_inactive")


@pytest.mark.parametrize("sent", [b"", b"GET /healthz HTTP/1.1\r\nHo", b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"])
def test_a_connection_that_finishes_no_header_is_closed(site, monkeypatch, sent):
    monkeypatch.setattr(connections, "HEADER_SECONDS", 0.1)
    with (
        site.gateway() as front,
        socket.create_connection(("127.0.0.1", urlsplit(front.url).port), timeout=30) as client,
    ):
        client.sendall(sent)
        if sent.endswith(b"\r\n\r\n"):
            until(lambda: client.recv(4096).endswith(b"ok\n"))
            client.sendall(b"\r\n")
        assert client.recv(4096) == b""


@pytest.mark.parametrize("sent", [b"", b"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{"])
def test_silent_connections_cannot_use_up_the_descriptors(site, sent):
    command = [
        sys.executable,
        "-m",
        "reconciler",
        "-C",
        site.fleet,
        "--state-dir",
        site.home.path,
        "gateway",
        "--listen=127.0.0.1:0",
    ]
    with ExitStack() as stack:
        gateway = stack.enter_context(
            subprocess.Popen(
                command,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=os.environ,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)),
            )
        )
        stack.callback(gateway.kill)
        port = int(re.search(rb":(\d+)/v1", gateway.stderr.readline())[1])
        client = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=8))
        for number in range(300):
            stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(sent)
            if number % 50 == 0:
                assert client.get("/healthz", headers={"Connection": "close"}).is_success
        assert client.get("/healthz").is_success
        assert client.post("/v1/chat/completions", json=HI).is_success
