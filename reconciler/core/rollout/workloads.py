"""Brings a serving workload, and the address that points at it, to what their manifests say.

A rollout does this for a new revision, and upkeep does it for the promoted one.
"""

from collections.abc import Collection

from reconciler.core.operations import Blocked, Progress, Running, follow, if_granted, report, timed
from reconciler.core.retries import next_try
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.actions import Promote, RestartWorkload, StartWorkload, UpdateWorkload
from reconciler.core.types.claims import Denial, WorkloadClaim
from reconciler.core.types.conditions import Deploying, Promoting, Ready, Replacing, Revision
from reconciler.core.types.plans import Planner, WorkloadPlan
from reconciler.core.types.step import NOTHING, Step, Wait, found, needing, stalled
from reconciler.core.types.world import Attempt, Promotion, Workload
from reconciler.faults import Failure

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
    workload, promoted = snapshot.world.workloads.get(plan.name), subject.is_promoted(plan)
    suits = workload is not None and _suits(snapshot.planner, subject, plan, workload)
    if (error := snapshot.world.apply_errors.get(plan.ref)) and not (plan.sharing and suits):
        return stalled("deploy", error)
    alone = alone and not subject.has_damaged_address
    replacing = found(Replacing()) if alone else NOTHING
    if workload and workload.run.phase != "stopping":
        if not suits:
            is_kept = promoted or (plan.sharing is not None and plan.name not in subject.workloads)
            update = _update(subject, plan, is_kept=is_kept)
            return update if is_kept and not update.actions else update + replacing
        if workload.run.phase == "done":
            return timed(snapshot, subject, "deploy", workload.run) + needing(plan.ref) + replacing

    def start(attempt: Attempt) -> Progress:
        going = [snapshot.world.workloads[name] for name in _in_the_way(subject, plan, alone) if name not in among]
        claim = WorkloadClaim(
            subject.id, plan.name, plan.gpus, rollout=not promoted, alone=alone, shared=bool(plan.sharing)
        )
        if stuck := next(
            (each.run.blocked for each in going if each.run.phase == "stopping" and each.run.blocked), None
        ):
            return Progress(Blocked(stuck))
        return if_granted(subject, claim, attempt, StartWorkload(plan, attempt) if may_start and not going else None)

    progress = follow(
        snapshot, workload.run if workload else None, "deploy", start, snapshot.world.size_of(plan.weights)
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


def restart_if_dead(snapshot: Snapshot, subject: Subject, revision: Revision) -> Step | None:
    """Restarts a shared workload that has stopped answering for good, once for each revision that comes to it.

    Raising `redeploy` gives a workload of its own a new name, and so a new start. This does the same for a shared one.
    """
    plan, settings = revision.workload, snapshot.settings
    workload, probe = snapshot.world.workloads.get(plan.name), snapshot.world.probes.get(plan.name)
    is_new_here = not (subject.has_promoted_weights(revision) or subject.was_in("deploy") or subject.was_in("gate"))
    if not (plan.sharing and workload and is_new_here and plan.name in snapshot.promoted_on):
        return None
    last_try = next_try(workload.run, "deploy", settings.loop, snapshot.now, snapshot.world.size_of(plan.weights))
    hangs = probe is not None and probe.failures >= settings.monitor.failures and not snapshot.most_probes_fail
    if not (isinstance(last_try, Failure) or (hangs and workload.run.phase == "done")):
        return None
    return Step((_STARTING,), (RestartWorkload(plan.ref),), wait=Wait())


def _suits(planner: Planner, subject: Subject, plan: WorkloadPlan, workload: Workload) -> bool:
    """A shared workload has only to be large enough. `sharing/merging.py` sees to the rest of its manifest."""
    if plan.sharing is None:
        return matches(planner, plan, workload)
    if workload.run.phase == "stopping" or (subject.promotion and subject.promotion.plan == plan):
        return True
    bounds = zip(planner.replicas(workload.live), planner.replicas(plan.manifest), strict=True)
    return all(live >= wanted for live, wanted in bounds)


def matches(planner: Planner, plan: WorkloadPlan, workload: Workload) -> bool:
    if len(plan.companions) != len(workload.companions) or not planner.is_applied(plan.manifest, workload.live):
        return False
    return all(planner.is_applied(each, workload.companions.get(each["kind"], {})) for each in plan.companions)


def _in_the_way(subject: Subject, plan: WorkloadPlan, alone: bool) -> list[str]:
    if subject.has_damaged_address:
        return []  # any of its workloads may be the one that takes the traffic
    staying = {plan.name} if alone or subject.promotion is None else {plan.name, subject.promotion.plan.name}
    if subject.standby and not alone:
        staying.add(subject.standby.promotion.plan.name)
    with_others = [subject.promotion.plan.name] if alone and subject.promotion else []
    return [name for name in (*subject.workloads, *subject.shared.keys() & with_others) if name not in staying]


def _update(subject: Subject, plan: WorkloadPlan, *, is_kept: bool) -> Step:
    claim = WorkloadClaim(subject.id, plan.name, plan.gpus, shared=bool(plan.sharing))
    progress = if_granted(subject, claim, Attempt(), UpdateWorkload(plan))
    if not isinstance(progress.state, Denial):
        return report(subject, _UPDATING, progress) + needing(plan.ref)
    if is_kept:
        return report(subject, _UPDATING, progress)  # it may not grow, and stays as it is for those that it serves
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
