"""The lifecycle as a table: this file and this world in, these actions and this record out."""

from dataclasses import replace

import pytest

from reconciler.backends.local.planner import LocalPlanner
from reconciler.checks.gates.stress.gate import StressCheck
from reconciler.core.decide import decide
from reconciler.core.digests import artifact_key, gate_revision
from reconciler.core.status.record import model_size
from reconciler.core.types.artifact import Model
from reconciler.core.types.desired import Desired
from reconciler.core.types.plans import Pin
from reconciler.core.types.record import Record
from reconciler.core.types.refs import OperationRef
from reconciler.core.types.state import ControllerState, StoredStatus
from reconciler.core.types.world import Address, Attempt, Operation, Promotion, Run, Workload, World
from reconciler.faults import Failure
from reconciler.spec.defaults import build_settings, build_submission
from reconciler.spec.fleet import Finding
from tests.controller.memory import STRESS, TOO_SLOW, manifest_of

NOW = 100_000.0
PLANNER = LocalPlanner("test", "memory://{}".format)
MODEL = Model("acme/tiny", "c" * 40, "LlamaForCausalLM", 1000)
KEY = artifact_key(MODEL, "none")
GATE = StressCheck()
BROKEN, ABSENT = "broken", "absent"

RUNNING = Run("running", NOW - 10)
DONE = Run("done", NOW - 10, NOW - 5)
OVERDUE = Run("running", NOW - 7201)
BLOCKED = Run("running", None, blocked=Failure("outage", "Unschedulable", ""))
JUST_DIED = Run("failed", NOW - 10, NOW - 1, failure=Failure("retry", "Died", ""))
DIED = replace(JUST_DIED, ended=NOW - 5)
DIED_THRICE = replace(DIED, attempt=Attempt(retries=2))
REFUSED = replace(DIED, failure=Failure("terminal", "Refused", ""))
LONG_OUTAGE = Run("failed", NOW - 400, NOW - 300, Attempt(2, 5000), Failure("outage", "Down", ""))


def submission(**fields):
    return build_submission("a", {"model_repo": MODEL.repo, **fields})


def plan(**fields):
    return PLANNER.workload(submission(**fields), Pin(MODEL, None, fields.get("redeploy", 0)), KEY)


def service(run, **fields):
    p = plan(**fields)
    return {p.name: Workload(run, "a", KEY, p.pin, "http://service", p.manifest)}


def job(run):
    plan = PLANNER.pack_job(MODEL, "none", KEY)
    return {"operations": {plan.ref: Operation(run, "a", plan_digest=plan.digest)}}


def gating(run, services, **fields):
    """The world in which the gate that `decide` starts has come to `run`."""
    [start] = outcome(fields, services).actions
    return services | {"operations": {start.ref: Operation(run, "a", None if run.phase == "running" else STRESS)}}


def outcome(file, world, pinned=True):
    submissions = {} if file in (BROKEN, ABSENT) else {"a": submission(**file)}
    broken = {"a": (Finding("submissions/a.yaml", 1, 1, "error", "", "No."),)} if file == BROKEN else {}
    desired = Desired(build_settings({}), submissions, broken, {"a": "new"}, {"a": "commit"})
    record = Record(
        submission_id="a", status="pending", stage=None, reason="", message="", source_commit="", timestamp=""
    )
    pin = Pin(MODEL, None, submissions["a"].redeploy if submissions else 0)
    entries = {"a": StoredStatus(record, ControllerState(pin=pin))} if pinned else {}
    return decide(desired, World(**world), entries, NOW, PLANNER, [GATE])


def name_of(action):
    """Such as StartJob or DeleteTask."""
    ref, name = action.ref, type(action).__name__
    target = ("Task" if ref.is_task else "Job") if isinstance(ref, OperationRef) else type(ref).__name__[:-3]
    return name.replace("Operation", target) + target * (name == "Delete")


PACKED = {"artifacts": {KEY: manifest_of(MODEL)}}
READY = PACKED | {"workloads": service(DONE)}
PASSED = gate_revision(plan().hash, submission(), {"stress": GATE.thresholds(submission())})
PROMOTION = Promotion(submission(), plan(), PASSED, {"stress": STRESS}, {}, None, None)
PROMOTED = PACKED | {"addresses": {"a": Address(PROMOTION)}}
SERVING = PROMOTED | READY
BESIDE = PROMOTED | {"workloads": service(DONE) | service(DONE, redeploy=1)}
WARMER, AGAIN = {"generation_params": {"temperature": 1.5}}, {"redeploy": 1}
GATE_FAILED = replace(DIED, failure=TOO_SLOW)

TABLE = {
    "pinned": ({}, {}, "StartJob", "pending Packing"),
    "packing": ({}, job(RUNNING), "", "pending Packing"),
    "half packed": ({}, job(RUNNING) | {"artifacts": {KEY: None}}, "", "pending Packing"),
    "job just died": ({}, job(JUST_DIED), "", "pending Died"),
    "job died": ({}, job(DIED), "StartJob", "pending Packing"),
    "job died thrice": ({}, job(DIED_THRICE), "DeleteJob", "failed Died"),
    "job failed for good": ({}, job(REFUSED), "DeleteJob", "failed Refused"),
    "job in a long outage": ({}, job(LONG_OUTAGE), "StartJob", "pending Packing"),
    "job overdue": ({}, job(OVERDUE), "DeleteJob", "failed DeadlineExceeded"),
    "job blocked": ({}, job(BLOCKED), "", "pending Unschedulable"),
    "job left nothing": ({}, job(replace(DONE, attempt=Attempt(2))), "DeleteJob", "failed NoArtifact"),
    "packed": ({}, PACKED | job(DONE), "StartWorkload DeleteJob", "pending Starting"),
    "packed by a job that is gone": ({}, PACKED, "StartWorkload", "pending Starting"),
    "starting": ({}, PACKED | {"workloads": service(RUNNING)}, "", "pending Starting"),
    "still stopping": ({}, PACKED | {"workloads": service(Run("stopping", 0))}, "DeleteWorkload", "pending Starting"),
    "server died": ({}, PACKED | {"workloads": service(DIED)}, "StartWorkload", "pending Starting"),
    "server died thrice": ({}, PACKED | {"workloads": service(DIED_THRICE)}, "DeleteWorkload", "failed Died"),
    "server overdue": ({}, PACKED | {"workloads": service(OVERDUE)}, "DeleteWorkload", "failed DeadlineExceeded"),
    "server blocked": ({}, PACKED | {"workloads": service(BLOCKED)}, "", "pending Unschedulable"),
    "ready": ({}, READY, "StartTask", "pending Gating"),
    "gating": ({}, gating(RUNNING, READY), "", "pending Gating"),
    "gate failed": ({}, gating(GATE_FAILED, READY), "DeleteTask DeleteWorkload", "failed TooSlow"),
    "gate passed": ({}, gating(DONE, READY), "Promote", None),
    "gate passed on a process that was replaced": (
        {},
        gating(DONE, READY) | {"workloads": service(replace(DONE, started=NOW - 6))},
        "StartTask DeleteTask",
        "pending Gating",
    ),
    "serving": ({}, SERVING, "", "deployed Deployed"),
    "after a reboot": ({}, PROMOTED, "StartWorkload", "pending Restarting"),
    "promoted and dead": ({}, PROMOTED | {"workloads": service(DIED_THRICE)}, "", "failed Died"),
    "renamed for display": ({"model_name": "New"}, SERVING, "Promote", None),
    "new sampling": (WARMER, SERVING, "StartTask", "pending Gating"),
    "new sampling failed": (WARMER, gating(GATE_FAILED, SERVING, **WARMER), "DeleteTask", "failed TooSlow"),
    "redeploy beside a ready one": (AGAIN, SERVING, "StartWorkload", "pending Starting"),
    "redeploy passed": (AGAIN, gating(DONE, BESIDE, **AGAIN), "Promote", None),
    "redeploy failed": (AGAIN, gating(GATE_FAILED, BESIDE, **AGAIN), "DeleteTask DeleteWorkload", "failed TooSlow"),
    "redeploy reverted": ({}, BESIDE, "DeleteWorkload", "deployed Deployed"),
    "replace": (AGAIN | {"serving": {"rollout": "replace"}}, SERVING, "DeleteWorkload", "pending Starting"),
    "broken": (BROKEN, SERVING, "", "failed InvalidSubmission"),
    "broken after a reboot": (BROKEN, PROMOTED, "StartWorkload", "failed InvalidSubmission"),
    "inactive, with an address": ({"state": "inactive"}, SERVING, "DeleteAddress", "pending Stopping"),
    "inactive, withdrawn": ({"state": "inactive"}, READY, "DeleteWorkload", "pending Stopping"),
    "inactive, stopped": ({"state": "inactive"}, PACKED, "", "inactive Inactive"),
    "inactive, never packed": ({"state": "inactive"}, job(RUNNING), "DeleteJob", "inactive Inactive"),
    "torndown, stopped": ({"state": "torndown"}, PACKED, "DeleteArtifact", "torndown TornDown"),
    "deleted, with an address": (ABSENT, SERVING, "DeleteAddress", "pending Stopping"),
    "deleted while packing": (ABSENT, job(RUNNING) | {"artifacts": {KEY: None}}, "DeleteJob", "torndown FileDeleted"),
    "deleted, all gone": (ABSENT, {}, "", "torndown FileDeleted"),
}


@pytest.mark.parametrize(("file", "world", "actions", "record"), TABLE.values(), ids=TABLE)
def test_the_lifecycle(file, world, actions, record):
    decision = outcome(file, world)

    assert " ".join(name_of(action) for action in decision.actions) == actions
    entry = decision.entries.get("a")
    assert (entry and f"{entry.record.status} {entry.record.reason}") == record


def test_a_resolved_pin_is_recorded_before_any_work_starts():
    [resolve] = outcome({}, {}, pinned=False).actions
    decision = outcome({}, {"operations": {resolve.ref: Operation(DONE, "a", MODEL)}}, pinned=False)

    assert (decision.actions, decision.entries["a"].record.revision) == ((), MODEL.commit)


def test_a_commit_that_is_already_packed_needs_no_hub():
    decision = outcome({"revision": MODEL.commit}, PACKED, pinned=False)

    assert (decision.actions, decision.entries["a"].state.pin.model) == ((), MODEL)


@pytest.mark.parametrize(
    ("parameters", "size"),
    [(23_572_403_200, "24B"), (134_515_008, "135M"), (1_540_000_000, "1.5B"), (999_900_000, "1B"), (12, "12")],
)
def test_model_size_reads_as_people_say_it(parameters, size):
    assert model_size(parameters) == size
