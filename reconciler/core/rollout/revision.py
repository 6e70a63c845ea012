"""The rollout of an active submission: resolve, pack, deploy, gate, promote, and then what follows in service."""

from dataclasses import replace

from reconciler.core.digests import digest, gate_revision
from reconciler.core.rollout import stages
from reconciler.core.rollout.failures import failed_on, still_failed
from reconciler.core.rollout.pinning import resolve
from reconciler.core.rollout.suitability import objections
from reconciler.core.serving.profiling import profile
from reconciler.core.serving.publishing import publish
from reconciler.core.serving.scoring import score_in_service
from reconciler.core.sharing.planning import as_if_alone, plan_workload
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.conditions import Admitted, FailedOn, Ready, Replacing, Resolved, Revision, Serving
from reconciler.core.types.record import Stage
from reconciler.core.types.refs import Awake
from reconciler.core.types.step import Step, found, stalled
from reconciler.faults import Failure, Terminal
from reconciler.spec.submission import Submission

# In order. A stage whose step has a `Ready` is where the rollout stands, and the later stages do not run.
STAGES = (stages.pack, stages.await_peers, stages.deploy_revision, stages.gate, stages.promote)


def roll_out(snapshot: Snapshot, subject: Subject, submission: Submission) -> Step:
    step = resolve(snapshot, subject, submission)
    if step.resolved is None:
        return step
    step += _changes_a_routes_task(snapshot, subject, submission) or _plan(snapshot, submission, step.resolved)
    if (revision := step.get(Revision)) is None:
        return step
    if failed := _still_failed(snapshot, subject, revision):
        return step + failed

    for stage in STAGES:
        step += stage(snapshot, subject, revision, step)
        if step.ready:
            return _give_up(snapshot, subject, revision, step) if step.is_stalled else step
    for follow_up in (publish, score_in_service, profile):
        step += follow_up(snapshot, subject, revision)
    return step + found(_deployed(subject))


def _deployed(subject: Subject) -> Ready:
    """The message repeats any `summary` and `warning` in the gates' figures."""
    gates = sorted(subject.promotion.gates.items()) if subject.promotion else ()
    notes = (figures.get(key) for _, figures in gates for key in ("summary", "warning"))
    return Ready(Serving(), "Deployed", " ".join(["It passed its gates and takes traffic.", *filter(None, notes)]))


def _changes_a_routes_task(snapshot: Snapshot, subject: Subject, submission: Submission) -> Step | None:
    old, routes = subject.promotion, snapshot.routes_by_target.get(subject.id)
    if old is None or not routes or old.submission.task == submission.task:
        return None
    message = (
        f"It serves the route {routes[0]} with task: {old.submission.task}. Give the new task a submission of its own."
    )
    return stalled("resolve", Failure("terminal", "OtherTask", message))


def _plan(snapshot: Snapshot, submission: Submission, resolved: Resolved) -> Step:
    """The `Revision`, unless the model does not suit the file or a template does not render."""
    pin, artifact = resolved.pin, resolved.artifact
    base = resolved.base_artifact
    if errors := [each for each in objections(submission, pin.model, snapshot.settings) if each.severity == "error"]:
        return stalled("resolve", Failure("terminal", errors[0].reason, "\n".join(each.message for each in errors)))
    try:
        model, key = (pin.model.whole, base) if base and not snapshot.world.is_packed(base) else (pin.model, artifact)
        job = snapshot.planner.pack_job(model, submission.quantization, key)
        workload = plan_workload(snapshot, submission, pin, artifact)
    except Terminal as fault:
        return stalled("deploy", fault.failure)
    thresholds = {gate.name: gate.thresholds(submission) for gate in snapshot.gates}
    gated = digest(workload.hash, artifact, submission.redeploy) if workload.sharing else workload.hash
    return found(Revision(submission, job, workload, gate_revision(gated, submission, thresholds)))


def _still_failed(snapshot: Snapshot, subject: Subject, revision: Revision) -> Step | None:
    stage = subject.record.stage if subject.record and subject.record.status == "failed" else None
    if stage == "pack" and snapshot.world.is_packed(revision.pack.ref.key):
        return None  # the store was slow to show the artifact, or another submission has packed it
    mark = _failed_on(snapshot, stage, revision)
    return still_failed(subject, mark) if mark else None


def _give_up(snapshot: Snapshot, subject: Subject, revision: Revision, step: Step) -> Step:
    """A revision that has failed no longer needs its workload, and is not tried again with the same inputs."""
    assert step.ready is not None
    stage, plan, world = step.ready.rollout.stage, revision.workload, snapshot.world
    needs = frozenset(ref for ref in step.needs if ref != plan.ref and not isinstance(ref, Awake))
    step = replace(step.without(Replacing).without(Admitted), needs=needs)
    # These two may be mended outside git, so they are judged anew on every pass.
    is_down = stage == "deploy" and subject.has_promoted_weights(revision) and plan.ref not in world.apply_errors
    if is_down or revision.pack.ref.key in world.unreadable:
        return step
    mark = _failed_on(snapshot, stage, revision)
    return step + found(mark) if mark else step


def _failed_on(snapshot: Snapshot, stage: Stage | None, revision: Revision) -> FailedOn | None:
    """What each stage is given. The digests are stored, so a change here would retry every failed submission."""
    submission, job, plan = revision.submission, revision.pack, revision.workload
    inputs: object
    if stage == "pack":
        inputs = {"artifact": revision.artifact, "gpus": job.gpus, "manifest": job.manifest}, submission.redeploy
    elif stage == "deploy" and plan.sharing:
        # The failure changes the pool's capacity, which must not count as a reason to try again.
        alone = as_if_alone(snapshot, submission, plan).manifest
        inputs = alone, submission.serving.rollout, revision.artifact, submission.redeploy
    elif stage == "deploy":
        inputs = plan.manifest, submission.serving.rollout
    elif stage == "gate":
        outside = [
            gate.fleet_inputs(snapshot, revision)
            for gate in snapshot.gates
            if gate.applies_to(submission, plan.pin.model)
        ]
        inputs = (revision.gate_revision, *filter(None, outside)) if any(outside) else (revision.gate_revision, False)
    elif stage == "promote":
        inputs = plan.address, revision.gate_revision
    else:
        return None
    return failed_on(snapshot, stage, inputs)
