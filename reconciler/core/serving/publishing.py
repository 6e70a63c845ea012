"""Pushes a deployed submission's weights to the Hub. Whatever becomes of that, it stays deployed."""

from dataclasses import replace

from reconciler.core.commands import publish_arguments
from reconciler.core.digests import digest
from reconciler.core.names import published_repo
from reconciler.core.rollout.draft import Case, Draft, Wait
from reconciler.core.rollout.retries import BackOff, next_step
from reconciler.core.types import actions
from reconciler.core.types.plans import PUBLISHING
from reconciler.core.types.world import Attempt, Run
from reconciler.faults import Failure, Terminal

# The usual cause is a token or a permission, which is mended outside git, so the loop never gives up.
RETRY_SECONDS = 3600


def publish(draft: Draft, case: Case) -> Wait | None:
    """Sets `case.published` or `case.publish_error`."""
    settings, key = draft.desired.settings, case.artifact or ""
    owner, manifest = settings.models.publish_to, draft.world.artifacts.get(key)
    if not owner or not manifest or manifest.quantization == "none":
        return None
    if (anatomy := manifest.model.anatomy) and anatomy.quantized != "none":
        return None  # it only passed through
    repo = published_repo(owner, manifest.model.repo, manifest.quantization)
    if case.memory.published == (key, repo):
        return None

    arguments = publish_arguments(draft.planner.artifact_uri(key), settings)
    try:
        plan = draft.planner.auxiliary_job(key + PUBLISHING, manifest.model, key, arguments)
    except Terminal as fault:
        case.publish_error = f"{fault.reason}: {fault.message}"
        return None
    job = draft.world.jobs.get(plan.artifact)
    if job and (job.plan_digest != digest(plan) or job.run.phase == "stopping"):
        return Wait("publishing")
    draft.keep_jobs.add(plan.artifact)
    if job and job.run.phase == "done":
        case.published = key, repo
        return None

    def report(failure: Failure) -> None:
        if not (case.publish_error or "").startswith(f"{failure.reason}:"):
            case.publish_error = f"{failure.reason}: {failure.message}"

    recorded = case.record.artifact if case.record else None
    case.publish_error = recorded.publish_error if recorded and recorded.key == key else None
    run = job.run if job else None
    step = draft.world.refusals.get(plan.artifact) or next_step(run, "pack", settings.loop, draft.now)
    match step:
        case Run(blocked=Failure() as cause):
            report(cause)
            return None
        case Run():
            return Wait(f"publishing: {step.progress}".removesuffix(": "))
        case BackOff(failure, attempt):
            report(failure)
            return Wait(failure.message) if attempt.outages <= settings.loop.retries else None
        case Failure():
            report(step)
            if run is None or draft.now < (run.ended or run.started or 0) + RETRY_SECONDS:
                return None
            step = replace(run.attempt, retries=run.attempt.retries + 1)
    assert isinstance(step, Attempt)
    if plan.artifact not in draft.started and not draft.capacity.job(plan):
        draft.started.add(plan.artifact)
        draft.actions.append(actions.StartJob(plan.artifact, plan, step))
    return Wait("publishing")
