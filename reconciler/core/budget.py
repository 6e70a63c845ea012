"""Hands out job slots, rollout slots and GPUs, in the order in which they are asked for."""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass

from reconciler.core.types.plans import JobPlan, WorkloadPlan
from reconciler.core.types.world import Promotion, World
from reconciler.spec.settings import LoopSettings

WAITING_FOR_GPUS, OVER_BUDGET = "WaitingForGpus", "OverGpuBudget"


@dataclass(frozen=True)
class Denial:
    """`hopeless` when no running work will make room."""

    reason: str
    message: str
    hopeless: bool = False


class Budget:
    def __init__(
        self,
        world: World,
        promotions: Mapping[str, Promotion],
        loop: LoopSettings,
        gpu_budget: int | None,
        draining: Set[str],
    ) -> None:
        self._loop = loop
        self._budget = gpu_budget
        self._job_gpus = {key: job.gpus for key, job in world.jobs.items() if job.run.phase in ("running", "stopping")}
        # What is blocked holds no slot, or a few pods that no node can take would stop the whole fleet.
        self._jobs = {key for key in self._job_gpus if not world.jobs[key].run.blocked}
        self._promoted = {id: promotion.plan for id, promotion in promotions.items()}
        self._services: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._rollouts = {key.split("/")[1] for key in world.tasks if key.startswith("gate/")}
        self._leaving: set[str] = set()
        # What is blocked or suspended is no running work, so its GPUs will not come free.
        self._frozen = {service.submission_id for service in world.workloads.values() if service.run.blocked}
        self._frozen_job_gpus = sum(gpus for key, gpus in self._job_gpus.items() if key not in self._jobs)
        for name, service in world.workloads.items():
            id = service.submission_id
            self._services[id][name] = service.gpus
            if service.run.phase == "stopping" or service.is_copy or name in draining:
                self._leaving.add(name)
            elif not service.run.blocked and (id not in self._promoted or self._promoted[id].name != name):
                self._rollouts.add(id)
        self._used = sum(self._job_gpus.values()) + sum(map(self._held, self._services.keys() | self._promoted.keys()))
        self._blocked = False
        self._copies = sum(service.is_copy and not service.run.blocked for service in world.workloads.values())

    def leaving(self, id: str) -> None:
        """The submission is being taken down, so its GPUs will come free."""
        self._leaving.update(self._services[id])

    def suspended(self, id: str) -> None:
        """Its rollout will not go on, so it holds no slot, and the GPUs of its new service will not come free."""
        self._rollouts.discard(id)
        self._frozen.add(id)

    def job(self, plan: JobPlan) -> Denial | None:
        """Errands have slots of their own, since they can take hours and nothing waits for them."""
        if sum(("-" in key) == ("-" in plan.artifact) for key in self._jobs) >= self._loop.max_jobs:
            return Denial("WaitingForJobSlot", f"Waiting for one of {self._loop.max_jobs} job slots (loop.max_jobs).")
        if denial := self._claim(plan.gpus):
            return denial
        self._jobs.add(plan.artifact)
        self._job_gpus[plan.artifact] = plan.gpus
        return None

    def rollout_denial(self, id: str) -> Denial | None:
        if id in self._rollouts or len(self._rollouts) < self._loop.max_rollouts:
            return None
        slots = self._loop.max_rollouts
        return Denial("WaitingForRolloutSlot", f"Waiting for one of {slots} rollout slots (loop.max_rollouts).")

    def rolling_out(self, id: str) -> None:
        self._rollouts.add(id)

    def service(self, plan: WorkloadPlan, *, alone: bool = False) -> Denial | None:
        """With `alone`, the submission's other services stop before this one starts."""
        id = plan.submission_id
        before = self._held(id)
        services = ({} if alone else self._services[id]) | {plan.name: plan.gpus}
        after = max(sum(services.values()), self._reserved(id))
        if denial := self._claim(after - before):
            return denial
        self._services[id] = services
        return None

    def copy(self, plan: WorkloadPlan) -> Denial | None:
        """A copy to be profiled takes only GPUs that are spare, and holds no place in the queue."""
        if self._copies >= self._loop.max_jobs:
            return Denial("WaitingForJobSlot", f"Waiting for one of {self._loop.max_jobs} job slots (loop.max_jobs).")
        blocked = self._blocked
        denial, self._blocked = self._claim(plan.gpus), blocked
        if denial is None:
            self._copies += 1
            self._services[plan.submission_id][plan.name] = plan.gpus
            self._leaving.add(plan.name)
        return denial

    def _reserved(self, id: str) -> int:
        """A promoted service keeps its GPUs while it is down, so that it can always come back."""
        return self._promoted[id].gpus if id in self._promoted else 0

    def _held(self, id: str) -> int:
        return max(sum(self._services[id].values()), self._reserved(id))

    def _claim(self, gpus: int) -> Denial | None:
        if self._budget is None or gpus <= 0:
            return None
        if self._used + gpus <= self._budget and not self._blocked:
            self._used += gpus
            return None
        need = f"{gpus} more GPU{'s' * (gpus > 1)}"
        if self._settled() + gpus > self._budget:
            advice = "Deactivate a submission, raise the budget or, for an update, set serving.rollout: replace."
            message = f"It needs {need}, and the budget of {self._budget} has no room for that. {advice}"
            return Denial(OVER_BUDGET, message, hopeless=True)
        self._blocked = True
        return Denial(WAITING_FOR_GPUS, f"Waiting its turn for {need} of the budget of {self._budget}.")

    def _settled(self) -> int:
        """The GPUs in use once all running work has succeeded: one service for each submission, and no job."""
        total = self._frozen_job_gpus
        for id in self._services.keys() | self._promoted.keys():
            staying = {name: gpus for name, gpus in self._services[id].items() if name not in self._leaving}
            promoted = self._promoted[id].name if id in self._promoted else None
            candidates = [gpus for name, gpus in staying.items() if name != promoted]
            settled = min(candidates) if candidates else staying.get(promoted or "", self._reserved(id))
            total += self._held(id) if id in self._frozen else settled
        return total
