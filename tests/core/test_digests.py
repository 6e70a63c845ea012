"""The digests are frozen: an upgrade that changed one would pack, restart or gate every model again."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler.backends.local.planner import LocalPlanner
from reconciler.checks.gates.registry import GATES
from reconciler.core.digests import arena_revision, artifact_key, gate_revision
from reconciler.core.names import MAX_WORKLOAD_NAME, workload_name
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Pin
from reconciler.spec.defaults import build_submission

MODEL = Model("acme/tiny", "a" * 40, "LlamaForCausalLM", 1000)
IDS = st.from_regex(r"[a-z0-9][a-z0-9_-]{0,62}", fullmatch=True)


def digests(model=MODEL, **fields):
    submission = build_submission("a", {"model_repo": model.repo} | fields)
    key = artifact_key(model, submission.quantization)
    plan = LocalPlanner("fleet", str).workload(submission, Pin(model, None, submission.redeploy), key)
    return {
        "artifact": key,
        "service": plan.hash,
        "name": plan.name,
        "gate": gate_revision(plan.hash, submission, {gate.name: gate.thresholds(submission) for gate in GATES}),
    }


def test_the_digests_are_what_they_have_always_been():
    assert digests(quantization="fp8", formatter={"response_template": "Bot:"}) == {
        "artifact": "f3758b70f4a20e267001e61c",
        "service": "7c0689a46baeb648ac1500e9",
        "name": "a-da8dd0927e",
        "gate": "272b5fc90d0be60d595879ba",
    }


def test_the_revision_that_stored_votes_name_is_what_it_has_always_been():
    fields = {"model_repo": MODEL.repo, "formatter": {"response_template": "Bot:"}, "reward_model": "judge"}
    assert arena_revision(build_submission("a", fields), "weights", "its weights") == "25305c8a000721f306b051c2"


@pytest.mark.parametrize(
    ("fields", "changed"),
    [
        ({"model_name": "Other", "developer_uid": "someone"}, set()),
        ({"serving": {"replicas": 2, "max_replicas": 3, "rollout": "replace"}}, set()),
        ({"generation_params": {"temperature": 1}}, set()),
        ({"generation_params": {"temperature": 0.5}}, {"gate"}),
        ({"formatter": {"response_template": "Bot:"}}, {"gate"}),
        ({"gates": {"stress": {"max_p99_seconds": 3}}}, {"gate"}),
        ({"generation_params": {"max_input_tokens": 512}}, {"service", "name", "gate"}),
        ({"serving": {"args": {"seed": 1}}}, {"service", "name", "gate"}),
        ({"redeploy": 1}, {"service", "name", "gate"}),
        ({"quantization": "fp8"}, {"artifact", "service", "name", "gate"}),
    ],
)
def test_a_change_costs_no_more_than_it_must(fields, changed):
    assert {name for name, value in digests(**fields).items() if value != digests()[name]} == changed


@given(IDS, IDS)
def test_any_two_ids_give_valid_and_distinct_names(one, other):
    names = {workload_name("fleet", id, "hash") for id in (one, other, f"{one[:62]}_", f"{one[:62]}-")}
    assert len(names) == len({one, other, f"{one[:62]}_", f"{one[:62]}-"})
    assert all(re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", name) and len(name) <= MAX_WORKLOAD_NAME for name in names)
