"""What each change to a submission costs."""

import json
from collections import Counter
from dataclasses import replace

import jsonschema
import pytest
import yaml

from reconciler.spec.defaults import schema
from tests.controller.memory import HANGS

FAILS_ITS_GATE = {"stress": {"max_p50_seconds": 0.001}}


def cost(effects):
    return effects["start_job"], effects["start_workload"], effects["gate"]


def test_a_new_file_goes_through_every_stage_and_each_is_a_commit(rig):
    commit = rig.submit("a", quantization="fp8", developer_uid="research")

    assert cost(rig.settle()) == (1, 1, 1)

    assert rig.git("log", "--reverse", "--format=%s", "status").splitlines() == [
        *(f"a: pending ({reason})" for reason in ("Resolving", "Packing", "Starting", "Gating")),
        "a: deployed",
    ]
    record = yaml.safe_load(rig.git("show", "status:status/a.yaml"))
    jsonschema.validate(record, schema("record"))
    [(name, service)] = rig.live.workloads.items()
    assert record["source_commit"] == commit
    assert (record["model_size"], record["model_group"], record["developer_uid"]) == ("8B", "acme/tiny", "research")
    assert record["serving"] | {"gate_revision": ""} == {
        "name": name,
        "url": service.url,
        "model": "a",
        "revision": record["revision"],
        "gate_revision": "",
        "model_repo": "acme/tiny",
        "quantization": "fp8",
        "source_commit": commit,
    }
    assert record["timings"] == {"resolve": 1, "pack": 1, "deploy": 1, "gate": 2}  # fidelity and stress
    assert yaml.safe_load(rig.git("show", "status:status/rendered/a.yaml")) == service.live


def test_a_converged_fleet_causes_no_write_however_long_it_waits(deployed):
    deployed.restart()
    deployed.clock.now += 30 * 86_400
    deployed.write({"submissions/a.yaml": "# Only a comment.\nmodel_repo: acme/tiny\n", "notes.md": "Hello"})

    assert deployed.settle() == Counter()


@pytest.mark.parametrize(
    ("change", "jobs_services_gates"),
    [
        ({"model_name": "Another name"}, (0, 0, 0)),
        ({"generation_params": {"temperature": 0.5}}, (0, 0, 1)),
        ({"generation_params": {"stopping_words": list("abcde")}}, (0, 0, 1)),
        ({"formatter": {"response_template": "Bot:"}}, (0, 0, 1)),
        ({"gates": {"stress": {"max_p99_seconds": 9}}}, (0, 0, 1)),
        ({"generation_params": {"max_input_tokens": 2048}}, (0, 1, 1)),
        ({"serving": {"args": {"enforce-eager": True}}}, (0, 1, 1)),
        ({"redeploy": 1}, (0, 1, 1)),
        ({"quantization": "fp8"}, (1, 1, 1)),
        ({"revision": "v2"}, (1, 1, 1)),
        ({"model_repo": "acme/other"}, (1, 1, 1)),
    ],
    ids=json.dumps,
)
def test_a_change_costs_only_what_it_must_and_its_revert_no_packing(deployed, change, jobs_services_gates):
    before = deployed.record()
    commit = deployed.submit("a", **change)

    assert cost(deployed.settle()) == jobs_services_gates
    assert (deployed.record().status, deployed.record().source_commit) == ("deployed", commit)
    assert len(deployed.live.workloads) == 1

    deployed.revert()
    assert cost(deployed.settle()) == (0, *jobs_services_gates[1:])
    assert deployed.record().serving == replace(before.serving, source_commit=deployed.git("rev-parse", "HEAD"))


def test_two_submissions_of_one_model_pack_once_and_the_last_to_go_frees_it(rig):
    rig.submit("a", "b")
    assert cost(rig.settle()) == (1, 2, 2)

    rig.delete("a")
    rig.settle()
    assert len(rig.store.artifacts) == 1

    rig.delete("b")
    rig.settle()
    assert (rig.store.artifacts, rig.live.workloads, rig.live.addresses) == ({}, {}, {})
    assert rig.standing("b") == ("torndown", "FileDeleted")
    assert rig.git("ls-tree", "status", "status/rendered/") == ""


def test_a_rename_needs_no_packing_however_slow_the_hub(deployed):
    deployed.tasks.resolve_fate = lambda _: HANGS
    deployed.write({"submissions/a.yaml": None, "submissions/team/b.yml": "model_repo: acme/tiny\n"})
    deployed.reach("FileDeleted")
    deployed.spend(60)

    deployed.tasks.resolve_fate = lambda _: None
    assert cost(deployed.settle()) == (0, 1, 1)


def test_inactive_keeps_the_weights_and_the_previous_ones(deployed):
    deployed.submit("a", quantization="fp8")
    deployed.settle()
    deployed.submit("a", quantization="fp8", state="inactive")
    deployed.settle()
    assert (deployed.record().status, deployed.record().serving) == ("inactive", None)
    assert (deployed.live.workloads, deployed.live.addresses) == ({}, {})

    deployed.revert()
    assert cost(deployed.settle()) == (0, 1, 1)
    deployed.submit("a")
    assert cost(deployed.settle()) == (0, 1, 1)


def test_torndown_frees_everything_and_can_be_revived(deployed):
    deployed.submit("a", state="torndown")
    deployed.settle()
    assert deployed.standing() == ("torndown", "TornDown")
    assert (deployed.store.artifacts, deployed.live.workloads, deployed.record().artifact) == ({}, {}, None)

    deployed.revert()
    assert cost(deployed.settle()) == (1, 1, 1)


def test_only_the_present_and_the_previous_artifact_are_kept(deployed):
    keys = []
    for revision in ("v2", "v3"):
        deployed.submit("a", revision=revision)
        deployed.settle()
        keys.append(deployed.record().artifact.key)

    assert sorted(deployed.store.artifacts) == sorted(keys)


def test_a_branch_stays_pinned_until_redeploy_and_a_revert_brings_the_old_weights_back(deployed):
    first = deployed.record().revision
    deployed.tasks.branches["acme/tiny"] = "moved"
    deployed.submit("a", generation_params={"temperature": 0.5})
    deployed.settle()
    assert deployed.record().revision == first

    deployed.submit("a", redeploy=1)
    deployed.settle()
    assert deployed.record().revision != first

    deployed.revert()
    assert deployed.settle()["start_job"] == 0
    assert deployed.record().serving.revision == first


@pytest.mark.parametrize(
    "change",
    [{"formatter": {"bot_template": "{message}"}}, {"quantization": "fp8"}, {"redeploy": 1}],
    ids=json.dumps,
)
def test_an_update_that_fails_its_gate_leaves_what_is_promoted_alone(deployed, change):
    live, serving = deployed.live, deployed.record().serving
    deployed.submit("a", gates=FAILS_ITS_GATE, **change)
    deployed.settle()

    assert (*deployed.standing(), deployed.record().stage) == ("failed", "TooSlow", "gate")
    assert (deployed.live, deployed.record().serving) == (live, serving)

    deployed.restart()
    assert deployed.settle() == Counter()

    deployed.revert()
    deployed.run_pass()
    assert deployed.standing() == ("deployed", "Deployed")


@pytest.mark.parametrize("stage", ["Packing", "Starting", "Gating"])
def test_a_newer_version_pre_empts_a_stuck_one(deployed, stage):
    deployed.submit("a", quantization="fp8")
    deployed.reach(stage)
    stuck = {*deployed.live.jobs, *deployed.live.workloads, *deployed.tasks.observe()}
    deployed.backend.job_fate = lambda plan: HANGS if "--quantization=fp8" in plan.manifest["args"] else None
    deployed.backend.workload_fate = lambda plan: HANGS if plan.name in stuck else None
    deployed.tasks.gate_fate = lambda plan: HANGS if plan.ref in stuck else None
    deployed.spend(10)
    assert deployed.record().reason == stage

    deployed.submit("a", revision="mended")
    deployed.settle()

    assert deployed.standing() == ("deployed", "Deployed")
    assert not stuck & deployed.live.workloads.keys()


def test_records_come_back_from_what_is_live(deployed):
    before = deployed.record()
    deployed.tasks.branches["acme/tiny"] = "moved"
    deployed.git("branch", "-D", "status")

    assert deployed.settle() == Counter(record=1)
    assert (deployed.record().serving, deployed.record().gates) == (before.serving, before.gates)


def test_a_submission_that_does_not_suit_its_model_fails_before_any_work_and_the_old_one_serves_on(deployed):
    serving = deployed.record().serving
    deployed.configure(limits={"max_parameters": 10**9})
    deployed.submit("a", quantization="fp8")
    assert deployed.settle().keys() == {"record"}
    assert (deployed.standing(), deployed.record().serving) == (("failed", "ModelTooLarge"), serving)
    deployed.configure(limits={"max_parameters": 10**10})
    deployed.settle()
    assert deployed.standing() == ("deployed", "Deployed")
