import json
import threading

import pytest
from scipy.stats import binomtest

from reconciler.checks.gates.evaluation import grading
from reconciler.checks.gates.evaluation.asking import Answer
from reconciler.checks.gates.evaluation.gate import EvaluationCheck
from reconciler.checks.gates.evaluation.verdict import p_value
from reconciler.core.types.plans import Candidate, Peer
from reconciler.faults import Terminal
from reconciler.spec.cases import Assertion, Case, CaseSet
from reconciler.spec.defaults import build_submission
from tests.checks.server import Server, error
from tests.cli.user import User

CASES = tuple(Case(f"c{n}", (("user", f"Say {n:02}"),), (f"number {n:02}",)) for n in range(12))
OBJECT = {"type": "object", "required": ["a"]}


def knowing(numbers, **options):
    def script(call):
        asked = int(call.body["messages"][-1]["content"][-2:])
        return f"NUMBER {asked:02}" if asked in numbers else "I am looking for a job."

    return Server(script, models=["a"], **options)


def gate(server, baseline=None, cases=CASES, min_score=None, **fields):
    submission = build_submission(
        "a", {"model_repo": "a/b", "gates": {"eval": {"cases": "set", "min_score": min_score}}} | fields
    )
    candidate = Candidate(
        server.url,
        submission,
        submission.id,
        baseline and Peer(baseline.url, submission, "key", submission.id),
        CaseSet(cases, ""),
    )
    result = EvaluationCheck().run(candidate, lambda line: None, threading.Event())
    return result.figures, result.failure


@pytest.mark.parametrize(("lost", "won"), [(4, 0), (5, 0), (8, 2), (30, 19), (0, 3), (1100, 900)])
def test_the_p_value_is_that_of_the_exact_binomial_test(lost, won):
    assert p_value(lost, won) == pytest.approx(binomtest(lost, lost + won, alternative="greater").pvalue)


@pytest.mark.parametrize(
    ("kind", "value", "good", "bad"),
    [
        ("equals", "Yes", "Yes", "Yes."),
        ("contains", "Oslo", "In Oslo.", "in oslo"),
        ("icontains", "STRASSE", "Die Straße", "Der Weg"),
        ("regex", r"\b\d+ days", "Within 30 days.", "Within days."),
        ("is-json", None, "[1]", "NaN"),
        ("is-json", OBJECT, '{"a": 1}', '{"b": 1}'),
    ],
)
def test_each_check_and_its_negation(kind, value, good, bad):
    cases = [Case("c", (), (), (Assertion(kind, value, negated),)) for negated in (False, False, True, True)]
    assert [each is None for each in grading.grade(cases, list(map(Answer, [good, bad] * 2)))] == [
        True,
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("check", "said"),
    [
        (Assertion("regex", "(a+)+b"), "took over"),
        (Assertion("is-json", {"pattern": "(a+)+b"}), "took over"),
        (Assertion("is-json", {"$ref": "#"}), "cannot be run"),
    ],
)
def test_a_check_that_would_never_end_fails_by_name(check, said, monkeypatch):
    monkeypatch.setattr(grading, "CHECK_SECONDS", 0.3)
    with pytest.raises(Terminal, match=f"of the case 'c' {said}"):
        grading.grade([Case("c", (), (), (check,))], [Answer(json.dumps("a" * 60))])


def test_a_target_matches_whatever_its_kind_of_space_or_accent():
    case = Case("c", (), ("30\N{NO-BREAK SPACE}E\N{COMBINING ACUTE ACCENT}tapes",))
    assert grading.grade([case], [Answer("In 30\n\N{LATIN SMALL LETTER E WITH ACUTE}tapes.")]) == [None]


def test_a_schema_fetches_nothing_even_if_it_got_past_validation():
    fetched = []
    with Server() as server:
        server.answer = lambda *request: fetched.append(request)
        with pytest.raises(Terminal, match="cannot be run"):
            grading.grade([Case("c", (), (), (Assertion("is-json", {"$ref": server.url}),))], [Answer("1")])
    assert fetched == []


def test_five_lost_cases_fail_with_both_replies_and_four_find_no_regression():
    with knowing(range(12)) as baseline, knowing(range(7)) as worse, knowing(range(8)) as unclear:
        (figures, failure), (passed, none) = gate(worse, baseline), gate(unclear, baseline)
    assert (failure.reason, figures.passed, figures.lost, figures.won, figures.p_value) == (
        "Regressed",
        7,
        5,
        0,
        1 / 32,
    )
    assert (
        "c7: Say 07\n  expected: target 'number 07'\n  reply:    I am looking for a job.\n  baseline: NUMBER 07"
        in failure.message
    )
    assert (none, "no regression found" in passed.summary) == (None, True)


def test_it_asks_greedily_with_the_submissions_other_settings():
    with knowing(range(12)) as server:
        figures, failure = gate(server, generation_params={"temperature": 1.3, "max_output_tokens": 9})
    assert (failure, figures.score, "compared with nothing" in figures.warning) == (None, 1, True)
    assert {(call.body["temperature"], call.body["max_tokens"]) for call in server.calls} == {(0, 9)}


def test_min_score_needs_no_baseline_and_a_small_set_gets_a_warning():
    with knowing(range(6)) as half, knowing(()) as none:
        assert [bool(gate(half, min_score=least)[1]) for least in (0.5, 0.51)] == [False, True]
        figures, failure = gate(none, half, CASES[:4])
    assert (failure, figures.lost, figures.warning.startswith("No regression could have shown")) == (None, 4, True)


def test_a_baseline_that_fails_is_an_outage_and_no_verdict():
    with knowing(range(12)) as server, Server(lambda call: error(500, "down"), models=["a"]) as down:
        figures, failure = gate(server, down)
    assert (figures, failure.kind, failure.reason) == (None, "outage", "BaselineUnavailable")


def test_the_command_does_the_same_by_hand(tmp_path):
    user = User(tmp_path)
    user.append("cases.csv", "input,target\n" + "".join(f"Say {n:02},number {n:02}\n" for n in range(12)))
    with knowing(range(12)) as good, knowing(range(3)) as bad:
        same = user("eval", f"{good.url}/v1", "--cases=cases.csv", f"--baseline={good.url}", "--format=json")
        worse = user("eval", bad.url, "--cases=cases.csv", f"--baseline={good.url}", expect=1)
    assert json.loads(same.stdout).items() >= {"cases": 12, "passed": 12, "lost": 0, "p_value": 1}.items()
    assert (worse.stdout.count("baseline: NUMBER"), "Regressed" in worse.stderr) == (9, True)
