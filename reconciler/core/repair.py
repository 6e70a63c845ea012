"""What a pass may still do while git cannot be reached: keep alive what is promoted, sleep, wake, stop a canary."""

from collections.abc import Iterable, Iterator, Mapping

from reconciler.core.routing.lifecycle import is_retreat
from reconciler.core.types.actions import (
    Action,
    ApplySplit,
    Delete,
    NoteSleep,
    Promote,
    RestartWorkload,
    StartWorkload,
    UpdateWorkload,
)
from reconciler.core.types.plans import WorkloadPlan
from reconciler.core.types.refs import Ref, SleepRef, WorkloadRef
from reconciler.core.types.routes import Split
from reconciler.core.types.state import StoredStatus
from reconciler.core.types.world import Promotion, World


def only_repairs(
    actions: Iterable[Action],
    world: World,
    entries: Mapping[str, StoredStatus],
    recorded_splits: Mapping[str, Split | None],
    max_restarts: int,
    unrecorded_restarts: Mapping[Ref, int],
) -> Iterator[Action]:
    """The actions of a decision that are safe with nothing recorded and with the source perhaps out of date.

    `unrecorded_restarts` are those made since git went down. They count towards `max_restarts` too.
    """
    promotions = {id: entry.state.promotion for id, entry in entries.items() if entry.state.promotion}
    promotions |= {id: address.promotion for id, address in world.addresses.items() if address.promotion}
    # Of the owners of a shared workload, the one with the most GPUs stands for all.
    largest = {each.plan.ref: each for each in sorted(promotions.values(), key=lambda each: each.plan.gpus)}
    for action in actions:
        match action:
            case StartWorkload(plan) | UpdateWorkload(plan) if _is_as_promoted(plan, largest.get(plan.ref)):
                yield action
            case Promote(promotion) if promotion == promotions.get(promotion.submission.id):
                yield action
            case ApplySplit(split) if (live := world.splits.get(split.name)) is None or is_retreat(live, split):
                if live or split == recorded_splits.get(split.name):
                    yield action
            case Delete(WorkloadRef(name)) if world.workloads[name].role == "profiling":
                yield action  # a repair waits until it is gone
            case NoteSleep() | Delete(SleepRef()):
                yield action
            case Delete(WorkloadRef(name) as ref) if name in world.sleeps and ref in largest:
                yield action
            case RestartWorkload(ref) if ref in largest:
                entry = entries.get(largest[ref].submission.id)
                incident = entry.state.incident if entry else None
                recorded = incident.restarts if incident and incident.workload == ref.name else 0
                if recorded + unrecorded_restarts.get(ref, 0) < max_restarts:
                    yield action


def _is_as_promoted(plan: WorkloadPlan, promotion: Promotion | None) -> bool:
    return promotion is not None and (plan.gpus <= promotion.plan.gpus if plan.sharing else plan == promotion.plan)
