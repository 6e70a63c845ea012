"""One pass of the loop: observe, decide, act, record."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reconciler.backends.provider import Platform
from reconciler.checks.gates.registry import GATES
from reconciler.controller.effects import ApplyErrors, carry_out
from reconciler.controller.leadership import Leadership, Unopposed
from reconciler.controller.observers.probes import NoProbes, Probes, Target, targets_of
from reconciler.controller.observers.ratings import NoRatings, Ratings
from reconciler.controller.observers.tasks import Tasks
from reconciler.controller.observers.traffic import NoTraffic, TrafficObserver
from reconciler.controller.status_writer import StatusWriter
from reconciler.core.cache import StepCache
from reconciler.core.decide import Decision, decide
from reconciler.core.gates import Gate
from reconciler.core.placement import refuse_to_orphan
from reconciler.core.repair import only_repairs
from reconciler.core.sleep.idleness import sleepers_of, without_routine_traffic
from reconciler.core.subjects import live_ids
from reconciler.core.types.actions import Action, RestartWorkload
from reconciler.core.types.claims import NO_GPU_MEMORY
from reconciler.core.types.refs import Ref
from reconciler.core.types.step import Wait
from reconciler.core.types.world import World
from reconciler.faults import Fault, Outage
from reconciler.git.repository import Repository
from reconciler.spec.fleet import Fleet


@dataclass
class Controller:
    """Runs passes over one fleet. The `Runner` says when, and `wake` asks it for one. `world` is what the last saw."""

    repository: Repository
    connect: Callable[[Fleet], Platform]
    tasks: Tasks
    clock: Callable[[], float] = time.time
    stopping: Callable[[], bool] = lambda: False
    wake: Callable[[], None] = lambda: None
    leadership: Leadership = field(default_factory=Unopposed)
    probes: Probes = field(default_factory=NoProbes)
    ratings: Ratings = field(default_factory=NoRatings)
    gates: Sequence[Gate] = GATES
    traffic: TrafficObserver = field(default_factory=NoTraffic)

    def __post_init__(self) -> None:
        self.world = World()
        self.status_writer = StatusWriter(self.repository)
        self._connected: tuple[object, Platform] | None = None
        self._apply_errors = ApplyErrors()
        self._decided: tuple[object, Decision | None] = None, None
        self._probed: tuple[object, Mapping[str, Target]] = None, {}
        self._sleepers: Mapping[str, float] = {}
        self._has_led = False
        self._unrecorded_restarts = Counter[Ref]()

    def fetch(self, meanwhile: Callable[[], None] | None = None) -> None:
        self.repository.fetch(meanwhile)
        self.status_writer.fetched()

    def run_pass(self, *, allow_prune: bool = False) -> Decision:
        """A pass over the last fetch. The decision's `entries` and `routes` are those that were committed.

        A read that fails raises before anything is decided, so it is never taken for an empty answer.
        """
        platform = self._lead()
        self.world = self._observe(platform)
        decision = self._decide(platform, allow_prune)
        outage = self._act(platform, decision.actions)
        written, routes = (
            self.status_writer.record(decision.entries, decision.routes) if self._may_write() else ({}, {})
        )
        if outage:
            raise outage
        self._unrecorded_restarts.clear()
        arena = {"the arena": Wait("reading the battles")} if self.ratings.awaited else {}
        return replace(decision, entries=written, routes=routes, waiting={**decision.waiting, **arena})

    def repair(self) -> None:
        """A pass for when git is down. It keeps alive what is promoted, stops a bad canary, and records nothing.

        It does nothing after a break in leadership, since another controller may have committed in the meantime.
        """
        if not self._has_led:
            return
        platform = self._lead()
        self.world = self._observe(platform)
        wanted = self._decide(platform, allow_prune=False).actions
        entries, max_restarts = self.repository.status.entries, self.repository.settings.monitor.restarts
        splits = {name: record.split for name, record in self.repository.status.routes.items()}
        repairs = list(only_repairs(wanted, self.world, entries, splits, max_restarts, self._unrecorded_restarts))
        self._unrecorded_restarts.update(each.ref for each in repairs if isinstance(each, RestartWorkload))
        if outage := self._act(platform, repairs):
            raise outage

    @property
    def leading(self) -> bool:
        return self._has_led and self.leadership.held

    @property
    def busy_seconds(self) -> float:
        """How long to pause between passes while something is awaited."""
        return self._connected[1].busy_seconds if self._connected else 0.0

    def close(self) -> None:
        self._drop_tasks("resolve", "gate")
        self._disconnect()

    def _lead(self) -> Platform:
        """Becomes or stays the leader, and connects to the backend that the settings name."""
        repository, self._has_led = self.repository, False
        refuse_to_orphan(repository.settings, repository.status.placement, repository.status.entries)
        try:
            while self.leadership.claim(repository.settings):  # taken over just now, so git may have moved on
                self.close()
                self.fetch()
                refuse_to_orphan(repository.settings, repository.status.placement, repository.status.entries)
        except Outage:
            self._drop_tasks("resolve", "gate")
            self.probes.follow({}, repository.settings.monitor)
            self.traffic.follow(set(), list)
            raise
        self._has_led = True
        inputs = repository.settings, repository.fleet.templates
        if self._connected is None or self._connected[0] != inputs:
            self._disconnect()
            self._connected = inputs, self.connect(repository.fleet)
            if follow := self._connected[1].follow:
                follow(self.wake)
        return self._connected[1]

    def _observe(self, platform: Platform) -> World:
        # Tasks come first, so that a gate that failed is seen together with the server that died.
        tasks = self.tasks.observe()
        try:
            live = platform.backend.observe()
        except Outage:
            self._drop_tasks("gate")  # they would fail for the outage, not for their model
            raise
        world = live.with_artifacts(platform.store.list())
        if not self.world.workloads.keys() <= world.workloads.keys():
            self._apply_errors.forget(NO_GPU_MEMORY)
        settings, entries = self.repository.settings, self.repository.status.entries
        if (probed := (world.workloads, world.addresses, entries)) != self._probed[0]:
            self._probed, self._sleepers = (probed, targets_of(world, entries)), sleepers_of(world)
        canaries = {split.canary.step_id for split in world.splits.values() if split and split.canary}
        return replace(
            world,
            operations={**world.operations, **tasks},
            apply_errors=self._apply_errors.standing(self.repository.tip, self.clock()),
            probes=self.probes.follow(self._probed[1], settings.monitor),
            arena=self.ratings.follow(settings, entries),
            traffic=self.traffic.follow(canaries, platform.gateways, self._sleepers.keys()),
        )

    def _decide(self, platform: Platform, allow_prune: bool) -> Decision:
        world, entries, planner = self.world, self.repository.status.entries, platform.backend.planner
        # Comparing what has not changed costs far less than going through the fleet.
        untimed = replace(
            without_routine_traffic(world, self._sleepers), arena=world.arena and replace(world.arena, at=0)
        )
        routes, (before, last) = self.repository.status.routes, self._decided
        inputs = self.repository.tip, allow_prune, planner, self.gates, entries, routes, untimed
        if last and last.timeless and inputs == before:
            return last
        cache, budget = last.cache if last else StepCache(), platform.gpu_budget
        desired = self.repository.desired(live_ids(world, entries), allow_prune)
        decision = decide(
            desired, world, entries, self.clock(), planner, self.gates, budget, cache, route_records=routes
        )
        self._decided = inputs, decision
        return decision

    def _act(self, platform: Platform, actions: Iterable[Action]) -> Fault | None:
        """Returns an outage and does not raise it, so that what was done is still recorded."""
        outcome = carry_out(actions, platform, self.tasks, self._may_write)
        self._apply_errors.add(outcome, self.repository.tip, self.clock())
        return outcome.outage

    def _may_write(self) -> bool:
        return self.leadership.held and not self.stopping()

    def _disconnect(self) -> None:
        if self._connected:
            self._connected[1].backend.close()
            self._connected = None

    def _drop_tasks(self, *kinds: str) -> None:
        for ref in self.tasks.observe():
            if ref.kind in kinds:
                self.tasks.drop(ref)
