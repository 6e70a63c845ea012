import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import Tokenizer

from reconciler.checks.gates.stress.rounds import run_stress
from reconciler.faults import Retry
from reconciler.spec.defaults import build_submission
from tests.checks.server import CHAT, DROP, FLOOD, HANG, TEXT, TRICKLE, Raw, Server, closed_port, error
from tests.models import smol_file

PLAIN = {"truncate_by_message": False}
CHATML = {
    "memory_template": "<|im_start|>system\n{bot_name}'s persona: {memory}<|im_end|>\n",
    "prompt_template": "",
    "bot_template": "<|im_start|>assistant\n{bot_name}: {message}<|im_end|>\n",
    "user_template": "<|im_start|>user\n{message}<|im_end|>\n",
    "response_template": "<|im_start|>assistant\n{bot_name}:",
}


def gate(url, *, formatter=None, params=None, cancel=None, **stress):
    values = {
        "model_repo": "a/b",
        "generation_params": params or {},
        "gates": {"stress": {"requests": 6, "concurrency": 2} | stress},
    }
    submission = build_submission("smol_v1", values | ({"formatter": formatter} if formatter else {}))
    return run_stress(url, submission, progress=lambda line: None, cancel=cancel or threading.Event())


def after_warm_up(answer):
    return lambda call: answer if call.number else None


@pytest.fixture(scope="module")
def count_tokens():
    tokenizer = Tokenizer.from_file(str(smol_file("tokenizer.json")))
    return lambda text: len(tokenizer.encode(text).ids)


def test_a_healthy_server_passes_one_round_of_varied_conversations():
    with Server() as server:
        verdict = gate(server.url, requests=30, concurrency=4)
    stress = verdict.stress
    assert verdict.failure is None
    assert (stress.requests, stress.failed, stress.rounds, stress.burst_requests) == (30, 0, 1, 4)
    assert {call.path for call in server.calls} == {CHAT}
    assert len({json.dumps(call.body["messages"]) for call in server.counted}) == 34
    assert len({call.body["cache_salt"] for call in server.calls}) == len(server.calls) <= 34 + 8


def test_requests_carry_the_formatter_and_the_sampling():
    sampling = {
        "temperature": 0.7,
        "top_p": 0.9,
        "min_p": 0.1,
        "top_k": 7,
        "presence_penalty": 1,
        "frequency_penalty": -1,
    }
    stops = ["a", "b", "c", "d", "\n"]
    with Server() as server:
        params = sampling | {"stopping_words": stops, "best_of": 3, "max_output_tokens": 9}
        assert gate(server.url, formatter=CHATML, params=params).failure is None
    for call in server.counted:
        assert call.path == TEXT
        assert call.body["prompt"].startswith("<|im_start|>system\n")
        rest = {name: value for name, value in call.body.items() if name not in ("prompt", "cache_salt")}
        assert rest == sampling | {"model": "smol_v1", "stop": stops, "n": 3, "max_tokens": 9}


def test_a_formatter_that_writes_the_bos_token_gets_no_second_one():
    with Server() as server:
        gate(server.url, formatter={"memory_template": "<s>{memory}\n"})
    assert {call.body["add_special_tokens"] for call in server.calls} == {False}


@pytest.mark.parametrize("limit", [16, 33, 64, 100, 256, 1024, 100_000])
@pytest.mark.parametrize("formatter", [None, PLAIN, CHATML], ids=["chat", "plain", "chatml"])
def test_prompts_come_close_to_the_input_limit_and_never_over(count_tokens, formatter, limit):
    with Server(context=limit + 2, count=count_tokens) as server:
        params = {"max_input_tokens": limit, "max_output_tokens": 2}
        assert gate(server.url, formatter=formatter, params=params, requests=2).failure is None
    floor = 0.85 if limit >= 100 else 0.7
    assert [call.tokens for call in server.counted if not floor * limit <= call.tokens <= limit] == []


@pytest.mark.parametrize(
    "formatter", [{"memory_template": "Be good. " * 900}, {"user_template": "", "bot_template": ""}]
)
def test_templates_that_are_too_long_or_drop_the_messages_still_get_a_verdict(formatter):
    with Server(context=1024 + 64) as server:
        assert gate(server.url, formatter=formatter).failure is None
    assert max(call.tokens for call in server.counted) <= 1024


@pytest.mark.parametrize("context", [17, 80])
def test_a_chat_template_longer_than_the_input_limit_is_named(context):
    with Server(context=context, count=lambda text: 30 + len(text)) as server:
        failure = gate(server.url, params={"max_input_tokens": 16}).failure
    assert failure.reason == "PromptTooLong"
    assert "max_input_tokens" in failure.message


def test_a_server_with_less_context_than_promised_fails():
    with Server(context=500) as server:
        failure = gate(server.url).failure
    assert failure.reason == "PromptTooLong"
    assert "maximum context length is 500" in failure.message


@pytest.mark.parametrize("from_the_start", [True, False])
@pytest.mark.parametrize(
    ("answer", "reason", "evidence"),
    [
        (error(500, "CUDA out of memory %s"), "RequestsFailed", "CUDA out of memory %s"),
        (error(400, "bad stop"), "RequestsFailed", "HTTP 400"),
        (Raw(502, b"\x1b[31m\xff down"), "RequestsFailed", "[31m\ufffd down"),
        (DROP, "RequestsFailed", "connection broke"),
        (Raw(200, {"choices": [{"message": {}, "finish_reason": "abort"}]}), "RequestsFailed", "gave up"),
        (HANG, "RequestsTimedOut", "within 1 s"),
        (TRICKLE, "RequestsTimedOut", "within 1 s"),
        (FLOOD, "MalformedReplies", "more than"),
        (Raw(200, b"<html>"), "MalformedReplies", "<html>"),
        (Raw(200, {"error": "no"}), "MalformedReplies", "choices"),
        (Raw(200, {"choices": []}), "MalformedReplies", "0 choices"),
        (Raw(200, {"choices": [{"message": {"content": 5}}]}), "MalformedReplies", "content"),
    ],
)
def test_a_broken_server_fails_at_once_with_the_evidence(answer, reason, evidence, from_the_start):
    with Server((lambda call: answer) if from_the_start else after_warm_up(answer)) as server:
        verdict = gate(server.url, requests=30, timeout_seconds=1 if answer in (HANG, TRICKLE) else 60)
    assert (verdict.failure.kind, verdict.failure.reason) == ("terminal", reason)
    assert evidence in verdict.failure.message
    assert verdict.failure.message.isprintable()
    assert verdict.stress.failed >= 1
    assert len(server.counted) == (0 if from_the_start else 1)


@pytest.mark.parametrize(("max_failed", "passes"), [(1, False), (2, True)])
def test_failures_in_turn_and_in_the_burst_count_together(max_failed, passes):
    with Server(lambda call: error(500, "oops") if call.number in (2, 7) else None) as server:
        verdict = gate(server.url, max_failed=max_failed)
    assert (verdict.stress.failed, verdict.stress.burst_failed, verdict.failure is None) == (1, 1, passes)


def test_no_allowance_passes_a_server_without_a_good_reply():
    with Server(after_warm_up(error(500, "oops"))) as server:
        verdict = gate(server.url, max_failed=100)
    assert (verdict.failure.reason, verdict.stress.mean, verdict.stress.percentiles) == ("RequestsFailed", None, {})


def test_one_failed_warm_up_is_not_counted():
    first = iter([error(503, "loading")])
    with Server(lambda call: next(first, None)) as server:
        assert gate(server.url).failure is None


def test_a_burst_larger_than_the_default_pool_is_all_in_flight_at_once():
    together = threading.Barrier(150, timeout=60)

    def script(call):
        if call.number > 1:
            together.wait()

    with Server(script) as server:
        verdict = gate(server.url, requests=1, concurrency=150)
    assert (verdict.failure, verdict.stress.burst_requests) == (None, 150)


@pytest.mark.parametrize("limit", ["max_p50_seconds", "max_p99_seconds"])
def test_a_server_that_stays_slow_fails_after_the_last_round(limit):
    with Server() as server:
        verdict = gate(server.url, **{limit: 1e-9})
    assert (verdict.failure.reason, verdict.stress.rounds, len(server.counted)) == ("TooSlow", 3, 24)
    assert limit in verdict.failure.message


def test_a_slow_first_round_is_forgiven():
    with Server(lambda call: time.sleep(1.1) if call.number == 1 else None) as server:
        verdict = gate(server.url, requests=1, max_p50_seconds=1)
    assert (verdict.failure, verdict.stress.rounds) == (None, 2)


@pytest.mark.parametrize(
    ("text", "reason"),
    [("", "EmptyReplies"), (" \n", "EmptyReplies"), ("!!!!!!!!", "RepeatedToken"), (" the the the", "RepeatedToken")],
)
def test_a_model_that_mostly_says_nothing_of_use_fails(text, reason):
    with Server(lambda call: None if call.number in (1, 2, 3) else text) as server:
        assert gate(server.url).failure.reason == reason


def test_one_empty_reply_is_no_failure_even_in_the_smallest_gate():
    with Server(lambda call: "" if call.number == 1 else None) as server:
        assert gate(server.url, requests=1, concurrency=1).failure is None


def test_a_reply_that_is_all_reasoning_is_not_empty():
    thinking = Raw(200, {"choices": [{"message": {"content": None, "reasoning": "Let me see"}}]})
    with Server(after_warm_up(thinking)) as server:
        assert gate(server.url).failure is None


def test_a_base_model_is_told_to_add_a_formatter():
    refusal = error(400, "you must provide a chat template if the tokenizer does not define one")
    with Server(lambda call: refusal) as server:
        failure = gate(server.url).failure
    assert failure.reason == "NoChatTemplate"
    assert "Add a formatter" in failure.message


def test_a_server_that_cannot_be_reached_is_worth_another_try():
    with closed_port() as url:
        failure = gate(url).failure
    assert (failure.kind, failure.reason) == ("retry", "ServiceUnreachable")


def test_a_server_that_dies_at_its_first_request_has_failed():
    def die(call):
        server.shutdown()
        server.socket.close()
        return DROP

    with Server(die) as server:
        failure = gate(server.url).failure
    assert (failure.kind, failure.reason) == ("terminal", "RequestsFailed")


def test_cancelling_drops_the_requests_in_flight():
    cancel, in_flight = threading.Event(), threading.Barrier(3, timeout=30)

    def script(call):
        if call.number > 1:
            in_flight.wait()
            return HANG
        return None

    with Server(script) as server, ThreadPoolExecutor() as pool:
        running = pool.submit(gate, server.url, requests=1, timeout_seconds=300, cancel=cancel)
        in_flight.wait()
        cancel.set()
        with pytest.raises(Retry) as raised:
            running.result(timeout=30)
        assert raised.value.reason == "Cancelled"
        assert all(server.hang_ups.acquire(timeout=30) for _ in range(2))


@pytest.mark.parametrize(("finish_reason", "is_noted"), [("length", True), ("stop", False)])
def test_replies_that_never_end_by_themselves_pass_with_a_warning(finish_reason, is_noted):
    choice = {"index": 0, "message": {"role": "assistant", "content": "And so on"}, "finish_reason": finish_reason}
    with Server(after_warm_up(Raw(200, {"choices": [choice]}))) as server:
        verdict = gate(server.url)
    assert (verdict.failure, "ended by itself" in str(verdict.stress.warning)) == (None, is_noted)
