"""Takes one submission a step towards what its file, or the lack of one, asks for."""

from collections.abc import Iterator
from dataclasses import replace

from reconciler.core.arena.retirement import retire
from reconciler.core.retries import is_under_way
from reconciler.core.rollout.pinning import known_pin, resolve
from reconciler.core.rollout.revision import roll_out
from reconciler.core.rollout.weights import keep_weights
from reconciler.core.serving.draining import drain, drain_all
from reconciler.core.serving.health import check_health
from reconciler.core.serving.standby import keep_on_standby
from reconciler.core.serving.upkeep import keep_serving
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.conditions import Healthy, Held, Ready, Resolved, Stalled, Stopped, Stopping
from reconciler.core.types.record import Status
from reconciler.core.types.refs import AddressRef, EveryArtifact, OperationRef, WorkloadRef
from reconciler.core.types.step import NOTHING, Step, Wait, found, needing
from reconciler.spec.submission import Submission

_STOPPING = Ready(Stopping(), "Stopping", "Stopping its services.")
_INACTIVE = Ready(
    Stopped("inactive"), "Inactive", "No service runs, and its weights are kept. Set state: active to serve it."
)
_TORN_DOWN = Ready(Stopped("torndown"), "TornDown", "Its file says state: torndown.")
_DELETED = Ready(Stopped("torndown"), "FileDeleted", "Its file was deleted.")


def step_submission(snapshot: Snapshot, held: set[str], subject: Subject) -> Step:
    """The whole step of one submission. `held` are the ids that have no file and that the prune guard keeps up."""
    submission = subject.submission
    if subject.entry and subject.entry.has_unreadable_state:
        return _freeze(snapshot, subject)
    if submission and submission.suspend:
        return retire(subject) + _suspend(snapshot, subject, submission)
    if subject.leaving:
        return retire(subject) + _take_down(snapshot, subject)

    if submission and submission.state == "active":
        step = roll_out(snapshot, subject, submission)
    else:
        step = found(_why_it_stays(snapshot, subject, held))
        if submission and submission.state == "inactive":  # its file's weights are kept, also while it is still in use
            step += known_pin(snapshot, subject, submission)
    step += keep_weights(snapshot, subject, step)
    step += keep_serving(snapshot, subject, step)
    step += check_health(snapshot, subject, step)
    return retire(subject) + step + drain(snapshot, subject) + keep_on_standby(snapshot, subject)


def _take_down(snapshot: Snapshot, subject: Subject) -> Step:
    """Needs no address, and needs the workloads only until their requests are done. An inactive one keeps weights."""
    submission = subject.submission
    if submission and submission.state == "inactive":
        step = found(_INACTIVE) + resolve(snapshot, subject, submission)
        step += keep_weights(snapshot, subject, step)
    else:
        step = found(_TORN_DOWN if submission else _DELETED)
    draining = drain_all(snapshot, subject)
    if subject.address is None and not subject.workloads and not draining.needs:
        return step
    stuck = (each.run.blocked for each in subject.workloads.values() if each.run.phase == "stopping")
    if cause := next(filter(None, stuck), None):
        stopping = found(Ready(Stopping(), cause.reason, cause.message), wait=Wait(cause.message, blocked=True))
    else:
        stopping = found(_STOPPING, wait=Wait())
    return replace(step, wait=None) + stopping + draining


def _suspend(snapshot: Snapshot, subject: Subject, submission: Submission) -> Step:
    """Needs all that the submission has and changes nothing. A pack job may finish, if it does so by its deadline."""
    step = known_pin(snapshot, subject, submission)
    if pinned := step.resolved:
        step += needing(*_packs_under_way(snapshot, pinned))
    status: Status = "pending"
    record, incident = subject.record, subject.state.incident
    if subject.promotion and subject.promotion.submission == replace(submission, suspend=False):
        status = "deployed"
    elif record and record.status in ("inactive", "torndown") and record.status == submission.state:
        status = record.status
    message = "The loop leaves it as it is until suspend is taken out of its file."
    step += found(Ready(Held(status), "Suspended", message)) + (found(Healthy(incident)) if incident else NOTHING)
    return step + _as_it_is(snapshot, subject) + keep_weights(snapshot, subject, step)


def _packs_under_way(snapshot: Snapshot, pinned: Resolved) -> Iterator[OperationRef]:
    loop, size = snapshot.settings.loop, pinned.pin.model.whole.size
    for key in filter(None, (pinned.artifact, pinned.base_artifact)):
        job = snapshot.world.operations.get(ref := OperationRef("pack", key))
        if (
            job
            and job.run.phase == "running"
            and (job.run.blocked or is_under_way(job.run, "pack", loop, snapshot.now, size))
        ):
            yield ref


def _freeze(snapshot: Snapshot, subject: Subject) -> Step:
    """Needs everything, since an unreadable state may protect anything. What is promoted is still repaired."""
    assert subject.record is not None
    step = found(Ready(Stalled("validate"), subject.record.reason, subject.record.message))
    if not (subject.submission and subject.submission.suspend):
        step += keep_serving(snapshot, subject, step, among=subject.workloads.keys())
    return step + _as_it_is(snapshot, subject) + needing(EveryArtifact())


def _as_it_is(snapshot: Snapshot, subject: Subject) -> Step:
    """A workload that is asleep goes on sleeping, and waking for requests."""
    serving = (name for name, each in (*subject.workloads.items(), *subject.shared.items()) if each.role == "serving")
    return needing(AddressRef(subject.id), *(WorkloadRef(name) for name in serving if name not in snapshot.sleeps))


def _why_it_stays(snapshot: Snapshot, subject: Subject, held: set[str]) -> Ready:
    """Why a submission that has no active file is not taken down."""
    if subject.id in held:
        return _prune_held(subject, len(held), snapshot.settings.prune.allow)
    if (findings := snapshot.desired.broken.get(subject.id)) is not None:
        lines = "\n".join(map(str, findings[:20]))
        return Ready(Stalled("validate"), "InvalidSubmission", f"{lines}\nMend the file and commit it.")
    routes = snapshot.routes_by_target.get(subject.id)
    users = routes or snapshot.reward_model_users[subject.id]
    named = ", ".join(users[:5]) + ", ..." * (len(users) > 5)
    role = "serves the route" if routes else "is the reward model of"
    return Ready(Held("deployed"), "InUse", f"It is to be taken down, but {role} {named}.")


def _prune_held(subject: Subject, count: int, allow: str | None) -> Ready:
    message = (
        f"Its file is gone, but most of the fleet's are ({count}), which looks like an accident. To take them down, "
        "run sync with --allow-prune, or set prune.allow in reconciler.yaml to a commit that lacks them."
    )
    if allow:
        message += f" It is now {allow}, which is not on the source branch or still has this file."
    kept: Status = "inactive" if subject.record and subject.record.status == "inactive" else "pending"
    return Ready(Held("deployed" if subject.promotion else kept), "PruneHeld", message)
