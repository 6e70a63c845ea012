"""One pass of the loop: observe, decide, act, record."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import groupby

from reconciler.controller.debouncer import Debouncer
from reconciler.controller.leadership import Leadership, Unopposed
from reconciler.controller.observers.probes import NoProbes, Probes, targets_of
from reconciler.controller.observers.ratings import NoRatings, Ratings
from reconciler.controller.observers.tasks import Tasks
from reconciler.controller.platform import Platform
from reconciler.core.cache import Settled
from reconciler.core.decide import Decision, decide, live_ids
from reconciler.core.placement import Placement
from reconciler.core.rollout.draft import Wait
from reconciler.core.types import actions
from reconciler.core.types.world import World
from reconciler.faults import Failure, Fault, Outage, Terminal
from reconciler.git.repository import Repository
from reconciler.spec.fleet import Fleet
from reconciler.spec.settings import Settings

# One object that cannot be written must not hold up the rest, but a backend that is down is not asked a thousand times.
MAX_OUTAGES_IN_A_ROW = 3
REFUSAL_SECONDS = 300
# Each of these is one write to an object of its own, so their order among themselves means nothing.
_INDEPENDENT = (
    actions.StartWorkload,
    actions.UpdateWorkload,
    actions.Promote,
    actions.Withdraw,
    actions.DeleteWorkload,
)


@dataclass
class Controller:
    repository: Repository
    connect: Callable[[Fleet], Platform]
    tasks: Tasks
    clock: Callable[[], float] = time.time
    stopping: Callable[[], bool] = lambda: False
    leadership: Leadership = field(default_factory=Unopposed)
    probes: Probes = field(default_factory=NoProbes)
    ratings: Ratings = field(default_factory=NoRatings)
    _connected: tuple[object, Platform] | None = None
    _refusals: dict[str, tuple[Failure, str, float]] = field(default_factory=dict)
    _debouncer: Debouncer | None = None
    _settled: Settled = field(default_factory=dict)

    def run_pass(self, *, allow_prune: bool = False) -> Decision:
        """Goes by the repository's last fetch.

        A read that fails raises before anything is decided, so it is never taken for an empty answer.
        """
        if self._debouncer and any(task.run.started is None for task in self.tasks.observe().values()):
            self._debouncer.rest()  # tasks are queueing, and they share the interpreter with the passes
        self._lead()
        platform = self._platform(self.repository.settings)
        with self._debouncer.passing() if self._debouncer else nullcontext():
            return self._pass(platform, allow_prune)

    def _pass(self, platform: Platform, allow_prune: bool) -> Decision:
        repository = self.repository
        world = self._observe(platform)
        entries = repository.status.entries
        desired = repository.desired(live_ids(world, entries), allow_prune)

        planner, budget = platform.backend.planner, platform.gpu_budget
        decision = decide(desired, world, entries, self.clock(), planner, budget, self._settled)
        self._settled = decision.settled

        outage = self._act(platform, decision.actions)
        if decision.entries and self._may_write():
            repository.record(decision.entries)
        if outage:
            raise outage
        if self.ratings.awaited:
            return replace(decision, waiting={**decision.waiting, "the arena": Wait("reading the battles")})
        return decision

    @property
    def busy_seconds(self) -> float:
        return self._connected[1].busy_seconds if self._connected else 0.0

    def close(self) -> None:
        self._drop_tasks("")
        self._disconnect()

    def _lead(self) -> None:
        self._refuse_to_orphan(self.repository.settings)
        try:
            while self.leadership.claim(self.repository.settings):
                self.close()
                self.repository.fetch()
                self._refuse_to_orphan(self.repository.settings)
        except Outage:
            self._drop_tasks("")
            self.probes.follow({}, self.repository.settings.monitor)
            raise

    def _may_write(self) -> bool:
        return self.leadership.held and not self.stopping()

    def _observe(self, platform: Platform) -> World:
        # In this order a gate that failed is seen with the server that died, and a job that ended with its artifact.
        tasks = self.tasks.observe()
        try:
            live = platform.backend.observe()
        except Outage:
            self._drop_tasks("gate/")  # they would fail for the outage, not for their model
            raise
        world = World(
            live.jobs, live.workloads, live.addresses, platform.store.list(), tasks, self._standing_refusals()
        )
        settings, entries = self.repository.settings, self.repository.status.entries
        probes = self.probes.follow(targets_of(world, entries), settings.monitor)
        return replace(world, probes=probes, arena=self.ratings.follow(settings, entries))

    def _standing_refusals(self) -> dict[str, Failure]:
        """A write that was refused is not made again until there is a new commit, or some time has passed."""
        since = self.clock() - REFUSAL_SECONDS
        self._refusals = {
            subject: (failure, tip, at)
            for subject, (failure, tip, at) in self._refusals.items()
            if tip == self.repository.tip and at > since
        }
        return {subject: failure for subject, (failure, *_) in self._refusals.items()}

    def _act(self, platform: Platform, todo: Iterable[actions.Action]) -> Fault | None:
        outage: Fault | None = None
        in_a_row = 0

        def act(action: actions.Action) -> None:
            nonlocal outage, in_a_row
            if not self._may_write() or in_a_row >= MAX_OUTAGES_IN_A_ROW:
                return
            try:
                _perform(platform, self.tasks, action)
                in_a_row = 0
            except Terminal as fault:
                self._refusals[action.subject] = fault.failure, self.repository.tip, self.clock()
            except Fault as fault:
                outage, in_a_row = fault, in_a_row + 1

        for kind, group in groupby(todo, type):
            if len(batch := list(group)) > 1 and platform.writers > 1 and kind in _INDEPENDENT:
                with ThreadPoolExecutor(platform.writers, "act") as pool:
                    list(pool.map(act, batch))
            else:
                for action in batch:
                    act(action)
        return outage

    def _platform(self, settings: Settings) -> Platform:
        fleet = self.repository.fleet
        if self._connected is None or self._connected[0] != (settings, fleet.templates):
            self._disconnect()
            self._connected = (settings, fleet.templates), self.connect(fleet)
            if follow := self._connected[1].follow:
                self._debouncer = Debouncer(self.leadership.wake)
                follow(self._debouncer.wake)
        return self._connected[1]

    def _refuse_to_orphan(self, settings: Settings) -> None:
        status = self.repository.status
        changes = Placement.of(settings).changes_from(status.placement) if status.placement else []
        if changes and (live := sorted(live_ids(World(), status.entries))):
            raise Terminal(
                "PlacementChanged",
                f"reconciler.yaml changes {' and '.join(changes)}, which would orphan what is live "
                f"({', '.join(live[:5])}{', ...' * (len(live) > 5)}). "
                "Change it back, or tear every submission down first.",
            )

    def _disconnect(self) -> None:
        if self._connected:
            self._connected[1].backend.close()
            self._connected = None

    def _drop_tasks(self, prefix: str) -> None:
        for key in self.tasks.observe():
            if key.startswith(prefix):
                self.tasks.drop(key)


def _perform(platform: Platform, tasks: Tasks, action: actions.Action) -> None:
    backend = platform.backend
    match action:
        case actions.StartResolve():
            tasks.resolve(action, platform.folders)
        case actions.StartJob():
            backend.start_job(action.plan, action.attempt)
        case actions.StartWorkload():
            backend.start_workload(action.plan, action.attempt)
        case actions.UpdateWorkload():
            backend.update_workload(action.plan)
        case actions.StartGate():
            tasks.gate(action)
        case actions.Promote():
            backend.promote(action.promotion)
        case actions.Withdraw():
            backend.withdraw(action.subject)
        case actions.DropTask():
            tasks.drop(action.subject)
        case actions.DeleteJob():
            backend.delete_job(action.subject)
        case actions.DeleteWorkload() | actions.RestartWorkload():
            backend.delete_workload(action.subject)
        case actions.DeleteArtifact():
            platform.store.delete(action.subject)
