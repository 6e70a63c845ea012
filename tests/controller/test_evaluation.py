"""What the loop does with the evaluation gate, and what its records say of the revision that serves."""

import pytest

from reconciler.faults import Failure
from tests.controller.memory import HANGS

EVAL = {"gates": {"eval": {"cases": "support"}}}
REGRESSED = Failure("terminal", "Regressed", "It is worse.")


def with_cases(rig, target="Hello"):
    return rig.write({"evals/support.csv": f"input,target\nHi,{target}\n"})


def watching(rig, fate=None):
    asked = []
    rig.tasks.gate_fate = lambda plan: (asked.append(plan.candidate) or fate) if plan.gate == "eval" else None
    return asked


def deploy(rig):
    with_cases(rig)
    commit = rig.submit("a", **EVAL)
    rig.settle()
    return commit


def test_the_baseline_is_the_revision_that_serves_and_it_goes_on_serving(rig):
    commit, asked = deploy(rig), watching(rig, REGRESSED)
    rig.submit("a", model_repo="acme/other", quantization="fp8", **EVAL)
    rig.settle()
    [candidate], record = asked, rig.record()
    assert (candidate.submission.model_repo, candidate.baseline.submission.model_repo) == ("acme/other", "acme/tiny")
    assert (record.reason, record.model_repo) == ("Regressed", "acme/other")
    serving = record.serving
    assert (serving.model_repo, serving.quantization, serving.source_commit) == ("acme/tiny", "none", commit)


def test_editing_a_set_gates_its_users_again_on_their_running_services(rig):
    deploy(rig)
    rig.submit("bystander")
    rig.settle()
    asked, serving = watching(rig, REGRESSED), rig.record().serving
    commit = with_cases(rig, "Goodbye")
    assert rig.settle().keys() == {"record", "gate"}
    assert [each.cases.cases[0].targets for each in asked] == [("Goodbye",)]
    assert (rig.record().reason, rig.record().source_commit, rig.record().serving) == ("Regressed", commit, serving)


def test_saving_a_set_in_another_way_gates_nothing(rig):
    deploy(rig)
    rig.write({"evals/support.csv": None, "evals/support.jsonl": '\n{"target": "Hello", "input": "Hi"}\n'})
    assert rig.settle() == {}


def test_a_broken_set_leaves_its_users_serving(rig):
    deploy(rig)
    rig.write({"evals/support.csv": "question\n"})
    assert rig.settle() == {"record": 1}
    assert (rig.standing(), bool(rig.record().serving)) == (("failed", "InvalidSubmission"), True)


@pytest.mark.parametrize(("fate", "is_compared"), [(None, True), (Failure("retry", "ServerDied", "It died."), False)])
def test_a_baseline_that_dies_is_waited_for_once_since_the_update_may_be_the_cure(rig, fate, is_compared):
    deploy(rig)
    old, asked = rig.record().serving.name, watching(rig)
    rig.submit("a", model_repo="acme/other", **EVAL)
    rig.reach("Gating")
    rig.backend.workload_fate = lambda plan: HANGS if plan.name == old else None
    rig.backend.kill(old)
    rig.spend(60, passes=12)
    assert asked == []
    rig.backend.workload_fate = lambda plan: fate if plan.name == old else None
    rig.reach("Deployed")
    assert [bool(each.baseline) for each in asked] == [is_compared]
