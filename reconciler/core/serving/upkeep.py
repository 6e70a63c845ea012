"""Keeps the promoted revision running and reachable, whatever becomes of the revision that the file asks for."""

from collections.abc import Collection
from dataclasses import replace

from reconciler.core.rollout.workloads import deploy, repair_address
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.conditions import Replacing, Revision, Serving, Stalled
from reconciler.core.types.refs import AddressRef, WorkloadRef
from reconciler.core.types.step import NOTHING, Step, needing


def keep_serving(snapshot: Snapshot, subject: Subject, rollout: Step, among: Collection[str] = ()) -> Step:
    """Needs the address and the promoted workload, and repairs both unless the `rollout` is seeing to them.

    `among` are further workloads of the submission that stay, and that a repair does not wait for.
    """
    assert rollout.ready is not None
    step, promotion = needing(AddressRef(subject.id)), subject.promotion
    is_promoting = rollout.ready.rollout.stage == "promote"
    if promotion is None:
        # Any of its workloads may take the traffic of a damaged address, until a promotion has replaced that.
        unsure = subject.has_damaged_address and not is_promoting
        return step + needing(*map(WorkloadRef, (*subject.workloads, *subject.shared))) if unsure else step
    if rollout.get(Replacing):
        return step

    if subject.asleep:  # `core/sleep` has its workload
        is_left_to_us = not (is_promoting or isinstance(rollout.ready.rollout, Serving))
        return step + replace(repair_address(snapshot, subject, promotion), conditions=()) if is_left_to_us else step
    plan = promotion.plan
    workload = snapshot.world.workloads.get(plan.name)
    if not (workload and workload.run.phase == "stopping"):
        step += needing(plan.ref)
    if is_promoting or isinstance(rollout.ready.rollout, Serving) or not snapshot.world.is_packed(plan.weights):
        return step
    revision, state = rollout.get(Revision), rollout.ready.rollout
    if state == Stalled("deploy") and revision and subject.has_promoted_weights(revision):
        return step  # The rollout has given up on this very workload. Undoing its update would start that over.
    staying = {*among, *(ref.name for ref in rollout.needs if isinstance(ref, WorkloadRef))}
    repair = NOTHING if plan.ref in rollout.needs else deploy(snapshot, subject, plan, among=staying)
    if repair.ready is None and workload and workload.run.phase == "done":
        repair += repair_address(snapshot, subject, promotion)
    wait = replace(repair.wait, progress=repair.ready.message) if repair.wait and repair.ready else None
    return step + replace(repair, conditions=(), wait=wait)
