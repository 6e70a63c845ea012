"""A decision in the making: what the stages read, and where they note what to do and what to keep."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from reconciler.core.budget import Budget
from reconciler.core.rollout.suitability import objections
from reconciler.core.types.actions import Action
from reconciler.core.types.artifact import Model
from reconciler.core.types.desired import ArenaState, ControllerState, Desired, Incident, Profiled, Scored, StoredStatus
from reconciler.core.types.measures import Fidelity
from reconciler.core.types.plans import JobPlan, Peer, Pin, Planner, WorkloadPlan
from reconciler.core.types.record import Record, Stage, Status
from reconciler.core.types.stress import Stress
from reconciler.core.types.world import Promotion, Run, Workload, World
from reconciler.faults import Failure
from reconciler.spec.submission import Submission


@dataclass(frozen=True)
class Wait:
    """Why another pass is needed. `outages` counts the failed tries of an outage that is being sat out.

    A `blocked` wait is for something that is not ours to bring about, such as a node.
    """

    progress: str = ""
    outages: int = 0
    blocked: bool = False


@dataclass(frozen=True)
class Outcome:
    status: Status
    stage: Stage | None
    reason: str
    message: str
    wait: Wait | None = None

    @staticmethod
    def failed(stage: Stage, failure: Failure) -> "Outcome":
        return Outcome("failed", stage, failure.reason, failure.message)


@dataclass
class Draft:
    """Whatever is live and is not in a `keep_` set at the end is deleted. `users` are those of each reward model."""

    desired: Desired
    world: World
    planner: Planner
    capacity: Budget
    now: float
    entries: Mapping[str, StoredStatus]
    promotions: Mapping[str, Promotion]
    users: Mapping[str, list[str]]
    actions: list[Action] = field(default_factory=list)
    keep_tasks: set[str] = field(default_factory=set)
    keep_jobs: set[str] = field(default_factory=set)
    keep_services: set[str] = field(default_factory=set)
    keep_artifacts: set[str | None] = field(default_factory=set)
    keep_repos: set[str] = field(default_factory=set)
    started: set[str] = field(default_factory=set)

    def objection(self, submission: Submission, model: Model) -> Failure | None:
        errors = [found for found in objections(submission, model, self.desired.settings) if found.severity == "error"]
        message = "\n".join(error.message for error in errors)
        return Failure("terminal", errors[0].reason, message) if errors else None

    def peer(self, id: str | None, task: str) -> Peer | None:
        promotion, address = self.promotions.get(id or ""), self.world.addresses.get(id or "")
        if promotion is None or address is None or promotion.submission.task != task:
            return None
        service = self.world.workloads.get(promotion.plan.name)
        url = address.url or (service.url if service else None)
        return Peer(url, promotion.submission, promotion.plan.artifact) if url else None

    @cached_property
    def scorer(self) -> Peer | None:
        return self.peer(self.desired.settings.safety.scorer, "classify")

    @cached_property
    def workloads_of(self) -> Mapping[str, dict[str, Workload]]:
        found: defaultdict[str, dict[str, Workload]] = defaultdict(dict)
        for name, service in self.world.workloads.items():
            found[service.submission_id][name] = service
        return found

    @cached_property
    def most_are_failing(self) -> bool:
        """Then the cause is hardly in the services, and restarts would only add to it."""
        failing = sum(probe.failures > 0 for probe in self.world.probes.values())
        return failing > 3 and 2 * failing > len(self.world.probes)

    @cached_property
    def packed_models(self) -> Mapping[tuple[str, str | None], Model]:
        return {(m.model.repo, m.model.commit): m.model for m in self.world.artifacts.values() if m}


@dataclass
class Case:
    """One submission in one pass: where it stood, and what the stages found out about it."""

    id: str
    record: Record | None
    memory: ControllerState
    promotion: Promotion | None
    pin: Pin | None = None
    artifact: str | None = None
    job: JobPlan | None = None
    plan: WorkloadPlan | None = None
    stress: Stress | None = None
    fidelity: Fidelity | None = None
    scored: Scored | None = None
    profiled: Profiled | None = None
    profile_note: str | None = None
    published: tuple[str, str] | None = None
    publish_error: str | None = None
    failed_inputs: str | None = None
    trouble: Incident | None = None
    career: ArenaState | None = None
    replacing: bool = False
    timings: dict[str, float] = field(default_factory=dict)

    @staticmethod
    def open(id: str, entry: StoredStatus | None, promotion: Promotion | None) -> "Case":
        record, memory = (entry.record, entry.state) if entry else (None, ControllerState())
        return Case(id, record, memory, promotion, scored=memory.scored, profiled=memory.profiled, career=memory.career)

    def is_promoted(self, plan: WorkloadPlan) -> bool:
        return self.promotion is not None and self.promotion.plan.name == plan.name

    def was_in(self, stage: Stage) -> bool:
        return self.record is not None and (self.record.status, self.record.stage) == ("pending", stage)

    def time(self, stage: Stage, run: Run | None, now: float) -> None:
        if run and run.started is not None and self.was_in(stage):
            self.timings[stage] = round((run.ended or now) - run.started, 1)
