import asyncio
import math
import threading

import pytest

from reconciler.checks.gates.stress.any_server import check_server
from reconciler.checks.gates.stress.rounds import run_stress
from reconciler.checks.probe import probe
from reconciler.spec.defaults import build_submission
from tests.checks.server import CLASSIFY, HANG, Raw, Server, error


def classifier(**stress):
    values = {"model_repo": "a/b", "task": "classify", "generation_params": {"max_input_tokens": 128}}
    return build_submission("smol_v1", values | {"gates": {"stress": {"requests": 6, "concurrency": 2} | stress}})


def gate(url, **stress):
    return run_stress(url, classifier(**stress), progress=lambda line: None, cancel=threading.Event())


def test_a_classifier_passes_on_different_inputs_at_its_limit():
    with Server(context=128) as server:
        verdict = gate(server.url)
    assert (verdict.failure, verdict.stress.requests, verdict.stress.burst_requests) == (None, 6, 2)
    assert {call.tokens for call in server.calls} == {128}
    assert len({call.body["input"][0] for call in server.counted}) == 8


@pytest.mark.parametrize(
    ("behaviour", "stress", "reason"),
    [
        ({"scores": lambda text: [0.3, 0.7]}, {}, "ConstantScores"),
        ({"scores": lambda text: [math.nan, 0.7]}, {}, "MalformedReplies"),
        ({"script": lambda call: Raw(200, b'{"data": [{"probs": [1e999]}]}')}, {}, "MalformedReplies"),
        ({"script": lambda call: Raw(200, {"data": [{"probs": [None]}]})}, {}, "MalformedReplies"),
        ({"script": lambda call: Raw(200, {"data": [{"probs": []}]})}, {}, "MalformedReplies"),
        ({"script": lambda call: Raw(200, {"data": []})}, {}, "MalformedReplies"),
        ({"script": lambda call: error(500, "no") if call.number == 7 else None}, {}, "RequestsFailed"),
        ({"script": lambda call: HANG}, {"timeout_seconds": 0.2}, "RequestsTimedOut"),
        ({"context": 64}, {}, "PromptTooLong"),
        ({}, {"max_p50_seconds": 1e-9}, "TooSlow"),
    ],
)
def test_a_bad_classifier_fails(behaviour, stress, reason):
    with Server(**behaviour) as server:
        assert gate(server.url, **stress).failure.reason == reason


def test_check_finds_out_that_a_server_classifies():
    with Server(context=64, routes=(CLASSIFY, "/v1/models")) as server:
        verdict = check_server(server.url, {}, model=None, api_key=None, progress=lambda line: None)
    assert (verdict.failure, server.calls[-1].tokens) == (None, 64)


def test_the_monitor_asks_a_classifier_for_scores():
    with Server(routes=[CLASSIFY]) as good, Server(scores=lambda text: [math.nan]) as bad:
        assert asyncio.run(probe(good.url, classifier().id, "classify", 30)) is None
        assert asyncio.run(probe(bad.url, classifier().id, "classify", 30)).kind == "malformed"
