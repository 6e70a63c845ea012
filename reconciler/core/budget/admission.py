"""Hands out job slots, rollout slots and GPUs, in the order in which they are claimed."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from functools import cached_property

from reconciler.core.budget.gpus import GpuLedger, is_going_away
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.claims import (
    Claim,
    Denial,
    IdleClaim,
    JobClaim,
    RolloutClaim,
    SpareGpusClaim,
    StandbyClaim,
    WorkloadClaim,
)
from reconciler.core.types.refs import OperationRef
from reconciler.core.types.step import Step
from reconciler.core.types.world import Run

IDLE_FOR_ROLLOUT_SECONDS = 60


def admit(budget: "Budget", subjects: Iterable[Subject], step_of: Callable[[Subject], Step]) -> dict[str, Step]:
    """Steps each submission in turn, and grants its claims, but for those of standby.

    When a claim is denied, the submission is stepped again with the denial, so that the stage that made the claim
    leaves out its actions and says what it waits for.
    """
    steps = {}
    for subject in subjects:
        step, answered = step_of(subject), set[Claim]()
        while claim := next((each for each in step.claims if each not in answered and not _is_last(each)), None):
            answered.add(claim)
            if denial := budget.claim(claim):
                subject = replace(subject, denials={**subject.denials, claim: denial})
                step = step_of(subject)
        steps[subject.id] = step
        if any(map(_is_last, step.claims)):
            budget.on_standby.append((subject, step))
    return steps


def end_standbys(budget: "Budget", step_of: Callable[[Subject], Step]) -> dict[str, Step]:
    """New steps for the submissions whose standby gives its GPUs to those who wait. It comes after all other claims."""
    return {
        subject.id: step_of(replace(subject, denials={**subject.denials, claim: denial}))
        for subject, step in budget.on_standby
        for claim in filter(_is_last, step.claims)
        if (denial := budget.claim(claim))
    }


def _is_last(claim: Claim) -> bool:
    return isinstance(claim, StandbyClaim)


class Budget:
    """The slots and GPUs that are in use when a pass begins, and those that the pass has granted since."""

    def __init__(self, snapshot: Snapshot, subjects: Sequence[Subject], gpu_budget: int | None) -> None:
        operations, workloads = snapshot.world.operations, snapshot.world.workloads.values()
        jobs = {ref: job for ref, job in operations.items() if not ref.is_task and job.run.is_live}
        self._loop = snapshot.settings.loop
        # What is blocked holds no slot, or a few pods that no node can take would stop the whole fleet.
        self._job_slots = {ref for ref, job in jobs.items() if not job.run.blocked}
        self._granted_jobs: set[OperationRef] = set()
        self._granted_workloads: set[str] = set()
        self.on_standby: list[tuple[Subject, Step]] = []
        self._snapshot, self._subjects, self._gpu_budget = snapshot, subjects, gpu_budget
        self._profiling = sum(each.role == "profiling" and not each.run.blocked for each in workloads)

    # These two go through the whole fleet, and most passes claim nothing.
    @cached_property
    def _rollout_slots(self) -> set[str]:
        return _rolling_out(self._snapshot, self._subjects)

    @cached_property
    def _gpus(self) -> GpuLedger | None:
        return None if self._gpu_budget is None else GpuLedger(self._snapshot, self._subjects, self._gpu_budget)

    def claim(self, claim: Claim) -> Denial | None:
        """Grants the claim, or says why not."""
        match claim:
            case JobClaim():
                return self._job(claim)
            case RolloutClaim(owner):
                return self._no_rollout_slot(owner) or self._take_rollout_slot(owner)
            case WorkloadClaim(owner, name, rollout=True) if name not in self._granted_workloads:
                return self._no_rollout_slot(owner) or self._workload(claim) or self._take_rollout_slot(owner)
            case WorkloadClaim():
                return self._workload(claim)
            case SpareGpusClaim():
                return self._profiling_workload(claim)
            case StandbyClaim(name) if name in self._snapshot.promoted_on:
                return None  # it stays for those that it serves
            case StandbyClaim(name) | IdleClaim(name):
                return self._gpus.give_way(name) if self._gpus else None

    def spare_recently_used(self) -> None:
        """Unless a held request waits already, only a workload that has been idle for a while gives way from now on."""
        recent = {name for name, seconds in self._snapshot.idle.items() if seconds < IDLE_FOR_ROLLOUT_SECONDS}
        if recent and self._gpus and not self._gpus.has_queue:
            self._gpus.keep_awake(recent)

    def keep_awake(self, workloads: Set[str]) -> None:
        """These workloads do not give way, however idle the gateways find them."""
        if workloads and self._gpus:
            self._gpus.keep_awake(workloads)

    def _job(self, claim: JobClaim) -> Denial | None:
        """Auxiliary jobs have slots of their own, since they can take hours and no rollout waits for most of them."""
        if claim.ref in self._granted_jobs:
            return None  # another submission has claimed the same job
        if sum((ref.kind == "pack") == (claim.ref.kind == "pack") for ref in self._job_slots) >= self._loop.max_jobs:
            return self._no_job_slot()
        if denial := self._gpus and self._gpus.take(claim.gpus):
            return denial
        self._job_slots.add(claim.ref)
        self._granted_jobs.add(claim.ref)
        return None

    def _workload(self, claim: WorkloadClaim) -> Denial | None:
        if denial := self._gpus and self._gpus.take_for_workload(claim):
            return denial
        self._granted_workloads.add(claim.name)  # whoever else asks for it starts nothing, and takes no slot
        return None

    def _profiling_workload(self, claim: SpareGpusClaim) -> Denial | None:
        if self._profiling >= self._loop.max_jobs:
            return self._no_job_slot()
        if denial := self._gpus and self._gpus.take_spare(claim):
            return denial
        self._profiling += 1
        return None

    def _no_job_slot(self) -> Denial:
        return Denial("WaitingForJobSlot", f"Waiting for one of {self._loop.max_jobs} job slots (loop.max_jobs).")

    def _no_rollout_slot(self, owner: str) -> Denial | None:
        slots = self._loop.max_rollouts
        if owner in self._rollout_slots or len(self._rollout_slots) < slots:
            return None
        return Denial("WaitingForRolloutSlot", f"Waiting for one of {slots} rollout slots (loop.max_rollouts).")

    def _take_rollout_slot(self, owner: str) -> Denial | None:
        self._rollout_slots.add(owner)
        return None


def _rolling_out(snapshot: Snapshot, subjects: Sequence[Subject]) -> set[str]:
    """The submissions that hold a rollout slot: they have a gate or a new workload, and can get somewhere with it."""
    operations = snapshot.world.operations
    owners = {each.owner for ref, each in operations.items() if ref.kind == "gate" and each.owner}
    for subject in subjects:
        promoted = subject.promotion.plan.name if subject.promotion else None
        for name, workload in subject.workloads.items():
            if name != promoted and not workload.run.blocked and not is_going_away(snapshot, subject, name):
                owners.add(subject.id)
        if snapshot.is_paused(subject.id):
            owners.discard(subject.id)
    # A shared workload that starts for several takes one slot for them all.
    starting = {name for each in subjects for name, workload in each.shared.items() if _is_starting(workload.run)}
    owners |= starting - snapshot.promoted_on.keys()
    return owners - {
        each.owner for ref, each in operations.items() if ref.kind in ("gate", "score") and _is_held_up(each.run)
    }


def _is_starting(run: Run) -> bool:
    return run.phase == "running" and not run.blocked


def _is_held_up(run: Run) -> bool:
    """Whether a gate's operation is blocked or is sitting out an outage, neither of which has a deadline."""
    return run.blocked is not None or (run.failure is not None and run.failure.kind == "outage")
