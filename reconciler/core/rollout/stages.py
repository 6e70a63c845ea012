"""The stages of a rollout. Each returns where the submission stands, or None once it is past that stage."""

from collections.abc import Callable
from dataclasses import replace

from reconciler.core.budget import OVER_BUDGET, WAITING_FOR_GPUS, Denial
from reconciler.core.digests import digest
from reconciler.core.rollout.draft import Case, Draft, Outcome, Wait
from reconciler.core.rollout.retries import BackOff, next_step
from reconciler.core.types import actions
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import JobPlan, Pin, WorkloadPlan
from reconciler.core.types.record import Stage
from reconciler.core.types.stress import Stress
from reconciler.core.types.world import Attempt, Promotion, Run
from reconciler.faults import Failure
from reconciler.spec.submission import Submission

_NO_ARTIFACT = Failure("retry", "NoArtifact", "The pack job ended well but left no artifact. Check the store's URL.")


def resolve(draft: Draft, case: Case, submission: Submission) -> Outcome | None:
    """Sets `case.pin`."""
    repo, revision = submission.model_repo, submission.revision
    key = f"resolve/{case.id}/{digest(repo, revision, submission.redeploy, draft.desired.settings.models.folders)}"
    task = draft.world.tasks.get(key)
    model = task.result if task else draft.packed_models.get((repo, revision))
    if isinstance(model, Model):
        case.pin = Pin(model, revision, submission.redeploy)
        case.time("resolve", task.run if task else None, draft.now)
        draft.keep_tasks.add(key)  # until the pin is committed
        return None

    def start(attempt: Attempt) -> None:
        draft.actions.append(actions.StartResolve(key, repo, revision, attempt))

    doing = _pending("resolve", "Resolving", f"Resolving {repo}.")
    outcome = follow(draft, case, task.run if task else None, doing, start)
    if outcome.status == "pending":
        draft.keep_tasks.add(key)
    return outcome


def pack(draft: Draft, case: Case, plan: JobPlan, *, may_start: bool) -> Outcome | None:
    key = plan.artifact
    job = draft.world.jobs.get(key)
    if draft.world.artifacts.get(key):
        case.time("pack", job.run if job else None, draft.now)
        return None
    if refusal := draft.world.refusals.get(key):
        return Outcome.failed("pack", refusal)
    run = job.run if job else None
    if run and run.phase == "done":
        run = replace(run, phase="failed", failure=_NO_ARTIFACT)
    if job and run and run.phase == "failed" and job.plan_digest != digest(plan):
        run = None  # what failed is not what is asked for now

    def start(attempt: Attempt) -> Denial | None:
        if key in draft.started:
            return None
        if denial := draft.capacity.job(plan):
            return denial
        if may_start:
            draft.started.add(key)
            draft.actions.append(actions.StartJob(key, plan, attempt))
        return None

    outcome = follow(draft, case, run, _pending("pack", "Packing", "Packing the weights."), start)
    if outcome.status == "pending" and not (run and run.phase == "stopping"):
        draft.keep_jobs.add(key)
    return outcome


def deploy(
    draft: Draft, case: Case, plan: WorkloadPlan, *, may_start: bool = True, alone: bool = False
) -> Outcome | None:
    """With `alone`, the promoted service stops first."""
    service = draft.world.workloads.get(plan.name)
    run = service.run if service else None
    promoted = case.is_promoted(plan)
    if refusal := draft.world.refusals.get(plan.name):
        return Outcome.failed("deploy", refusal)
    staying = {plan.name} if alone or case.promotion is None else {plan.name, case.promotion.plan.name}
    going = [name for name in draft.workloads_of[case.id] if name not in staying and name not in draft.keep_services]
    if case.promotion is None and case.id in draft.world.addresses:
        going, alone = [], False  # any of them may be the one that a damaged address leads to
    case.replacing = alone and service is not None

    def start(attempt: Attempt) -> Denial | None:
        denial = None if promoted else draft.capacity.rollout_denial(case.id)
        if denial := denial or draft.capacity.service(plan, alone=alone):
            return denial
        if not promoted:
            draft.capacity.rolling_out(case.id)
        case.replacing = alone and may_start
        if may_start and not going:  # what is going still has the GPUs
            draft.actions.append(actions.StartWorkload(plan.name, plan, attempt))
        return None

    outcome = None
    if service and service.run.phase != "stopping" and not draft.planner.is_applied(plan.manifest, service.live):
        denial = draft.capacity.service(plan, alone=False)
        if denial and not promoted:
            # It queues anew. Holding GPUs and a slot while it waits for more, it could wait for itself.
            return _pending("deploy", "Starting", "Starting the service.")
        outcome = (
            _denied("deploy", denial) if denial else _pending("deploy", "Updating", "Updating the service in place.")
        )
        if not denial:
            draft.actions.append(actions.UpdateWorkload(plan.name, plan))
    elif run and run.phase == "done":
        case.time("deploy", run, draft.now)
    else:
        doing = (
            ("Restarting", "Starting the promoted service again.")
            if promoted
            else ("Starting", "Starting the service.")
        )
        outcome = follow(draft, case, run, _pending("deploy", *doing), start)
    if promoted and outcome and outcome.reason in (WAITING_FOR_GPUS, OVER_BUDGET):
        return outcome  # it may not grow, so it is kept, and repaired, as it was promoted
    if (outcome is None or outcome.status == "pending") and not (run and run.phase == "stopping"):
        draft.keep_services.add(plan.name)
    return outcome


def gate(draft: Draft, case: Case, submission: Submission, plan: WorkloadPlan, revision: str) -> Outcome | None:
    """Sets `case.stress` and `case.fidelity`."""
    if case.promotion and case.promotion.gate_revision == revision:
        case.stress, case.fidelity = case.promotion.stress, case.promotion.fidelity
        return None
    service = draft.world.workloads[plan.name]
    # A result counts only for the very process that gave it.
    key = f"gate/{case.id}/{digest(revision, service.run.started, service.run.ended, service.run.attempt)}"
    task = draft.world.tasks.get(key)
    case.fidelity = task.fidelity if task else None
    if task and isinstance(task.result, Stress):
        case.stress = task.result
        case.time("gate", task.run, draft.now)
        if task.run.phase == "done":
            draft.keep_tasks.add(key)  # until the promotion is seen
            return None

    def start(attempt: Attempt) -> Denial | None:
        if denial := draft.capacity.rollout_denial(case.id):
            return denial
        draft.capacity.rolling_out(case.id)
        baseline = draft.peer(named := submission.gates.fidelity.baseline, "generate")
        if (
            baseline is None
            and (promoted := draft.promotions.get(named or ""))
            and promoted.submission.task == "generate"
        ):
            return Denial("WaitingForBaseline", f"Waiting until its baseline, {named}, runs again.")
        draft.actions.append(actions.StartGate(key, service.url, submission, attempt, baseline))
        return None

    doing = _pending("gate", "Gating", "Running its gates.")
    outcome = follow(draft, case, task.run if task else None, doing, start)
    if outcome.status == "pending":
        draft.keep_tasks.add(key)
    return outcome


def promote(draft: Draft, case: Case, submission: Submission, plan: WorkloadPlan, revision: str) -> Outcome | None:
    old = case.promotion
    if old and (old.submission, old.plan, old.gate_revision) == (submission, plan, revision):
        return readdress(draft, case, old)
    assert case.stress is not None
    previous_pin, previous_artifact = case.memory.previous_pin, case.memory.previous_artifact
    timings = (case.record.timings if case.record else {}) | case.timings
    if old:
        previous_pin = old.plan.pin if old.plan.pin != plan.pin else old.previous_pin
        previous_artifact = old.plan.artifact if old.plan.artifact != plan.artifact else old.previous_artifact
        timings = old.timings | timings if case.is_promoted(plan) else timings
    new = Promotion(submission, plan, revision, case.stress, timings, previous_pin, previous_artifact, case.fidelity)
    if old and case.is_promoted(plan):
        new = replace(new, superseded=old.superseded, at=old.at)
    else:
        new = replace(new, superseded=old.plan.name if old else None, at=draft.now)
    return _point(draft, case, new)


def readdress(draft: Draft, case: Case, promotion: Promotion) -> Outcome | None:
    """Mends a stable address that someone edited or deleted."""
    address, wanted = draft.world.addresses.get(case.id), promotion.plan.address
    if address and address.promotion and (wanted is None or draft.planner.is_applied(wanted, address.live or {})):
        return None
    return _point(draft, case, promotion)


def _point(draft: Draft, case: Case, promotion: Promotion) -> Outcome:
    if refusal := draft.world.refusals.get(case.id):
        return Outcome.failed("promote", refusal)
    draft.actions.append(actions.Promote(case.id, promotion))
    return _pending("promote", "Promoting", "Pointing the address at the service.")


def follow(
    draft: Draft,
    case: Case,
    run: Run | None,
    doing: Outcome,
    start: Callable[[Attempt], Denial | None],
    deadline: str = "",
) -> Outcome:
    """Takes the next step with a run that is not done."""
    stage = doing.stage
    assert stage is not None
    match step := next_step(run, deadline or stage, draft.desired.settings.loop, draft.now):
        case Failure():
            return Outcome.failed(stage, step)
        case BackOff(failure, attempt):
            wait = Wait(failure.message, attempt.outages if failure.kind == "outage" else 0)
            return Outcome("pending", stage, failure.reason, f"Trying again. {failure.message}", wait)
        case Attempt():
            if denial := start(step):
                return _denied(stage, denial)
            attempt, progress = step, ""
        case Run(blocked=Failure() as cause):
            return Outcome("pending", stage, cause.reason, cause.message, Wait(cause.message, blocked=True))
        case Run():
            attempt, progress = step.attempt, step.progress
    # A retry keeps its cause in the record, or a long outage would commit twice for every try.
    if attempt != Attempt() and case.record and case.was_in(stage):
        doing = replace(doing, reason=case.record.reason, message=case.record.message)
    return replace(doing, wait=Wait(progress))


def _pending(stage: Stage, reason: str, message: str) -> Outcome:
    return Outcome("pending", stage, reason, message, Wait())


def _denied(stage: Stage, denial: Denial) -> Outcome:
    return Outcome("pending", stage, denial.reason, denial.message, None if denial.hopeless else Wait(denial.message))
