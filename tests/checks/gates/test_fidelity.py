import math
import threading

import pytest

from reconciler.checks.gates.fidelity import run_fidelity
from reconciler.core.types.plans import Candidate, Peer
from reconciler.spec.defaults import build_submission
from tests.checks.server import DROP, Raw, Server, closed_port, encode, error


def gate(url, baseline=None, *, context=1088, **fidelity):
    mine = build_submission("mine", {"model_repo": "a/b", "gates": {"fidelity": fidelity}})
    other = build_submission("theirs", {"model_repo": "a/b", "serving": {"args": {"max-model-len": context}}})
    candidate = Candidate(url, mine, "smol_v1", baseline and Peer(baseline, other, "key", "other_v1"))
    return run_fidelity(candidate, progress=print, cancel=threading.Event())


@pytest.mark.parametrize(("logprob", "reason"), [(-5, None), (-6, "PerplexityTooHigh")])
def test_perplexity_is_held_to_its_limit(logprob, reason):
    with Server(logprob=logprob) as server:
        fidelity, failure = gate(server.url)
    assert fidelity.perplexity == pytest.approx(math.exp(-logprob))
    assert 300 < fidelity.tokens < 1000
    assert (failure and failure.reason) == reason


@pytest.mark.parametrize("logprob", [-9999.0, None])
def test_hopeless_weights_fail_with_a_finite_figure(logprob):
    with Server(logprob=logprob) as server:
        fidelity, failure = gate(server.url)
    assert math.isfinite(fidelity.perplexity)
    assert failure.reason == "PerplexityTooHigh"


@pytest.mark.parametrize(("logprob", "reason"), [(-3.04, None), (-3.06, "WorseThanBaseline")])
def test_the_ratio_is_of_the_same_pieces_cut_to_the_smaller_context(logprob, reason):
    with Server(logprob=logprob, special=([1], [])) as server, Server(context=17, special=([1], [])) as baseline:
        fidelity, failure = gate(server.url, baseline.url, context=17)
    assert fidelity.ratio == pytest.approx(math.exp(-3 - logprob))
    assert (failure and failure.reason) == reason
    assert [call.body["prompt"] for call in server.calls] == [call.body["prompt"] for call in baseline.calls]
    assert {call.body["prompt"][0] for call in server.calls} == {1}


def test_another_tokenizer_gives_a_note_and_no_ratio():
    with Server() as server, Server(logprob=-1, encode=lambda text: encode(text.upper())) as baseline:
        fidelity, failure = gate(server.url, baseline.url)
    assert (fidelity.ratio, fidelity.note, failure) == (None, "The baseline theirs has another tokenizer.", None)


def test_a_baseline_that_fails_is_an_outage():
    with Server() as server, Server(lambda call: error(500, "down")) as broken, closed_port() as gone:
        failures = [gate(server.url, url)[1] for url in (broken.url, gone)]
    assert {(failure.kind, failure.reason) for failure in failures} == {("outage", "BaselineUnavailable")}


@pytest.mark.parametrize("choice", [{"text": "a"}, {"prompt_logprobs": [None]}])
def test_a_reply_without_the_prompts_scores_never_passes(choice):
    with Server(lambda call: Raw(200, {"choices": [choice]})) as server:
        fidelity, failure = gate(server.url)
    assert (fidelity, failure.reason) == (None, "MalformedReplies")


def test_one_broken_connection_does_not_fail_the_model():
    answers = iter([DROP])
    with Server(lambda call: next(answers, None)) as server:
        assert gate(server.url)[1] is None


def test_with_no_limit_and_no_baseline_nothing_is_sent():
    with closed_port() as url:
        assert gate(url, max_perplexity=None) == (None, None)
