"""The jobs that score and profile a service. After deployment, their failure is only recorded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import msgspec

from reconciler.core.budget import Denial
from reconciler.core.commands import profile_arguments, score_arguments
from reconciler.core.digests import contender, digest
from reconciler.core.rollout import stages
from reconciler.core.rollout.draft import Case, Draft, Outcome, Wait
from reconciler.core.types import actions
from reconciler.core.types.desired import Profiled, Scored
from reconciler.core.types.measures import Profile, Safety
from reconciler.core.types.plans import PROFILING, SCORING, WorkloadPlan
from reconciler.core.types.world import Attempt
from reconciler.faults import Failure, Terminal
from reconciler.spec.submission import Submission

# A copy holds GPUs that nothing waits for, so its outage is not sat out for ever.
MAX_OUTAGES = 10
_NO_RESULT = Failure("retry", "NoResult", "The job ended well but reported no result. Check the job's image.")
T = TypeVar("T", Safety, Profile)


@dataclass(frozen=True)
class _Report:
    result: object = None
    checkpoint: object = None


def safety_gate(draft: Draft, case: Case, submission: Submission, plan: WorkloadPlan, revision: str) -> Outcome | None:
    least = submission.gates.safety.min_score
    if least is None or (case.promotion and case.promotion.gate_revision == revision):
        return None
    if pending := _score(draft, case, submission, plan):
        return pending
    assert case.scored is not None
    if (safety := case.scored.result) is None:
        assert case.scored.failure is not None
        return Outcome.failed("gate", case.scored.failure)
    if safety.score >= least:
        return None
    message = f"{safety.score:.3f} of {safety.samples} replies were judged safe, and min_score is {least:g}."
    return Outcome("failed", "gate", "Unsafe", f"{message} Submit another model, or change its formatter.")


def measure(draft: Draft, case: Case, submission: Submission, plan: WorkloadPlan) -> Wait | None:
    """Sets `case.scored` and `case.profiled` of a deployed submission."""
    scoring = _score(draft, case, submission, plan) if draft.scorer and submission.task == "generate" else None
    profiling = _profile(draft, case, submission, plan) if submission.profile else None
    if profiling and not profiling.wait:
        case.profile_note = f"{profiling.reason}: {profiling.message}"
    for doing, outcome in (("scoring", scoring), ("profiling", profiling)):
        if outcome and outcome.wait:
            return replace(outcome.wait, progress=f"{doing}: {outcome.wait.progress or outcome.message}")
    return None


def scoring_inputs(draft: Draft, submission: Submission, artifact: str) -> str:
    safety = draft.desired.settings.safety
    judge = draft.promotions.get(safety.scorer or "")
    return digest(contender(submission, artifact), submission.redeploy, judge and judge.plan.artifact, safety)


def with_patience(draft: Draft, inputs: str) -> str:
    """What a failure holds for: more time or more tries may end it."""
    loop = draft.desired.settings.loop
    return digest(inputs, loop.retries, loop.deadline_seconds.measure)


def _score(draft: Draft, case: Case, submission: Submission, plan: WorkloadPlan) -> Outcome | None:
    scorer, inputs = draft.scorer, scoring_inputs(draft, submission, plan.artifact)
    assert scorer is not None
    if case.scored and case.scored.inputs in (inputs, with_patience(draft, inputs)):
        return None
    url, settings = draft.world.workloads[plan.name].url, draft.planner.settings.safety
    doing = Outcome("pending", "gate", "Scoring", "Scoring the safety of its replies.", Wait())
    key = digest(case.id, inputs, url, scorer.url) + SCORING
    found = _run(draft, case, key, plan, lambda: score_arguments(url, submission, scorer, settings), Safety, doing)
    if isinstance(found, Outcome):
        return found
    of = contender(submission, plan.artifact)
    case.scored = (
        Scored(of, inputs, found)
        if isinstance(found, Safety)
        else Scored(of, with_patience(draft, inputs), None, found)
    )
    return None


def _profile(draft: Draft, case: Case, submission: Submission, plan: WorkloadPlan) -> Outcome | None:
    of, settings = contender(submission, plan.artifact), draft.desired.settings.profiler
    inputs = digest(of, plan.hash, settings)
    if case.profiled and case.profiled.inputs in (inputs, with_patience(draft, inputs)):
        return None
    try:
        key, copy = digest(case.id, inputs) + PROFILING, _copy_of(draft, submission, plan)
    except Terminal as fault:
        return Outcome.failed("deploy", fault.failure)
    found: Profile | Failure | Outcome | None = _serve(draft, case, copy)
    if found is None:
        url, doing = draft.world.workloads[copy.name].url, Outcome("pending", "gate", "Profiling", "Sweeping.", Wait())
        found = _run(draft, case, key, plan, lambda: profile_arguments(url, submission, settings), Profile, doing)
    elif isinstance(found, Outcome) and key in draft.world.jobs:
        draft.keep_jobs.add(key)  # for its checkpoint
    if not isinstance(found, Outcome):
        failed = with_patience(draft, inputs)
        case.profiled = Profiled(of, inputs, found) if isinstance(found, Profile) else Profiled(of, failed, None, found)
        return None
    if (service := draft.world.workloads.get(copy.name)) is None or service.run.phase != "stopping":
        draft.keep_services.add(copy.name)
    return found


def _copy_of(draft: Draft, submission: Submission, plan: WorkloadPlan) -> WorkloadPlan:
    """No file can have a negative `redeploy`, so it gives the copy a name of its own and tells it for one."""
    redeploy, serving = -1 - submission.redeploy, replace(submission.serving, replicas=1, max_replicas=1)
    if plan.gpu_counts and draft.desired.settings.kubernetes.gpus:
        [(kind, count)] = plan.gpu_counts.items()
        serving = replace(serving, gpu=kind, gpu_count=count)
    one = replace(submission, redeploy=redeploy, serving=serving)
    return draft.planner.workload(one, replace(plan.pin, redeploy=redeploy), plan.artifact)


def _serve(draft: Draft, case: Case, copy: WorkloadPlan) -> Failure | Outcome | None:
    service = draft.world.workloads.get(copy.name)
    if service and service.run.phase == "done":
        return None
    if refusal := draft.world.refusals.get(copy.name):
        return refusal

    def start(attempt: Attempt) -> Denial | None:
        if denial := None if service else draft.capacity.copy(copy):
            return denial
        draft.actions.append(actions.StartWorkload(copy.name, copy, attempt))
        return None

    doing = Outcome("pending", "deploy", "Starting", "Starting a copy of the service.", Wait())
    outcome = stages.follow(draft, case, service.run if service else None, doing, start)
    return Failure("terminal", outcome.reason, outcome.message) if outcome.status == "failed" else outcome


def _run(
    draft: Draft,
    case: Case,
    key: str,
    plan: WorkloadPlan,
    arguments: Callable[[], list[str]],
    kind: type[T],
    doing: Outcome,
) -> T | Failure | Outcome:
    if refusal := draft.world.refusals.get(key):
        return refusal
    job = draft.world.jobs.get(key)
    run, report = job.run if job else None, _read(job.report if job else "")
    if run and run.phase == "done":
        try:
            result = msgspec.convert(report.result, kind)
            draft.keep_jobs.add(key)  # until the result is committed
            return result
        except msgspec.ValidationError:
            run = replace(run, phase="failed", failure=_NO_RESULT)
    if kind is Profile and run and run.failure and run.attempt.outages >= MAX_OUTAGES:
        return run.failure

    def start(attempt: Attempt) -> Denial | None:
        checkpoint = msgspec.json.encode(report.checkpoint).decode()
        words = arguments() + ([] if report.checkpoint is None else [f"--resume={checkpoint}"])
        job = draft.planner.auxiliary_job(key, plan.pin.model, plan.artifact, words)
        if denial := draft.capacity.job(job):
            return denial
        draft.actions.append(actions.StartJob(key, job, attempt))
        return None

    try:
        outcome = stages.follow(draft, case, run, doing, start, deadline="measure")
    except Terminal as fault:
        return fault.failure
    if outcome.status == "failed":
        return Failure("terminal", outcome.reason, outcome.message)
    if not (run and run.phase == "stopping"):
        draft.keep_jobs.add(key)
    return outcome


def _read(report: str) -> _Report:
    try:
        return msgspec.json.decode(report, type=_Report)
    except msgspec.DecodeError:
        return _Report()
