"""Counts the GPUs in use against `kubernetes.gpu_budget`, and tells a wait that will end from one that will not."""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace

from reconciler.core.serving.draining import draining_workload
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.claims import (
    OVER_BUDGET,
    WAITING_FOR_GPUS,
    Denial,
    SpareGpusClaim,
    WorkloadClaim,
)
from reconciler.core.types.plans import WorkloadPlan


def is_going_away(snapshot: Snapshot, subject: Subject, name: str) -> bool:
    """Whether a workload will stop with no help: it is stopping, draining, on standby, or there to be profiled."""
    workload = snapshot.world.workloads[name]
    return _is_on_standby(subject, name) or (
        workload.run.phase == "stopping" or workload.role == "profiling" or name == draining_workload(snapshot, subject)
    )


def _has_moved_on(subject: Subject, name: str) -> bool:
    """Whether a shared workload is the submission's only because it served it once."""
    promotion = subject.promotion
    return (
        name in subject.shared
        and promotion is not None
        and name != promotion.plan.name
        and name not in subject.state.shared_workloads
    )


def _is_on_standby(subject: Subject, name: str) -> bool:
    plan = subject.standby.promotion.plan if subject.standby else None
    return plan is not None and plan.name == name and not subject.is_promoted(plan)


class GpuLedger:
    """The GPUs in use in one pass. Once a claim has to wait its turn, all later claims wait behind it.

    GPUs are booked to a holder: the submission that owns the workload or, if several do, the workload itself.
    """

    def __init__(self, snapshot: Snapshot, subjects: Sequence[Subject], budget: int) -> None:
        self._budget = budget
        self._holders = {name: subject.id for subject in subjects for name in subject.workloads}
        self._workloads: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._coming_free: set[str] = set()
        # Holders that are blocked or paused, so that their GPUs will not come free.
        self._frozen = {subject.id for subject in subjects if snapshot.is_paused(subject.id)}
        # The workloads that stop if someone waits for their GPUs: those on standby, and idle ones that may sleep.
        self._yielding: dict[str, int] = {}
        # Those that are idle or falling asleep. One request may end that.
        self._dozing: dict[str, int] = {}
        self._gave_way: set[str] = set()
        # The workloads that start once their holder's old one has stopped.
        self._replacements: set[str] = set()
        # What those who wait ask for, less what is being given back already.
        self._wanted = 0
        owners: defaultdict[str, list[Subject]] = defaultdict(list)
        for subject in subjects:
            for name in (*subject.workloads, *subject.shared):
                owners[name].append(subject)
        for name in snapshot.world.workloads:
            self._book(snapshot, name, owners[name])
        self._serving = {id: promotion.plan.name for id, promotion in snapshot.promotions.items()}
        self._promoted: dict[str, WorkloadPlan] = {}
        for name, promotions in snapshot.promoted_on.items():
            holder = self._holders.setdefault(name, promotions[0].submission.id if len(promotions) == 1 else name)
            if name not in snapshot.sleeps:
                self._promoted[holder] = max((each.plan for each in promotions), key=lambda plan: plan.gpus)
        jobs = [job for job in snapshot.world.operations.values() if job.run.is_live]
        self._frozen_job_gpus = sum(job.gpus for job in jobs if job.run.blocked)
        self._used = sum(job.gpus for job in jobs) + sum(map(self._held, self._all_holders()))
        self._running = sum(job.gpus for job in jobs) + sum(each.gpus for each in snapshot.world.workloads.values())
        self._has_shared = bool(snapshot.shared_workloads)
        self._queue_has_formed = False

    def _book(self, snapshot: Snapshot, name: str, owners: Sequence[Subject]) -> None:
        workload, holder = snapshot.world.workloads[name], self._holders.setdefault(name, name)
        self._workloads[holder][name] = workload.gpus
        if workload.run.blocked:
            self._frozen.add(holder)
        sleep = snapshot.sleeps.get(name)
        is_ending = bool(sleep and sleep.state != "waking") or all(
            each.leaving or is_going_away(snapshot, each, name) or _has_moved_on(each, name) for each in owners
        )
        if not (is_ending or name in snapshot.idle):
            return
        self._coming_free.add(name)
        if name in snapshot.idle or sleep:
            self._dozing[name] = workload.gpus
        if not is_ending or any(_is_on_standby(each, name) for each in owners):
            self._yielding[name] = workload.gpus
        elif (
            workload.role == "serving"
            and not workload.run.blocked
            and not any(snapshot.is_paused(each.id) for each in owners)
        ):
            self._wanted -= workload.gpus

    def take(self, gpus: int) -> Denial | None:
        if gpus <= 0:
            return None
        if self._used + gpus <= self._budget and not self._queue_has_formed:
            self._used += gpus
            self._running += gpus
            return None
        if (spare := self._budget - self._used_once_settled() - gpus) < 0:
            return self._no_room(gpus)
        self._queue_has_formed = True
        self._wanted += gpus
        if spare < sum(self._dozing[name] for name in self._dozing.keys() & self._coming_free):
            return replace(self._no_room(gpus), unsatisfiable=False)  # or its record would change with the traffic
        return Denial(WAITING_FOR_GPUS, f"Waiting its turn for {_more(gpus)} of the budget of {self._budget}.")

    def take_for_workload(self, claim: WorkloadClaim) -> Denial | None:
        # Owners that replace their shared workload together do so on its GPUs.
        own = self._holders[self._serving[claim.owner]] if claim.alone and claim.owner in self._serving else claim.owner
        holder, name = self._holders.get(claim.name, own), claim.name
        if name in self._replacements and (holder != own or not claim.alone):
            return Denial(WAITING_FOR_GPUS, "Waiting until the GPUs for its shared workload have come free.")
        had = self._workloads[holder]
        gpus = max(claim.gpus, had.get(name, 0), self._reserved(holder, name)) if claim.shared else claim.gpus
        alone = claim.alone and holder == own
        workloads = ({} if alone else had) | {name: gpus}
        more = max(sum(workloads.values()), self._reserved(holder)) - self._held(holder)
        # GPUs that `rollout: replace` has lent to a shared workload do not come back if others have stayed on that.
        regained = sum(workloads.values()) - sum(had.values()) - max(more, 0)
        if regained > 0 and self._has_shared and self._running + regained + max(more, 0) > self._budget:
            return self._no_room(regained)
        is_yielding = name in self._yielding
        self._coming_free -= {name} if is_yielding else set()  # it cannot grow on GPUs that it gives up itself
        if denial := self.take(more):
            self._coming_free |= {name} if is_yielding else set()
            return denial
        self._running += max(regained, 0)
        self._holders[name], self._workloads[holder] = holder, workloads
        self._yielding.pop(name, None)
        if alone and had.keys() - {name}:
            self._replacements.add(name)
        return None

    def take_spare(self, claim: SpareGpusClaim) -> Denial | None:
        before = self._queue_has_formed, self._wanted
        denial = self.take(claim.gpus)
        self._queue_has_formed, self._wanted = before
        staying = self._used_once_settled() + sum(self._yielding.values()) if denial else 0
        if denial and not denial.unsatisfiable and staying + claim.gpus > self._budget:
            return Denial(
                OVER_BUDGET,
                "The GPUs that are spare hold a revision on standby, or an idle workload.",
                unsatisfiable=True,
            )
        if denial is None:
            self._workloads[claim.owner][claim.name] = claim.gpus
            self._coming_free.add(claim.name)
        return denial

    def give_way(self, name: str) -> Denial | None:
        """Takes the GPUs of as many yielding workloads as those who wait have need of."""
        gpus = self._yielding.get(name, 0)
        if name not in self._gave_way:
            if not (gpus and self._queue_has_formed and self._used + self._wanted > self._budget):
                return None
            self._wanted -= gpus
            self._gave_way.add(name)
        return Denial(WAITING_FOR_GPUS, "Another submission waits for its GPUs.")

    @property
    def has_queue(self) -> bool:
        return self._queue_has_formed

    def keep_awake(self, names: Set[str]) -> None:
        for name in names & self._yielding.keys():
            del self._yielding[name]
            self._coming_free.discard(name)

    def _no_room(self, gpus: int) -> Denial:
        advice = "Deactivate a submission, raise the budget or, for an update, set serving.rollout: replace."
        message = f"It needs {_more(gpus)}, and the budget of {self._budget} has no room for that. {advice}"
        return Denial(OVER_BUDGET, message, unsatisfiable=True)

    def _all_holders(self) -> set[str]:
        return self._workloads.keys() | self._promoted.keys()

    def _reserved(self, holder: str, name: str | None = None) -> int:
        """A promoted workload keeps its GPUs while it is down, so that it can always come back, unless it sleeps."""
        plan = self._promoted.get(holder)
        return plan.gpus if plan and name in (None, plan.name) else 0

    def _held(self, holder: str) -> int:
        return max(sum(self._workloads[holder].values()), self._reserved(holder))

    def _used_once_settled(self) -> int:
        """The GPUs in use once all running work has succeeded: one workload for each holder, and no job."""
        total = self._frozen_job_gpus
        for holder in self._all_holders():
            staying = {name: gpus for name, gpus in self._workloads[holder].items() if name not in self._coming_free}
            promoted = self._promoted[holder].name if holder in self._promoted else ""
            candidates = [gpus for name, gpus in staying.items() if name != promoted]
            kept = 0 if promoted in self._yielding and promoted in self._coming_free else self._reserved(holder)
            settled = min(candidates) if candidates else staying.get(promoted, kept)
            total += self._held(holder) if holder in self._frozen else settled
        return total


def _more(gpus: int) -> str:
    return f"{gpus} more GPU{'s' * (gpus > 1)}"
