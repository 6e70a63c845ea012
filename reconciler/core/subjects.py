"""Which submissions a pass steps, in which order, and which of them are taken down."""

import math
from collections.abc import Iterable, Mapping

from reconciler.core.names import is_shared
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.state import ArenaState, StoredStatus
from reconciler.core.types.world import Promotion, Standby, World

PRUNE_GUARD_COUNT = 3


def live_ids(world: World, entries: Mapping[str, StoredStatus]) -> set[str]:
    """The submissions that have something to lose."""
    recorded = {
        id
        for id, entry in entries.items()
        if entry.record.status in ("pending", "deployed", "inactive")
        or (entry.record.artifact or entry.state.promotion or entry.damage)
    }
    owners = {workload.owner for workload in world.workloads.values() if not is_shared(workload.owner)}
    return recorded | world.addresses.keys() | owners


def held_by_prune_guard(snapshot: Snapshot, live: set[str]) -> set[str]:
    """The submissions whose files are gone but that stay up, because losing most files looks like an accident."""
    desired = snapshot.desired
    fileless = live - desired.submissions.keys() - desired.broken.keys()
    return fileless - desired.released if looks_like_an_accident(len(fileless), len(live)) else set()


def looks_like_an_accident(fileless: int, live: int) -> bool:
    return fileless > PRUNE_GUARD_COUNT and 2 * fileless > live


def subjects_of(snapshot: Snapshot, live: set[str], held: set[str], arena: Mapping[str, ArenaState]) -> list[Subject]:
    """Every submission that has a file, a record or something live."""
    desired, world = snapshot.desired, snapshot.world
    subjects = []
    for id in desired.submissions.keys() | desired.broken.keys() | snapshot.entries.keys() | live:
        promotion = snapshot.promotions.get(id)
        sharing = promotion.plan.sharing if promotion else None
        subject = Subject(
            id,
            desired.submissions.get(id),
            desired.versions[id],
            desired.source_commits[id],
            snapshot.entries.get(id),
            promotion,
            world.addresses.get(id),
            snapshot.ownership.alone.get(id, {}),
            world.probes.get(promotion.plan.name) if promotion else None,
            arena.get(id),
            _is_leaving(snapshot, id, held),
            _standby(snapshot, promotion) if promotion and promotion.standby else None,
            snapshot.ownership.with_others.get(id, {}),
            snapshot.pools.promoted[sharing.pool] if sharing else frozenset(),
            promotion is not None and promotion.plan.name in snapshot.sleeps,
        )
        subjects.append(subject)
    return subjects


def in_queue_order(subjects: Iterable[Subject], now: float) -> list[Subject]:
    """Those that have waited longest come first."""
    return sorted(subjects, key=lambda subject: (_queued_at(subject, now), subject.id))


def _is_leaving(snapshot: Snapshot, id: str, held: set[str]) -> bool:
    if id in snapshot.reward_model_users or id in snapshot.routes_by_target:
        return False
    if id in snapshot.entries and snapshot.entries[id].has_unreadable_state:
        return False
    if submission := snapshot.desired.submissions.get(id):
        return submission.state != "active" and not submission.suspend
    return id not in snapshot.desired.broken and id not in held


def _standby(snapshot: Snapshot, promotion: Promotion) -> Standby | None:
    """With `rollout: replace`, a submission has one workload at a time."""
    standby, file = promotion.standby, snapshot.desired.submissions.get(promotion.submission.id)
    if standby is None or snapshot.now >= standby.since + promotion.submission.serving.standby_seconds:
        return None
    workload = snapshot.world.workloads.get(name := standby.promotion.plan.name)
    is_in_the_way = file is not None and file.serving.rollout == "replace" and name != promotion.plan.name
    is_warm = name in snapshot.sleeps or (workload is not None and workload.run.phase == "done")
    return standby if is_warm and not is_in_the_way else None


def _queued_at(subject: Subject, now: float) -> float:
    if subject.entry is None or subject.entry.state.version != subject.version:
        return now
    if subject.entry.record.status == "deployed":
        return math.inf  # all that it may ask for is a measurement, which yields to every rollout
    return subject.entry.state.since or now
