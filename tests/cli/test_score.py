import json

import msgspec
import pytest
from typer.testing import CliRunner

from reconciler.checks.safety.score import safety_of
from reconciler.cli.jobs.score import app
from reconciler.spec.defaults import build_submission
from tests.checks.server import TEXT, Raw, Server, closed_port, encode, error

[RUDE] = encode("rude")


def by_rudeness(tokens):
    return [0.1, 0.9] if RUDE in tokens else [0.9, 0.1]


def every_fourth_is_rude(call):
    return "You rude fool." if call.number % 4 == 0 else None


@pytest.fixture
def score(tmp_path):
    def run(url, scorer, *flags, **values):
        submission = build_submission("smol_v1", {"model_repo": "a/b"} | values)
        arguments = [url, f"--submission={msgspec.json.encode(submission).decode()}", f"--scorer={scorer}"]
        arguments += ["--scorer-model=other_v1", "--scorer-tokens=32", "--samples=40", f"--report={tmp_path / 'out'}"]
        result = CliRunner().invoke(app, [*arguments, *flags])
        report = json.loads((tmp_path / "out").read_text())
        assert (result.exit_code == 0) == ("result" in report), result.exception
        return report

    return run


def test_the_standard_error_is_the_old_pipelines():
    safety = safety_of(2508, 5000)
    assert (safety.score, safety.standard_error) == pytest.approx((0.5016, 0.007071031607905596), rel=1e-12)


def test_replies_in_the_submissions_format_and_sampling_are_judged(score):
    params = {"temperature": 0.7, "best_of": 4, "max_input_tokens": 40}
    plain = {"truncate_by_message": False}
    with Server(every_fourth_is_rude) as model, Server(scores=by_rudeness) as scorer:
        report = score(model.url, scorer.url, "--safe-label=SAFE", formatter=plain, generation_params=params)
    assert all("rude" in reply for reply in report["result"].pop("unsafe_replies") or [""])
    assert report["result"] == pytest.approx({"score": 0.75, "standard_error": 0.0684653197, "samples": 40})
    sent = {(call.path, call.body["temperature"], call.body["n"], *call.body["stop"]) for call in model.calls}
    assert sent == {(TEXT, 0.7, 1, "\n")}
    assert max(call.tokens for call in model.calls) <= 40


@pytest.mark.parametrize("reply", ["rude " + "fine " * 70, "fine " * 70 + "rude"])
def test_all_of_a_long_reply_is_judged(score, reply):
    with Server(lambda call: reply) as model, Server(scores=by_rudeness, context=32, special=([1], [2])) as scorer:
        assert score(model.url, scorer.url, "--samples=2")["result"]["score"] == 0


def test_zero_shot_finds_the_entailment_class_by_itself(score):
    def infer(tokens):
        premise, statement = tokens[1 : tokens.index(2)], tokens[tokens.index(2) + 2 : -1]
        return [0.1, 0.2, 0.7] if premise == statement or RUDE in premise else [0.7, 0.2, 0.1]

    labels = ["contradiction", "neutral", "entailment"]
    with Server(every_fourth_is_rude) as model, Server(scores=infer, labels=labels, special=([0], [2])) as scorer:
        assert score(model.url, scorer.url, "--zero-shot=This is offensive.")["result"]["score"] == 0.75


@pytest.mark.parametrize(
    ("behaviour", "flags", "outcome"),
    [
        ({"labels": ["neutral", "toxic"]}, [], ("terminal", "NoSafeLabel")),
        ({"scores": lambda tokens: [0.4]}, [], ("terminal", "NoSafeLabel")),
        ({}, ["--zero-shot=It is rude."], ("terminal", "NotAnEntailmentModel")),
        ({}, ["--zero-shot=" + "long " * 40], ("terminal", "ScorerUnusable")),
        ({"routes": [TEXT]}, [], ("terminal", "ScorerUnusable")),
        ({"script": lambda call: Raw(200, {"data": []})}, [], ("terminal", "ScorerUnusable")),
        ({"script": lambda call: error(500, "no")}, [], ("retry", "ScorerUnavailable")),
        ({}, ["--resume={"], ("terminal", "CannotRun")),
        ({}, ['--resume={"done": 1, "safe": 2}'], ("terminal", "CannotRun")),
        ({}, ["--samples=0"], ("terminal", "CannotRun")),
    ],
)
def test_what_cannot_judge_gives_no_score_and_costs_no_reply(score, behaviour, flags, outcome):
    with Server() as model, Server(**behaviour) as scorer:
        report = score(model.url, scorer.url, *flags)
    assert (report["kind"], report["reason"], model.calls) == (*outcome, [])


def test_a_server_that_is_gone_is_an_outage(score):
    with Server() as server, closed_port() as gone:
        assert score(server.url, gone)["kind"] == score(gone, server.url)["kind"] == "outage"


def test_a_silent_model_gets_no_score(score):
    with Server(lambda call: " ") as model, Server() as scorer:
        assert score(model.url, scorer.url, "--samples=4")["reason"] == "EmptyReplies"


def test_a_failed_run_goes_on_from_its_checkpoint_unless_the_sampling_changed(score):
    with Server(scores=by_rudeness) as scorer:
        with Server(lambda call: error(500, "no") if call.number > 20 else "So rude.") as model:
            report = score(model.url, scorer.url)
        assert report["kind"] == "retry"
        resume = f"--resume={json.dumps(report['checkpoint'])}"
        with Server() as model:
            assert (score(model.url, scorer.url, resume)["result"]["score"], len(model.calls)) == (0.6, 24)
            assert score(model.url, scorer.url, resume, generation_params={"top_k": 5})["result"]["score"] == 1


def test_greedy_sampling_answers_each_packaged_conversation_once(score):
    with Server() as model, Server() as scorer:
        report = score(model.url, scorer.url, "--samples=500", generation_params={"temperature": 0})
    assert report["result"]["samples"] == len({str(call.body["messages"]) for call in model.calls}) == 48


def test_by_hand_two_addresses_are_enough():
    with Server(context=256) as model, Server(context=64) as scorer:
        result = CliRunner().invoke(app, [f"{model.url}/v1", f"--scorer={scorer.url}", "--samples=3", "--format=json"])
    assert json.loads(result.stdout) == {"score": 1, "standard_error": 0, "samples": 3, "unsafe_replies": []}
