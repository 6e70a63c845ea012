"""Takes one submission a step towards what its file, or the lack of one, asks for."""

from dataclasses import replace

from reconciler.core.digests import artifact_key, digest, gate_revision
from reconciler.core.rollout import stages
from reconciler.core.rollout.draft import Case, Draft, Outcome, Wait
from reconciler.core.rollout.peers import await_peers, in_use
from reconciler.core.serving.draining import is_draining, superseded
from reconciler.core.serving.health import watch
from reconciler.core.serving.measuring import measure, safety_gate, scoring_inputs, with_patience
from reconciler.core.serving.publishing import publish
from reconciler.core.types import actions
from reconciler.core.types.plans import Pin
from reconciler.core.types.record import Stage, Status
from reconciler.faults import Terminal
from reconciler.spec.submission import Submission

_DEPLOYED = Outcome("deployed", None, "Deployed", "It passed its gates and takes traffic.")
_INACTIVE = Outcome(
    "inactive", None, "Inactive", "No service runs, and its weights are kept. Set state: active to serve it."
)
_STOPPING = Outcome("pending", "stop", "Stopping", "Stopping its services.", Wait())
_TORN_DOWN = Outcome("torndown", None, "TornDown", "Its file says state: torndown.")
_DELETED = Outcome("torndown", None, "FileDeleted", "Its file was deleted.")


def is_leaving(draft: Draft, id: str, held: set[str]) -> bool:
    submission = draft.desired.submissions.get(id)
    if id in draft.users:
        return False
    if submission:
        return submission.state != "active" and not submission.suspend
    return id not in draft.desired.broken and id not in held


def advance(draft: Draft, case: Case, held: set[str]) -> Outcome:
    """`held` are the ids that have no file and that the guard keeps from being pruned."""
    submission = draft.desired.submissions.get(case.id)
    if submission and submission.suspend:
        return _suspended(draft, case, submission)
    if is_leaving(draft, case.id, held):
        stopping = _stop(draft, case)
        if submission and submission.state == "inactive":
            outcome = _find_artifact(draft, case, submission) or _INACTIVE
            _keep_weights(draft, case, last_recorded=not draft.world.artifacts.get(case.artifact or ""))
            return stopping or outcome
        return stopping or (_TORN_DOWN if submission else _DELETED)

    if submission and submission.state == "active":
        outcome = _find_artifact(draft, case, submission) or _roll_out(draft, case, submission)
    elif case.id in held:
        outcome = _prune_held(case, len(held), draft.desired.settings.prune.allow)
    elif case.id not in draft.desired.broken:
        outcome = in_use(draft.users[case.id])
    else:
        findings = "\n".join(map(str, draft.desired.broken[case.id][:20]))
        outcome = Outcome("failed", "validate", "InvalidSubmission", f"{findings}\nMend the file and commit it.")
    if outcome.status == "pending":
        draft.keep_artifacts.add(case.artifact)  # an unfinished one too, for the next try to resume
    _keep_weights(draft, case, last_recorded=submission is None or submission.state != "active")
    outcome = watch(draft, case, _keep_serving(draft, case, outcome))
    if case.promotion and (old := superseded(case.promotion, draft.world, draft.desired.settings.loop, draft.now)):
        draft.keep_services.add(old)
        return replace(outcome, wait=outcome.wait or Wait("letting the old service finish its requests"))
    return outcome


def _suspended(draft: Draft, case: Case, submission: Submission) -> Outcome:
    """A job is left to finish, and its services and weights stay."""
    draft.keep_services.update(name for name, service in draft.workloads_of[case.id].items() if not service.is_copy)
    case.pin, case.trouble = _known_pin(draft, case, submission), case.memory.trouble
    if case.pin:
        case.artifact = artifact_key(case.pin.model, submission.quantization, draft.desired.settings)
        draft.keep_artifacts.add(case.artifact)
        if (job := draft.world.jobs.get(case.artifact)) and job.run.phase == "running":
            draft.keep_jobs.add(case.artifact)
    _keep_weights(draft, case, last_recorded=not draft.world.artifacts.get(case.artifact or ""))
    status: Status = "pending"
    if case.promotion and case.promotion.submission == replace(submission, suspend=False):
        status = "deployed"
    elif case.record and case.record.status in ("inactive", "torndown") and case.record.status == submission.state:
        status = case.record.status
    return Outcome(status, None, "Suspended", "The loop leaves it as it is until suspend is taken out of its file.")


def _find_artifact(draft: Draft, case: Case, submission: Submission) -> Outcome | None:
    case.pin = _known_pin(draft, case, submission)
    if case.pin is None:
        settings = draft.desired.settings
        inputs = (submission.model_repo, submission.revision, submission.redeploy, settings.models.folders)
        failed_inputs = _inputs(draft, "resolve", inputs)
        if outcome := _still_failed(case, failed_inputs) or stages.resolve(draft, case, submission):
            if outcome.status == "failed":
                case.failed_inputs = failed_inputs
            else:
                draft.keep_repos.add(submission.model_repo)
            return outcome
    assert case.pin is not None
    case.artifact = artifact_key(case.pin.model, submission.quantization, draft.desired.settings)
    return None


def _known_pin(draft: Draft, case: Case, submission: Submission) -> Pin | None:
    promoted = (case.promotion.plan.pin, case.promotion.previous_pin) if case.promotion else ()
    live = (service.pin for service in draft.workloads_of[case.id].values())
    pins = (case.memory.pin, *promoted, case.memory.previous_pin, *live)
    return next((pin for pin in pins if pin and pin.belongs_to(submission)), None)


def _roll_out(draft: Draft, case: Case, submission: Submission) -> Outcome:
    assert case.pin is not None
    assert case.artifact is not None
    if unsuited := draft.objection(submission, case.pin.model):
        return Outcome.failed("resolve", unsuited)
    try:
        job = case.job = draft.planner.job(case.pin.model, submission.quantization, case.artifact)
        plan = case.plan = draft.planner.workload(submission, case.pin, case.artifact)
    except Terminal as fault:
        return Outcome.failed("deploy", fault.failure)
    revision = gate_revision(plan.hash, submission)
    is_scored = submission.gates.safety.min_score is not None
    inputs: dict[Stage | None, object] = {
        "pack": (job, submission.redeploy),
        "deploy": (plan.manifest, submission.serving.rollout),
        "gate": (revision, is_scored and with_patience(draft, scoring_inputs(draft, submission, plan.artifact))),
        "promote": (plan.address, revision),
    }
    stage = case.record.stage if case.record and case.record.status == "failed" else None
    if stage == "pack" and draft.world.artifacts.get(case.artifact):
        stage = None  # the store was slow to show it, or another submission has packed it
    if stage in inputs and (failed := _still_failed(case, _inputs(draft, stage, inputs[stage]))):
        return failed

    # No work starts on a pin before it is committed, or a crash could ship other weights than those begun with.
    may_start = case.pin == case.memory.pin or case.is_promoted(plan)
    alone = submission.serving.rollout == "replace" and not case.is_promoted(plan)
    outcome = (
        stages.pack(draft, case, job, may_start=may_start)
        or (None if case.promotion and case.promotion.gate_revision == revision else await_peers(draft, submission))
        or stages.deploy(draft, case, plan, may_start=may_start, alone=alone)
        or stages.gate(draft, case, submission, plan, revision)
        or safety_gate(draft, case, submission, plan, revision)
        or stages.promote(draft, case, submission, plan, revision)
    )
    if outcome is None:
        waits = publish(draft, case), measure(draft, case, submission, plan)
        return replace(_DEPLOYED, wait=next(filter(None, waits), None))
    if outcome.status == "failed":
        case.replacing = False
        draft.keep_services.discard(plan.name)
        # A promoted service that is down stays in place and may recover, so it is judged anew on every pass.
        if outcome.stage != "deploy" or not case.is_promoted(plan) or plan.name in draft.world.refusals:
            case.failed_inputs = _inputs(draft, outcome.stage, inputs[outcome.stage])
    return outcome


def _inputs(draft: Draft, stage: Stage | None, inputs: object) -> str:
    loop = draft.desired.settings.loop
    return digest(stage, inputs, loop.retries, getattr(loop.deadline_seconds, stage or "", None))


def _still_failed(case: Case, inputs: str) -> Outcome | None:
    record = case.record
    if record is None or record.status != "failed" or case.memory.failed_inputs != inputs:
        return None
    case.failed_inputs, case.stress, case.fidelity = inputs, record.stress, record.fidelity
    return Outcome("failed", record.stage, record.reason, record.message)


def _keep_serving(draft: Draft, case: Case, outcome: Outcome) -> Outcome:
    """Whatever becomes of the file's version, the promoted one is kept running and reachable."""
    if case.promotion is None:
        if case.id in draft.world.addresses and outcome.stage != "promote":
            # An address that no longer says what it serves: stop nothing until a promotion has replaced it.
            draft.keep_services.update(draft.workloads_of[case.id])
        return outcome
    if case.replacing:
        return outcome
    plan = case.promotion.plan
    service = draft.world.workloads.get(plan.name)
    looked_after = plan.name in draft.keep_services
    if not (service and service.run.phase == "stopping"):
        draft.keep_services.add(plan.name)
    if (
        (outcome.status == "deployed" and case.plan)
        or outcome.stage == "promote"
        or not draft.world.artifacts.get(plan.artifact)
    ):
        return outcome
    upkeep = Case(case.id, None, case.memory, case.promotion)
    repair = None if looked_after else stages.deploy(draft, upkeep, plan)
    if repair is None and service and service.run.phase == "done":
        repair = stages.readdress(draft, upkeep, case.promotion)
    if repair and repair.wait and not outcome.wait:
        return replace(outcome, wait=replace(repair.wait, progress=repair.message))
    return outcome


def _keep_weights(draft: Draft, case: Case, *, last_recorded: bool) -> None:
    promotion = case.promotion
    if draft.world.artifacts.get(case.artifact or ""):
        draft.keep_artifacts.add(case.artifact)
    if promotion:
        draft.keep_artifacts.update((promotion.plan.artifact, promotion.previous_artifact))
    else:
        draft.keep_artifacts.add(case.memory.previous_artifact)
    if last_recorded and case.record and case.record.artifact:
        case.artifact = case.record.artifact.key
        draft.keep_artifacts.add(case.artifact)


def _stop(draft: Draft, case: Case) -> Outcome | None:
    """The address goes first, so that no traffic is sent to a service that is going away."""
    if case.id in draft.world.addresses:
        draft.actions.append(actions.Withdraw(case.id))
        draft.keep_services.update(draft.workloads_of[case.id])
    elif not draft.workloads_of[case.id]:
        return None
    elif case.was_in("stop"):
        since, loop = case.memory.since, draft.desired.settings.loop
        services = draft.workloads_of[case.id].items()
        draft.keep_services.update(name for name, service in services if is_draining(service, since, loop, draft.now))
    return _STOPPING


def _prune_held(case: Case, count: int, allow: str | None) -> Outcome:
    message = (
        f"Its file is gone, but most of the fleet's are ({count}), which looks like an accident. To take them down, "
        "run sync with --allow-prune, or set prune.allow in reconciler.yaml to a commit that lacks them."
    )
    if allow:
        message += f" It is now {allow}, which is not on the source branch or still has this file."
    kept: Status = "inactive" if case.record and case.record.status == "inactive" else "pending"
    return Outcome("deployed" if case.promotion else kept, None, "PruneHeld", message)
