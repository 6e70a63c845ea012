"""What the stages read: the fleet as a whole, and the one submission that they are stepping."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from reconciler.core.names import is_shared
from reconciler.core.sharing.ownership import Ownership, ownership_of, replacements_of
from reconciler.core.sharing.pools import Pools
from reconciler.core.sleep.idleness import MIN_IDLE_SECONDS, has_open_incident, idle_seconds, may_sleep, sleeps_of
from reconciler.core.types.artifact import Model
from reconciler.core.types.claims import Claim, Denial
from reconciler.core.types.conditions import Revision
from reconciler.core.types.desired import Desired
from reconciler.core.types.plans import Capacity, Planner, WorkloadPlan
from reconciler.core.types.record import Record, Stage
from reconciler.core.types.routes import RouteRecord, Split
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.state import ArenaState, ControllerState, StoredStatus
from reconciler.core.types.world import Address, Probe, Promotion, Standby, Workload, World
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

if TYPE_CHECKING:
    from reconciler.core.gates import Gate

_NO_STATE = ControllerState()


@dataclass(frozen=True)
class Snapshot:
    """The inputs of one pass, and views of them that are worked out once.

    `entries` and `route_records` are the status branch.
    """

    desired: Desired
    world: World
    entries: Mapping[str, StoredStatus]
    now: float
    planner: Planner
    gates: Sequence["Gate"]
    route_records: Mapping[str, RouteRecord] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.desired.settings

    @cached_property
    def promotions(self) -> Mapping[str, Promotion]:
        """What is promoted, as the addresses say. The copy in git stands in for a deleted or damaged address."""
        remembered = {
            id: promotion
            for id, entry in self.entries.items()
            if (promotion := entry.state.promotion) and self.world.is_packed(promotion.plan.artifact)
            if self.world.is_packed(promotion.plan.weights)
        }
        return remembered | {id: each.promotion for id, each in self.world.addresses.items() if each.promotion}

    @cached_property
    def promoted_on(self) -> Mapping[str, list[Promotion]]:
        """By workload, the promotions that it takes traffic for."""
        found: defaultdict[str, list[Promotion]] = defaultdict(list)
        for promotion in self.promotions.values():
            found[promotion.plan.name].append(promotion)
        return dict(found)

    @cached_property
    def pools(self) -> Pools:
        return Pools(self.desired, self.entries, self.promotions)

    @cached_property
    def shared_workloads(self) -> frozenset[str]:
        """The names of the shared workloads that exist."""
        return frozenset(name for name, workload in self.world.workloads.items() if is_shared(workload.owner))

    @cached_property
    def ownership(self) -> Ownership:
        return ownership_of(self.world, self.entries, self.promotions, self.shared_workloads, self.now)

    @cached_property
    def replacements(self) -> Mapping[str, str]:
        """By shared workload, the one that all its owners are on their way to with `rollout: replace`."""
        return replacements_of(self.desired, self.entries, self.ownership, self.promoted_on)

    @cached_property
    def sleeps(self) -> Mapping[str, Sleep]:
        """The promoted workloads that are asleep or waking."""
        return sleeps_of(self.world, self.promoted_on, self.entries, self.settings.loop, self.now)

    @cached_property
    def idle(self) -> Mapping[str, float]:
        """The workloads that could go to sleep now, and the seconds for which each has had no request."""
        counted = self.world.traffic.usage.keys() if self.world.traffic else set()
        return {
            name: seconds
            for name in (counted & self.promoted_on.keys()) - self.sleeps.keys()
            if may_sleep(promotions := self.promoted_on[name]) and not self.has_open_incident(name)
            if not any(self.is_paused(each.submission.id) for each in promotions)
            if (seconds := idle_seconds(self.world, name, promotions) or 0) >= MIN_IDLE_SECONDS
        }

    def is_paused(self, id: str) -> bool:
        """Whether a submission's rollout stays where it is until a person acts."""
        file, entry = self.desired.submissions.get(id), self.entries.get(id)
        return bool((file and file.suspend) or (entry and entry.has_unreadable_state))

    def has_open_incident(self, workload: str) -> bool:
        return has_open_incident(workload, self.promoted_on[workload], self.entries)

    @cached_property
    def reward_model_users(self) -> Mapping[str, list[str]]:
        """By reward model, the submissions that take traffic and rely on it."""
        users: defaultdict[str, list[str]] = defaultdict(list)
        for id, promotion in self.promotions.items():
            if (reward := promotion.submission.reward_model) and reward in self.promotions:
                users[reward].append(id)
        return {reward: sorted(ids) for reward, ids in users.items()}

    @cached_property
    def splits(self) -> Mapping[str, Split]:
        """How each route splits its traffic. The copy in git stands in for a deleted or damaged address."""
        remembered = {
            name: record.split
            for name, record in self.route_records.items()
            if record.split and record.split.weights.keys() <= self.promotions.keys()
        }
        return remembered | {name: split for name, split in self.world.splits.items() if split}

    @cached_property
    def routes_by_target(self) -> Mapping[str, list[str]]:
        """By submission, the routes that send it traffic, or that would once they were restored from git.

        A route that takes over a submission's id as its name needs that submission until it has an address itself.
        """
        routes: defaultdict[str, set[str]] = defaultdict(set)
        for split in filter(None, (*self.world.splits.values(), *(each.split for each in self.route_records.values()))):
            for id in split.weights:
                routes[id].add(split.name)
        for name in (self.desired.routes.keys() | self.desired.broken_routes.keys()) - self.world.splits.keys():
            if name not in self.desired.submissions:
                routes[name].add(name)
        return {id: sorted(names) for id, names in routes.items() if id in self.promotions}

    @cached_property
    def packed_models(self) -> Mapping[tuple[str, str | None], Model]:
        """The models that the store has an artifact of, by repo and commit."""
        return {(m.model.repo, m.model.commit): m.model for m in self.world.artifacts.values() if m and not m.base}

    @cached_property
    def unnamed_artifacts(self) -> Mapping[str, list[str]]:
        """By model repo, the finished artifacts that no stored status and no promotion names."""
        named: set[str | None] = set()
        for entry in self.entries.values():
            recorded = entry.record.artifact
            named.update((recorded.key if recorded else None, entry.state.previous_artifact))
        for promotion in self.promotions.values():
            named.update((promotion.plan.artifact, promotion.previous_artifact))
        named.update(manifest.base for manifest in self.world.artifacts.values() if manifest)
        unnamed: defaultdict[str, list[str]] = defaultdict(list)
        for key, manifest in self.world.artifacts.items():
            if manifest and key not in named:
                unnamed[manifest.model.repo].append(key)
        return dict(unnamed)

    @cached_property
    def most_probes_fail(self) -> bool:
        """Whether most workloads fail their probes at once. That points to the network, so none is restarted."""
        failing = sum(probe.failures > 0 for probe in self.world.probes.values())
        return failing > 3 and 2 * failing > len(self.world.probes)


@dataclass(frozen=True, slots=True)
class Subject:
    """One submission in one pass: its file, its stored status, and what it owns.

    `submission` is None if the file is invalid or gone. A `leaving` submission is being taken down. `probe` is the
    monitor's tally for the promoted workload. `standby` is set while a superseded revision is warm and within its time.
    `denials` are the claims that the budget has turned down in this pass.

    `workloads` are its alone, also a shared one that has no other owner. It owns those in `shared` with others. `pool`
    has the capacities that take traffic in its promoted workload's pool. That workload may be `asleep`, or waking.
    """

    id: str
    submission: Submission | None
    version: str
    source_commit: str
    entry: StoredStatus | None
    promotion: Promotion | None
    address: Address | None
    workloads: Mapping[str, Workload]
    probe: Probe | None
    arena: ArenaState | None
    leaving: bool
    standby: Standby | None = None
    shared: Mapping[str, Workload] = field(default_factory=dict)
    pool: frozenset[Capacity] = frozenset()
    asleep: bool = False
    denials: Mapping[Claim, Denial] = field(default_factory=dict)

    @property
    def record(self) -> Record | None:
        return self.entry.record if self.entry else None

    @property
    def state(self) -> ControllerState:
        return self.entry.state if self.entry else _NO_STATE

    @property
    def has_damaged_address(self) -> bool:
        """Whether it has an address, and neither that nor git says which workload takes the traffic."""
        return self.promotion is None and self.address is not None

    def is_promoted(self, plan: WorkloadPlan) -> bool:
        return self.promotion is not None and self.promotion.plan.name == plan.name

    def has_promoted_weights(self, revision: Revision) -> bool:
        """Whether the revision is the promoted one but for sampling, gates and bounds.

        A workload of its own tells that by its name. A shared one's name covers neither an adapter nor `redeploy`.
        """
        old = self.promotion
        return old is not None and (old.plan.name, old.plan.artifact, old.submission.redeploy) == (
            revision.workload.name,
            revision.artifact,
            revision.submission.redeploy,
        )

    def was_in(self, stage: Stage | None) -> bool:
        """Whether its record says that it is pending at this stage."""
        return self.record is not None and (self.record.status, self.record.stage) == ("pending", stage)
