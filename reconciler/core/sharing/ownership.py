"""Which submissions own each workload. A workload says so itself, unless it is shared."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from reconciler.core.types.desired import Desired
from reconciler.core.types.state import StoredStatus
from reconciler.core.types.world import Promotion, Workload, World


@dataclass(frozen=True)
class Ownership:
    """By submission, the workloads that it owns `alone`, and those that it owns `with_others`."""

    alone: Mapping[str, Mapping[str, Workload]]
    with_others: Mapping[str, Mapping[str, Workload]]


def ownership_of(
    world: World, entries: Mapping[str, StoredStatus], promotions: Mapping[str, Promotion], shared: Set[str], now: float
) -> Ownership:
    """A shared workload that has one owner is treated as that submission's own, so `rollout: replace` can stop it."""
    alone: defaultdict[str, dict[str, Workload]] = defaultdict(dict)
    with_others: defaultdict[str, dict[str, Workload]] = defaultdict(dict)
    owners = _owners(world, entries, promotions, shared, now) if shared else {}
    for name, workload in world.workloads.items():
        ids = owners.get(name, ()) if name in shared else (workload.owner,)
        for id in ids:
            (alone if len(ids) == 1 else with_others)[id][name] = workload
    return Ownership(dict(alone), dict(with_others))


def replacements_of(
    desired: Desired,
    entries: Mapping[str, StoredStatus],
    ownership: Ownership,
    promoted_on: Mapping[str, Sequence[Promotion]],
) -> dict[str, str]:
    def target(id: str) -> tuple[str, ...]:
        file, state = desired.submissions.get(id), entries[id].state if id in entries else None
        is_replacing = (
            file is not None and file.serving.rollout == "replace" and file.state == "active" and not file.suspend
        )
        return state.shared_workloads if is_replacing and state and state.version == desired.versions[id] else ()

    owners = {name: {each.submission.id for each in promotions} for name, promotions in promoted_on.items()}
    for id, workloads in ownership.with_others.items():
        for name in workloads.keys() & owners.keys():
            owners[name].add(id)
    targets = {name: {target(id) for id in ids} for name, ids in owners.items()}
    return {name: one[0] for name, found in targets.items() if len(found) == 1 and len(one := found.pop()) == 1}


def _owners(
    world: World, entries: Mapping[str, StoredStatus], promotions: Mapping[str, Promotion], shared: Set[str], now: float
) -> Mapping[str, set[str]]:
    """Those that a workload serves, is on standby for, or that are joining or leaving it.

    If there are none, it belongs to those that it has served last, and for which it may be draining.
    """
    owners: defaultdict[str, set[str]] = defaultdict(set)
    last: defaultdict[str, set[str]] = defaultdict(set)
    for id, promotion in promotions.items():
        owners[promotion.plan.name].add(id)
        if (warm := promotion.standby) and now < warm.since + promotion.submission.serving.standby_seconds:
            owners[warm.promotion.plan.name].add(id)
        if promotion.superseded:
            last[promotion.superseded].add(id)
    for id, entry in entries.items():
        for name in entry.state.shared_workloads:
            owners[name].add(id)
    for id in world.addresses.keys() - promotions.keys():  # a damaged address may point at any
        for name in shared:
            owners[name].add(id)
    return last | owners
