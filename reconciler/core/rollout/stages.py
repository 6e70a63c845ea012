"""The stages of a rollout. Each gives a step with no `Ready` once the revision is past it.

Each is given the snapshot, the submission, the revision to roll out, and the step of the stages before it.
"""

from dataclasses import replace

from reconciler.core.operations import as_failed, operate, report, timed
from reconciler.core.rollout.peers import await_reward_model
from reconciler.core.rollout.workloads import deploy, point_address, repair_address, restart_if_dead
from reconciler.core.serving.standby import standby_after
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.conditions import Admitted, Measured, Packing, Ready, Revision
from reconciler.core.types.plans import WorkloadPlan
from reconciler.core.types.refs import Awake
from reconciler.core.types.step import NOTHING, Step, found, needing, stalled
from reconciler.core.types.world import Promotion
from reconciler.faults import Failure

_PACKING = Ready(Packing(), "Packing", "Packing the weights.")
_NO_ARTIFACT = Failure("retry", "NoArtifact", "The pack job ended well but left no artifact. Check the store's URL.")


def pack(snapshot: Snapshot, subject: Subject, revision: Revision, _: Step) -> Step:
    plan, world = revision.pack, snapshot.world
    job = world.operations.get(plan.ref)
    if world.is_packed(plan.ref.key):
        return timed(snapshot, subject, "pack", job)
    if unreadable := world.unreadable.get(plan.ref.key):
        return stalled("pack", unreadable)
    if job and job.run.phase == "done":
        job = as_failed(job, _NO_ARTIFACT)
    if job and job.run.phase == "failed" and job.plan_digest != plan.digest:
        job = None  # what failed is not what is asked for now
    progress = operate(
        snapshot,
        subject,
        plan.ref,
        lambda: plan,
        job,
        may_start=may_start(subject, revision),
        size=revision.pin.model.whole.size,
    )
    return report(subject, _PACKING, progress)


def await_peers(snapshot: Snapshot, subject: Subject, revision: Revision, _: Step) -> Step:
    """Waits for the other submissions that the revision and its gates need."""
    passed, submission = _passed(subject, revision), revision.submission
    if passed and passed is subject.promotion:
        return NOTHING
    gates = (gate for gate in snapshot.gates if gate.applies_to(submission, revision.pin.model) and not passed)
    blockers = (gate.blocker(snapshot, submission) for gate in gates)
    blocker = await_reward_model(snapshot, submission) or next(filter(None, blockers), None)
    return found(blocker) if blocker else NOTHING


def deploy_revision(snapshot: Snapshot, subject: Subject, revision: Revision, _: Step) -> Step:
    """A workload that sleeps is left asleep, unless it has gates to run or must grow."""
    plan, serving, old = revision.workload, revision.submission.serving, subject.promotion
    is_gated = old is not None and old.gate_revision == revision.gate_revision
    if old and is_gated and subject.asleep and serving.may_sleep and plan.gpus <= old.plan.gpus:
        return NOTHING
    if restart := restart_if_dead(snapshot, subject, revision):
        return restart
    alone = (
        serving.rollout == "replace" and not subject.is_promoted(plan) and _may_stop_promoted(snapshot, subject, plan)
    )
    step = deploy(snapshot, subject, plan, may_start=may_start(subject, revision), alone=alone)
    if plan.ref not in step.needs or any(claim in subject.denials for claim in step.claims):
        return step
    if subject.asleep or not is_gated:
        step += needing(Awake(plan.name))
    return step + found(Admitted()) if plan.sharing else step


def gate(snapshot: Snapshot, subject: Subject, revision: Revision, _: Step) -> Step:
    """Runs the gates that apply, one after another."""
    if passed := _passed(subject, revision):
        return found(*(Measured(name, figures) for name, figures in passed.gates.items()))
    step = NOTHING
    for each in snapshot.gates:
        if step.ready is None and each.applies_to(revision.submission, revision.pin.model):
            step += each.step(snapshot, subject, revision)
    return step


def promote(snapshot: Snapshot, subject: Subject, revision: Revision, before: Step) -> Step:
    old, plan = subject.promotion, revision.workload
    if old and (old.submission, old.plan, old.gate_revision) == (revision.submission, plan, revision.gate_revision):
        return repair_address(snapshot, subject, old)
    timings = (subject.record.timings if subject.record else {}) | before.timings
    previous = subject.state.previous_pin, subject.state.previous_artifact
    if old:
        previous = (
            old.plan.pin if old.plan.pin != plan.pin else old.previous_pin,
            old.plan.artifact if old.plan.artifact != plan.artifact else old.previous_artifact,
        )
    new = Promotion(revision.submission, plan, revision.gate_revision, before.figures, timings, *previous)
    new = replace(new, source_commit=subject.source_commit, standby=standby_after(snapshot, subject, revision))
    if old and subject.is_promoted(plan):
        new = replace(new, timings=old.timings | timings, superseded=old.superseded, at=old.at)
    else:
        new = replace(new, superseded=old.plan.name if old else None, at=snapshot.now)
    return point_address(snapshot, new)


def may_start(subject: Subject, revision: Revision) -> bool:
    """No work starts on a pin before it is committed, or a crash could ship other weights than those begun with."""
    return revision.pin == subject.state.pin or subject.has_promoted_weights(revision)


def _may_stop_promoted(snapshot: Snapshot, subject: Subject, plan: WorkloadPlan) -> bool:
    """Whether the promoted workload has no other owner, or all its owners are replacing it with this same one."""
    if subject.promotion is None:
        return True
    name = subject.promotion.plan.name
    if len(snapshot.promoted_on[name]) == 1:
        return name not in subject.shared
    return snapshot.replacements.get(name) == plan.name


def _passed(subject: Subject, revision: Revision) -> Promotion | None:
    """The promotion by which the revision has passed its gates already: the one that serves, or the one on standby."""
    promotions = (subject.promotion, subject.standby.promotion if subject.standby else None)
    return next((each for each in promotions if each and each.gate_revision == revision.gate_revision), None)
