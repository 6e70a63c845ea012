"""Keeps the revision that was superseded last warm, so that a revert needs no start and no gate."""

from dataclasses import replace

from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.claims import StandbyClaim
from reconciler.core.types.conditions import Revision
from reconciler.core.types.step import NOTHING, Step, found, needing
from reconciler.core.types.world import Standby


def keep_on_standby(snapshot: Snapshot, subject: Subject) -> Step:
    """Needs the workload of the revision on standby, unless the budget has given its GPUs to someone who waits."""
    if subject.standby is None:
        return NOTHING
    plan = subject.standby.promotion.plan
    step = Step(claims=(claim := StandbyClaim(plan.name),))
    if claim in subject.denials:
        return step
    # After a change of sampling it is the promoted workload, which `rollout: replace` must be free to stop.
    # And a shared workload may sleep.
    is_free = subject.is_promoted(plan) or plan.name in snapshot.sleeps
    return step + found(subject.standby) + (NOTHING if is_free else needing(plan.ref))


def standby_after(snapshot: Snapshot, subject: Subject, revision: Revision) -> Standby | None:
    """What is on standby once `revision` is promoted. Other weights that are warm outrank a change of sampling."""
    old, warm, seconds = subject.promotion, subject.standby, revision.submission.serving.standby_seconds
    if old is None or not seconds:
        return None
    keeps_workload = subject.is_promoted(revision.workload)
    if old.gate_revision == revision.gate_revision or (
        keeps_workload and warm and warm.promotion.plan.name != old.plan.name
    ):
        return warm
    return Standby(replace(old, standby=None), snapshot.now)
