"""Brings a serving workload, and the address that points at it, to what their manifests say.

A rollout does this for a new revision, and upkeep does it for the promoted one.
"""

from collections.abc import Collection

from reconciler.core.operations import Blocked, Progress, Running, follow, if_granted, report, timed
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.actions import Promote, StartWorkload, UpdateWorkload
from reconciler.core.types.claims import Denial, WorkloadClaim
from reconciler.core.types.conditions import Deploying, Promoting, Ready, Replacing
from reconciler.core.types.plans import Planner, WorkloadPlan
from reconciler.core.types.step import NOTHING, Step, Wait, found, needing, stalled
from reconciler.core.types.world import Attempt, Promotion, Workload

_STARTING = Ready(Deploying(), "Starting", "Starting the service.")
_RESTARTING = Ready(Deploying(), "Restarting", "Starting the promoted service again.")
_UPDATING = Ready(Deploying(), "Updating", "Updating the service in place.")
_PROMOTING = Ready(Promoting(), "Promoting", "Pointing the address at the service.")


def deploy(
    snapshot: Snapshot,
    subject: Subject,
    plan: WorkloadPlan,
    *,
    may_start: bool = True,
    alone: bool = False,
    among: Collection[str] = (),
) -> Step:
    """Starts or updates a workload. The step has no `Ready` once the workload is ready and matches its plan.

    It starts only when the submission's other workloads are gone, since they still have the GPUs. The promoted one,
    one on standby and those in `among` may stay. With `alone`, the promoted one has to go too.
    """
    if error := snapshot.world.apply_errors.get(plan.ref):
        return stalled("deploy", error)
    workload, promoted = snapshot.world.workloads.get(plan.name), subject.is_promoted(plan)
    alone = alone and not subject.has_damaged_address
    replacing = found(Replacing()) if alone else NOTHING
    if workload and workload.run.phase != "stopping":
        if not _matches(snapshot.planner, plan, workload):
            return _update(subject, plan) + replacing
        if workload.run.phase == "done":
            return timed(snapshot, subject, "deploy", workload.run) + needing(plan.ref) + replacing

    def start(attempt: Attempt) -> Progress:
        going = [subject.workloads[name] for name in _in_the_way(subject, plan, alone) if name not in among]
        claim = WorkloadClaim(subject.id, plan.name, plan.gpus, rollout=not promoted, alone=alone)
        if stuck := next(
            (each.run.blocked for each in going if each.run.phase == "stopping" and each.run.blocked), None
        ):
            return Progress(Blocked(stuck))
        return if_granted(subject, claim, attempt, StartWorkload(plan, attempt) if may_start and not going else None)

    progress = follow(
        snapshot, workload.run if workload else None, "deploy", start, snapshot.world.size_of(plan.artifact)
    )
    step = report(subject, _RESTARTING if promoted else _STARTING, progress)
    # The promoted workload gives way only once the new one has been admitted, and stays away while that exists.
    is_admitted = bool(step.claims) and isinstance(progress.state, Running)
    if may_start if is_admitted else (workload or isinstance(progress.state, Blocked)):
        step += replacing
    may_not_grow = promoted and isinstance(progress.state, Denial)  # so upkeep starts it as it was promoted
    if step.is_stalled or may_not_grow or (workload and workload.run.phase == "stopping"):
        return step
    return step + needing(plan.ref)


def _matches(planner: Planner, plan: WorkloadPlan, workload: Workload) -> bool:
    if len(plan.companions) != len(workload.companions) or not planner.is_applied(plan.manifest, workload.live):
        return False
    return all(planner.is_applied(each, workload.companions.get(each["kind"], {})) for each in plan.companions)


def _in_the_way(subject: Subject, plan: WorkloadPlan, alone: bool) -> list[str]:
    if subject.has_damaged_address:
        return []  # any of its workloads may be the one that takes the traffic
    staying = {plan.name} if alone or subject.promotion is None else {plan.name, subject.promotion.plan.name}
    if subject.standby and not alone:
        staying.add(subject.standby.promotion.plan.name)
    return [name for name in subject.workloads if name not in staying]


def _update(subject: Subject, plan: WorkloadPlan) -> Step:
    progress = if_granted(subject, WorkloadClaim(subject.id, plan.name, plan.gpus), Attempt(), UpdateWorkload(plan))
    if not isinstance(progress.state, Denial):
        return report(subject, _UPDATING, progress) + needing(plan.ref)
    if subject.is_promoted(plan):
        return report(subject, _UPDATING, progress)  # it may not grow, so upkeep keeps it as it was promoted
    # It is let go and queues anew. Holding GPUs and a slot while it waits for more, it could wait for itself.
    return progress.step + found(_STARTING, wait=Wait())


def repair_address(snapshot: Snapshot, subject: Subject, promotion: Promotion) -> Step:
    """Mends a stable address that someone edited or deleted."""
    address, wanted = subject.address, promotion.plan.address
    if address and address.promotion and (wanted is None or snapshot.planner.is_applied(wanted, address.live or {})):
        return NOTHING
    return point_address(snapshot, promotion)


def point_address(snapshot: Snapshot, promotion: Promotion) -> Step:
    action = Promote(promotion)
    if error := snapshot.world.apply_errors.get(action.ref):
        return stalled("promote", error)
    return Step((_PROMOTING,), (action,), wait=Wait())
