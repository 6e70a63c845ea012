"""Counts the GPUs in use against `kubernetes.gpu_budget`, and tells a wait that will end from one that will not."""

from collections import defaultdict
from collections.abc import Sequence

from reconciler.core.serving.draining import draining_workload
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.claims import (
    OVER_BUDGET,
    WAITING_FOR_GPUS,
    Denial,
    SpareGpusClaim,
    StandbyClaim,
    WorkloadClaim,
)


def is_paused(subject: Subject) -> bool:
    """Whether the submission's rollout stays where it is until a person acts."""
    return bool(
        (subject.submission and subject.submission.suspend) or (subject.entry and subject.entry.has_unreadable_state)
    )


def is_going_away(snapshot: Snapshot, subject: Subject, name: str) -> bool:
    """Whether a workload will stop with no help: it is stopping, draining, on standby, or there to be profiled."""
    workload = subject.workloads[name]
    return _is_on_standby(subject, name) or (
        workload.run.phase == "stopping" or workload.role == "profiling" or name == draining_workload(snapshot, subject)
    )


def _is_on_standby(subject: Subject, name: str) -> bool:
    plan = subject.standby.promotion.plan if subject.standby else None
    return plan is not None and plan.name == name and not subject.is_promoted(plan)


class GpuLedger:
    """The GPUs in use in one pass. Once a claim has to wait its turn, all later claims wait behind it."""

    def __init__(self, snapshot: Snapshot, subjects: Sequence[Subject], budget: int) -> None:
        self._budget = budget
        self._promoted = {id: promotion.plan for id, promotion in snapshot.promotions.items()}
        self._workloads: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._coming_free: set[str] = set()
        # Submissions that are blocked or paused, so that their GPUs will not come free.
        self._frozen: set[str] = set()
        self._on_standby: dict[str, int] = {}
        # What those who wait ask for, less what is being given back already.
        self._wanted = 0
        for subject in subjects:
            for name, workload in subject.workloads.items():
                self._workloads[subject.id][name] = workload.gpus
                if subject.leaving or is_going_away(snapshot, subject, name):
                    self._coming_free.add(name)
                if _is_on_standby(subject, name):
                    self._on_standby[name] = workload.gpus
                elif (
                    name in self._coming_free
                    and workload.role == "serving"
                    and not (workload.run.blocked or is_paused(subject))
                ):
                    self._wanted -= workload.gpus
            if is_paused(subject) or any(workload.run.blocked for workload in subject.workloads.values()):
                self._frozen.add(subject.id)
        jobs = [job for job in snapshot.world.operations.values() if job.run.is_live]
        self._frozen_job_gpus = sum(job.gpus for job in jobs if job.run.blocked)
        self._used = sum(job.gpus for job in jobs) + sum(map(self._held, self._owners()))
        self._queue_has_formed = False

    def take(self, gpus: int) -> Denial | None:
        if gpus <= 0:
            return None
        if self._used + gpus <= self._budget and not self._queue_has_formed:
            self._used += gpus
            return None
        need = f"{gpus} more GPU{'s' * (gpus > 1)}"
        if self._used_once_settled() + gpus > self._budget:
            advice = "Deactivate a submission, raise the budget or, for an update, set serving.rollout: replace."
            message = f"It needs {need}, and the budget of {self._budget} has no room for that. {advice}"
            return Denial(OVER_BUDGET, message, unsatisfiable=True)
        self._queue_has_formed = True
        self._wanted += gpus
        return Denial(WAITING_FOR_GPUS, f"Waiting its turn for {need} of the budget of {self._budget}.")

    def take_for_workload(self, claim: WorkloadClaim) -> Denial | None:
        owner = claim.owner
        workloads = ({} if claim.alone else self._workloads[owner]) | {claim.name: claim.gpus}
        if denial := self.take(max(sum(workloads.values()), self._reserved(owner)) - self._held(owner)):
            return denial
        self._workloads[owner] = workloads
        return None

    def take_spare(self, claim: SpareGpusClaim) -> Denial | None:
        before = self._queue_has_formed, self._wanted
        denial = self.take(claim.gpus)
        self._queue_has_formed, self._wanted = before
        staying = self._used_once_settled() + sum(self._on_standby.values()) if denial else 0
        if denial and not denial.unsatisfiable and staying + claim.gpus > self._budget:
            return Denial(OVER_BUDGET, "The GPUs that are spare hold a revision on standby.", unsatisfiable=True)
        if denial is None:
            self._workloads[claim.owner][claim.name] = claim.gpus
            self._coming_free.add(claim.name)
        return denial

    def keep_standby(self, claim: StandbyClaim) -> Denial | None:
        """Takes the GPUs of as many workloads on standby as those who wait have need of."""
        gpus = self._on_standby.get(claim.name, 0)
        if not (gpus and self._queue_has_formed and self._used + self._wanted > self._budget):
            return None
        self._wanted -= gpus
        return Denial(WAITING_FOR_GPUS, "Another submission waits for its GPUs.")

    def _owners(self) -> set[str]:
        return self._workloads.keys() | self._promoted.keys()

    def _reserved(self, owner: str) -> int:
        """A promoted workload keeps its GPUs while it is down, so that it can always come back."""
        return self._promoted[owner].gpus if owner in self._promoted else 0

    def _held(self, owner: str) -> int:
        return max(sum(self._workloads[owner].values()), self._reserved(owner))

    def _used_once_settled(self) -> int:
        """The GPUs in use once all running work has succeeded: one workload for each submission, and no job."""
        total = self._frozen_job_gpus
        for owner in self._owners():
            staying = {name: gpus for name, gpus in self._workloads[owner].items() if name not in self._coming_free}
            promoted = self._promoted[owner].name if owner in self._promoted else None
            candidates = [gpus for name, gpus in staying.items() if name != promoted]
            settled = min(candidates) if candidates else staying.get(promoted or "", self._reserved(owner))
            total += self._held(owner) if owner in self._frozen else settled
        return total
