"""The policy of one pass: from what git asks for and what is live, to actions and new records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from reconciler.core.arena.retirement import as_retired
from reconciler.core.arena.tracking import arena_states, depends_on_time
from reconciler.core.budget.admission import Budget, admit, end_standbys
from reconciler.core.cache import StepCache
from reconciler.core.gates import Gate
from reconciler.core.pruning import prune
from reconciler.core.rollout.lifecycle import step_submission
from reconciler.core.routing.lifecycle import step_routes
from reconciler.core.sharing.merging import merge_actions
from reconciler.core.sleep.resting import rest_idle
from reconciler.core.sleep.waking import step_sleepers, wake_called
from reconciler.core.snapshot import Snapshot
from reconciler.core.status.projection import changed_status
from reconciler.core.subjects import held_by_prune_guard, in_queue_order, live_ids, subjects_of
from reconciler.core.types.actions import Action
from reconciler.core.types.desired import Desired
from reconciler.core.types.plans import Planner
from reconciler.core.types.routes import RouteRecord
from reconciler.core.types.state import StoredStatus
from reconciler.core.types.step import Wait
from reconciler.core.types.world import World
from reconciler.spec.route import route_id

_DAMAGED_ADDRESS = "the address of {} cannot be read, so its servers are kept until a promotion has replaced it"


@dataclass(frozen=True)
class Decision:
    """What a pass does, the stored statuses and the `routes`' records that change, and what each still waits for.

    `warnings` report stored data that cannot be decoded. Given to the next `decide`, `cache` only saves time.
    A decision is `timeless` if the same inputs would give it again, however much later.
    """

    actions: tuple[Action, ...]
    entries: Mapping[str, StoredStatus]
    waiting: Mapping[str, Wait]
    warnings: tuple[str, ...] = ()
    cache: StepCache = field(default_factory=StepCache, compare=False, repr=False)
    timeless: bool = field(default=False, compare=False)
    routes: Mapping[str, RouteRecord] = field(default_factory=dict)

    @property
    def changes_anything(self) -> bool:
        return bool(self.actions or self.entries or self.routes)

    @property
    def converged(self) -> bool:
        return not (self.changes_anything or self.waiting)


def decide(
    desired: Desired,
    world: World,
    entries: Mapping[str, StoredStatus],
    now: float,
    planner: Planner,
    gates: Sequence[Gate],
    gpu_budget: int | None = None,
    cache: StepCache | None = None,
    *,
    route_records: Mapping[str, RouteRecord] | None = None,
) -> Decision:
    """A pure function, which the loop, `plan` and `gc` share. `docs/architecture.md` walks through it."""
    snapshot = Snapshot(desired, world, entries, now, planner, gates, route_records or {})
    if desired.settings.suspend:
        return _while_suspended(snapshot, gpu_budget)
    arena = arena_states(snapshot)
    snapshot = replace(snapshot, desired=as_retired(desired, entries))
    live = live_ids(world, entries)
    held = held_by_prune_guard(snapshot, live)
    subjects = subjects_of(snapshot, live, held, arena)

    # Wake the workloads that requests are held for.
    budget = Budget(snapshot, subjects, gpu_budget)
    sleepers = wake_called(snapshot, budget)

    # Step each submission that is not at rest, and admit what it asks for to the budget.
    at_rest = cache.still_valid(snapshot, subjects) if cache else {}
    moving = in_queue_order((subject for subject in subjects if subject.id not in at_rest), now)
    steps = admit(budget, moving, step_of := partial(step_submission, snapshot, held))

    # Wake the workloads that those steps need. Then standbys and idle workloads give way to whoever still waits.
    sleepers |= step_sleepers(snapshot, budget, steps, sleepers.keys())
    steps |= end_standbys(budget, step_of)
    sleepers |= rest_idle(snapshot, budget, steps.values())
    steps |= {f"workload {name}": step for name, step in sleepers.items()}

    # Step each route. It goes by what is recorded and live, and so follows its targets by a pass.
    routes = list(step_routes(snapshot, guard_holds=bool(held)))
    steps |= {route_id(route.name): route.step for route in routes}

    # Delete what the fleet owns and no step needs.
    deletions = prune(world, [*steps.values(), *(cached.step for cached in at_rest.values())])

    # Merge what several submissions ask of one job or one workload.
    actions = (*merge_actions(snapshot, steps.values(), deletions), *deletions)

    # Project each step onto the submission's record and state.
    changed = {each.id: new for each in moving if (new := changed_status(snapshot, each, steps[each.id]))}

    waiting = {id: step.wait for id, step in steps.items() if step.wait}
    return Decision(
        actions,
        changed,
        waiting,
        _warnings(snapshot),
        StepCache.of(snapshot, at_rest, ((each, steps[each.id]) for each in moving if each.id not in changed)),
        timeless=not (moving or actions or waiting or depends_on_time(snapshot) or any(r.record for r in routes)),
        routes={route.name: route.record for route in routes if route.record},
    )


def _while_suspended(snapshot: Snapshot, gpu_budget: int | None) -> Decision:
    """A suspended fleet changes nothing and records nothing, but its sleepers still wake for requests."""
    world, steps = snapshot.world, {}
    if world.sleeps:
        live = live_ids(world, snapshot.entries)
        budget = Budget(snapshot, subjects_of(snapshot, live, live, {}), gpu_budget)
        budget.keep_awake(snapshot.idle.keys())
        steps = step_sleepers(snapshot, budget, {}, snapshot.sleeps.keys() - world.sleeps.keys())
    tasks = {ref: each for ref, each in world.operations.items() if ref.is_task}
    noted = {name: world.workloads[name] for name in steps.keys() & world.workloads.keys()}
    deletions = prune(World(tasks, noted, sleeps=world.sleeps), steps.values())
    waiting = {f"workload {name}": step.wait for name, step in steps.items() if step.wait}
    return Decision((*merge_actions(snapshot, steps.values(), deletions), *deletions), {}, waiting)


def _warnings(snapshot: Snapshot) -> tuple[str, ...]:
    damaged = (entry.damage.message for entry in snapshot.entries.values() if entry.damage)
    addresses = (_DAMAGED_ADDRESS.format(id) for id, each in snapshot.world.addresses.items() if not each.promotion)
    traffic = snapshot.world.traffic
    blind = [f"no workload is put to sleep. {traffic.gap}"] if traffic and traffic.gap and traffic.usage else []
    return (*damaged, *addresses, *blind, *(failure.message for failure in snapshot.world.unreadable.values()))
