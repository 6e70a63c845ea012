"""Pushes a deployed submission's weights to the Hub. Whatever becomes of that, the submission stays deployed."""

from dataclasses import replace

from reconciler.core.commands import publish_arguments
from reconciler.core.names import published_repo
from reconciler.core.operations import Blocked, Done, Running, operate, start
from reconciler.core.retries import BackOff
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.conditions import Published, Revision
from reconciler.core.types.plans import JobPlan
from reconciler.core.types.refs import OperationRef
from reconciler.core.types.step import NOTHING, Step, Wait, found, needing
from reconciler.faults import Failure, Terminal

# The usual cause of a failure is a token or a permission, which is mended outside git, so the loop never gives up.
RETRY_SECONDS = 3600
_PUBLISHING = Wait("publishing")


def publish(snapshot: Snapshot, subject: Subject, revision: Revision) -> Step:
    """`Published`, if the fleet publishes and these weights were quantized here."""
    key, owner = revision.artifact, snapshot.settings.models.publish_to
    manifest = snapshot.world.artifacts.get(key)
    if not owner or not manifest or manifest.quantization == "none":
        return NOTHING
    if (shape := manifest.model.shape) and shape.quantized != "none":
        return NOTHING  # it only passed through
    repo = published_repo(owner, manifest.model.repo, manifest.quantization)
    if subject.state.published == (key, repo):
        return NOTHING
    arguments = publish_arguments(snapshot.planner.artifact_uri(key), snapshot.settings)
    try:
        plan = snapshot.planner.auxiliary_job(OperationRef("publish", key), manifest.model, key, arguments)
    except Terminal as fault:
        return found(Published(error=f"{fault.reason}: {fault.message}"))
    job = snapshot.world.operations.get(plan.ref)
    if job and (job.plan_digest != plan.digest or job.run.phase == "stopping"):
        return found(wait=replace(_PUBLISHING, blocked=job.run.phase == "stopping" and job.run.blocked is not None))
    return _push(snapshot, subject, plan, repo) + needing(plan.ref)  # a failed job too, which says when to try again


def _push(snapshot: Snapshot, subject: Subject, plan: JobPlan, repo: str) -> Step:
    job = snapshot.world.operations.get(plan.ref)
    progress = operate(snapshot, subject, plan.ref, lambda: plan, job)
    step = progress.step
    match progress.state:
        case Done():
            return found(Published(repo))
        case Running(progress=said):
            return step + found(_error(subject, plan), wait=Wait(f"publishing: {said}") if said else _PUBLISHING)
        case Blocked(cause):
            return found(_error(subject, plan, cause))
        case BackOff(failure, attempt):
            wait = Wait(failure.message) if attempt.outages <= snapshot.settings.loop.retries else None
            return found(_error(subject, plan, failure), wait=wait)
        case Failure() as failure:
            step = found(_error(subject, plan, failure))
            if job is None or snapshot.now < (job.run.ended or job.run.started or 0) + RETRY_SECONDS:
                return step
            again = start(subject, plan, replace(job.run.attempt, retries=job.run.attempt.retries + 1))
            return step + again.step + found(wait=_PUBLISHING)
    return step + found(_error(subject, plan), wait=replace(_PUBLISHING, queued=True))


def _error(subject: Subject, plan: JobPlan, failure: Failure | None = None) -> Published:
    """The recorded error stands until there is another reason, so that each try does not make a commit."""
    artifact = subject.record.artifact if subject.record else None
    recorded = artifact.publish_error if artifact and artifact.key == plan.ref.key else None
    if failure is None or (recorded or "").startswith(f"{failure.reason}:"):
        return Published(error=recorded)
    return Published(error=f"{failure.reason}: {failure.message}")
