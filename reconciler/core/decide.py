"""The policy of one pass: from what git asks for and what is live, to actions and new records."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from reconciler.core.arena.retirement import as_retired, explained, retirements
from reconciler.core.arena.tracking import changed_careers
from reconciler.core.budget import Budget
from reconciler.core.cache import Settled, busy_with, grounds, is_at_rest, keep
from reconciler.core.rollout.draft import Case, Draft, Wait
from reconciler.core.rollout.lifecycle import advance, is_leaving
from reconciler.core.rollout.peers import users_of_reward_models
from reconciler.core.serving.draining import superseded
from reconciler.core.status import changed_entry
from reconciler.core.types import actions
from reconciler.core.types.desired import Desired, StoredStatus
from reconciler.core.types.plans import PUBLISHING, Planner
from reconciler.core.types.world import Promotion, World

PRUNE_GUARD_COUNT = 3


@dataclass(frozen=True)
class Decision:
    """`entries` holds only those that changed. Given to the next `decide`, `settled` saves time and no more."""

    actions: tuple[actions.Action, ...]
    entries: Mapping[str, StoredStatus]
    waiting: Mapping[str, Wait]
    settled: Settled = field(default_factory=dict, compare=False, repr=False)

    @property
    def converged(self) -> bool:
        return not (self.actions or self.entries or self.waiting)


def decide(
    desired: Desired,
    world: World,
    entries: Mapping[str, StoredStatus],
    now: float,
    planner: Planner,
    gpu_budget: int | None = None,
    settled: Settled | None = None,
) -> Decision:
    if desired.settings.suspend:
        return Decision(tuple(map(actions.DropTask, sorted(world.tasks))), {}, {})
    promotions = _promotions(world, entries)
    careers = changed_careers(desired, entries, promotions, world.arena, now)
    desired = as_retired(desired, retirements(desired.submissions, entries))
    loop = desired.settings.loop
    draining = {name for promotion in promotions.values() if (name := superseded(promotion, world, loop, now))}
    capacity = Budget(world, promotions, loop, gpu_budget, draining)
    draft = Draft(desired, world, planner, capacity, now, entries, promotions, users_of_reward_models(promotions))
    live = live_ids(world, entries)
    held = _held_by_guard(desired, live)
    ids = desired.submissions.keys() | desired.broken.keys() | entries.keys() | live
    leaving = {id for id in ids if is_leaving(draft, id, held)}
    for id in leaving:
        capacity.leaving(id)
    for id in (id for id, submission in desired.submissions.items() if submission.suspend):
        capacity.suspended(id)

    def queue_position(id: str) -> tuple[float, str]:
        memory = entries[id].state if id in entries else None
        if memory and memory.version == desired.versions[id] and entries[id].record.status == "deployed":
            return math.inf, id  # all that it may ask for is a measurement, which yields to every rollout
        return memory.since if memory and memory.since and memory.version == desired.versions[id] else now, id

    changed, waiting, at_rest, busy = {}, {}, {}, busy_with(draft)
    for id in sorted(ids, key=queue_position):
        case = Case.open(id, entries.get(id), promotions.get(id))
        case.career = careers.get(id, case.career)
        inputs, acted = None if id in careers else grounds(draft, case, busy), len(draft.actions)
        if inputs and settled and settled.get(id) == inputs:
            keep(draft, case)
            at_rest[id] = inputs
            continue
        outcome = explained(advance(draft, case, held), case)
        if entry := changed_entry(draft, case, outcome, id in leaving):
            changed[id] = entry
        elif inputs and len(draft.actions) == acted and is_at_rest(draft, case, outcome):
            at_rest[id] = inputs
        if outcome.wait:
            waiting[id] = outcome.wait
    return Decision((*draft.actions, *_clean_up(draft)), changed, waiting, at_rest)


def live_ids(world: World, entries: Mapping[str, StoredStatus]) -> set[str]:
    """The submissions that have something to lose."""
    recorded = {
        id
        for id, entry in entries.items()
        if entry.record.status in ("pending", "deployed", "inactive") or entry.record.artifact or entry.state.promotion
    }
    return recorded | world.addresses.keys() | {service.submission_id for service in world.workloads.values()}


def _promotions(world: World, entries: Mapping[str, StoredStatus]) -> dict[str, Promotion]:
    """The addresses say what is promoted. The copy in git stands in for one that someone deleted or damaged."""
    remembered = {
        id: promotion
        for id, entry in entries.items()
        if (promotion := entry.state.promotion) and world.artifacts.get(promotion.plan.artifact)
    }
    return remembered | {id: address.promotion for id, address in world.addresses.items() if address.promotion}


def _held_by_guard(desired: Desired, live: set[str]) -> set[str]:
    fileless = live - desired.submissions.keys() - desired.broken.keys()
    looks_like_an_accident = len(fileless) > PRUNE_GUARD_COUNT and 2 * len(fileless) > len(live)
    return fileless - desired.released if looks_like_an_accident else set()


def _clean_up(draft: Draft) -> Iterator[actions.Action]:
    world = draft.world
    yield from map(actions.DropTask, sorted(world.tasks.keys() - draft.keep_tasks))
    yield from map(actions.DeleteJob, sorted(world.jobs.keys() - draft.keep_jobs))
    yield from map(actions.DeleteWorkload, sorted(world.workloads.keys() - draft.keep_services))
    # An artifact outlasts the job that writes it and the services that read it.
    in_use = draft.keep_artifacts | {key.removesuffix(PUBLISHING) for key in world.jobs}
    in_use |= {service.artifact for service in world.workloads.values()}
    for key, manifest in sorted(world.artifacts.items()):
        if key not in in_use and not (manifest and manifest.model.repo in draft.keep_repos):
            yield actions.DeleteArtifact(key)
