"""The resolve stage, which pins a file's repo and revision to one commit."""

from dataclasses import replace

from reconciler.core.digests import artifact_key, base_key, digest
from reconciler.core.names import is_shared
from reconciler.core.operations import operate, report, timed
from reconciler.core.rollout.failures import failed_on, still_failed
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.artifact import Model
from reconciler.core.types.conditions import Ready, Resolved, Resolving
from reconciler.core.types.plans import Pin, ResolvePlan
from reconciler.core.types.refs import ArtifactsOf, OperationRef
from reconciler.core.types.step import NOTHING, Step, found, needing
from reconciler.spec.submission import Submission


def known_pin(snapshot: Snapshot, subject: Subject, submission: Submission) -> Step:
    """`Resolved`, if git, the address or a live workload has a pin for the file as it is written."""
    state, promotion = subject.state, subject.promotion
    promoted = (promotion.plan.pin, promotion.previous_pin) if promotion else ()
    live = (
        workload.pin
        for workload in subject.workloads.values()
        if workload.role == "serving" and not is_shared(workload.owner)
    )
    pins = (state.pin, *promoted, state.previous_pin, *live)
    pin = next((pin for pin in pins if pin and pin.belongs_to(submission)), None)
    return _resolved(snapshot, submission, pin) if pin else NOTHING


def resolve(snapshot: Snapshot, subject: Subject, submission: Submission) -> Step:
    """`Resolved`, or where the task that finds the pin stands."""
    if (known := known_pin(snapshot, subject, submission)).resolved:
        return known
    repo, revision = submission.model_repo, submission.revision
    base = submission.base_repo, submission.base_revision
    inputs = (repo, revision, submission.redeploy, snapshot.settings.models.folders, *(base if any(base) else ()))
    if failed := still_failed(subject, failure_mark := failed_on(snapshot, "resolve", inputs)):
        return failed

    ref = OperationRef("resolve", digest(subject.id, inputs))
    task = snapshot.world.operations.get(ref)
    model = task.result if task else None if any(base) else snapshot.packed_models.get((repo, revision))
    if isinstance(model, Model):
        model = _on_pinned_base(snapshot, subject, submission, model)
        pinned = _resolved(snapshot, submission, Pin(model, revision, submission.redeploy, *base))
        return pinned + timed(snapshot, subject, "resolve", task) + needing(ref)  # until the pin is committed
    progress = operate(snapshot, subject, ref, lambda: ResolvePlan(ref, repo, revision, *base), task)
    step = report(subject, Ready(Resolving(), "Resolving", f"Resolving {repo}."), progress)
    return step + (found(failure_mark) if step.is_stalled else needing(ArtifactsOf(repo)))


def _resolved(snapshot: Snapshot, submission: Submission, pin: Pin) -> Step:
    packed_as = pin.model, submission.quantization, snapshot.settings
    return found(Resolved(pin, artifact_key(*packed_as), base_key(*packed_as)))


def _on_pinned_base(snapshot: Snapshot, subject: Subject, submission: Submission, model: Model) -> Model:
    """An adapter on the version of its base that it or the fleet has already, so that a moved branch takes no GPU.

    The base is resolved anew only when every adapter that is pinned to it has had its `redeploy` raised.
    """
    if model.base is None:
        return model
    old = subject.state.pin
    own = old.model.base if old and old.has_base_of(submission) and old.redeploy == submission.redeploy else None
    if own and own.repo == model.base.repo:
        return replace(model, base=own)
    return replace(model, base=snapshot.pools.base_for(submission, model.base.repo) or model.base)
