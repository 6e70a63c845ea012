"""The GPUs that a fleet holds, waits for and pays for, as far as its records and its sleep notes tell."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from reconciler.core.digests import digest
from reconciler.core.sharing import costs
from reconciler.core.types.claims import OVER_BUDGET, WAITING_FOR_GPUS
from reconciler.core.types.record import Record
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.state import StoredStatus
from reconciler.spec.settings import Settings
from reconciler.spec.submission import CALIBRATED, Submission


@dataclass(frozen=True)
class Usage:
    """Services count at `max_replicas`, as they do for the budget."""

    budget: int | None
    serving: int
    rolling_out: int
    packing: int
    queued: int


@dataclass(frozen=True)
class Accounts:
    """Counts each workload once, and splits it evenly among the submissions that are on it or that start it."""

    settings: Settings
    entries: Mapping[str, StoredStatus]
    submissions: Mapping[str, Submission]
    sleeps: Mapping[str, Sleep]

    def usage(self) -> Usage:
        queued, jobs = Counter[object](), Counter[object]()
        packed = {costs.awaited_weights(entry) for entry in self.entries.values() if entry.record.artifact}
        for id, entry in self.entries.items():
            record, file = entry.record, self.submissions.get(id)
            if record.status != "pending" or file is None:
                continue
            is_short = record.reason in (WAITING_FOR_GPUS, OVER_BUDGET)
            if record.stage == "pack" and (is_short or not is_denied(record)):
                weights = costs.awaited_weights(entry)
                packs_adapter = entry.state.pin and entry.state.pin.model.base and weights in packed
                (queued if is_short else jobs)[weights] = 0 if packs_adapter else self._of_job(file)
            elif is_short:
                name, gpus = self._more(entry, file)
                queued[name] = max(queued[name], gpus)
        budget = self.settings.cluster.gpu_budget if self.settings.cluster else None
        rolling_out = sum(max(owners.values()) for owners in self._rollouts.values())
        return Usage(budget, sum(map(self._serving, self.promoted)), rolling_out, jobs.total(), queued.total())

    def workload(self, id: str) -> costs.PromotedWorkload | None:
        promotion = self.entries[id].state.promotion
        return self.promoted[promotion.plan.name] if promotion else None

    def held(self, id: str) -> float:
        """A submission's part of the GPUs that its services hold now."""
        workload = self.workload(id)
        return (self._serving(workload.plan.name) / workload.owners if workload else 0) + self._rollout_parts.get(id, 0)

    def paid_for(self, id: str) -> Mapping[str, float]:
        """A submission's part by kind, at `replicas`: what it has while awake, however little traffic there is."""
        if workload := self.workload(id):
            return workload.share
        replicas = max(1, self.submissions[id].serving.replicas) if id in self.submissions else 1
        return {kind: count * replicas for kind, count in self.entries[id].record.gpu_counts.items()}

    @cached_property
    def promoted(self) -> Mapping[str, costs.PromotedWorkload]:
        return costs.promoted_workloads(entry.state.promotion for entry in self.entries.values())

    @cached_property
    def _rollouts(self) -> Mapping[str, Mapping[str, int]]:
        """By workload, the submissions that are rolling out on it, and the further GPUs that each needs it to have."""
        found: dict[str, dict[str, int]] = {}
        for id, entry in self.entries.items():
            record, file = entry.record, self.submissions.get(id)
            started = record.stage in ("gate", "promote") or (record.stage == "deploy" and not is_denied(record))
            if file and record.status == "pending" and started:
                name, gpus = self._more(entry, file)
                found.setdefault(name, {})[id] = gpus
        return found

    @cached_property
    def _rollout_parts(self) -> Mapping[str, float]:
        parts = ((owners, max(owners.values()) / len(owners)) for owners in self._rollouts.values())
        return {id: part for owners, part in parts for id in owners}

    def _serving(self, name: str) -> int:
        """A plan without `gpu_counts` runs on the CPU."""
        workload = self.promoted.get(name)
        return workload.plan.gpus if workload and workload.gpus and costs.holds_gpus(name, self.sleeps) else 0

    def _more(self, entry: StoredStatus, file: Submission) -> tuple[str, int]:
        """A key for the file's workload, and what that takes beyond the promoted ones."""
        gpus, old = sum(entry.record.gpu_counts.values()) * file.serving.max_replicas, self.workload(file.id)
        name = costs.awaited_shared_workload(entry, file)
        if name and name in self.promoted:
            return name, max(0, gpus - self._serving(name))
        if old and old.owners == 1 and not (file.serving.rollout == "surge" and _plans_new_service(entry)):
            gpus = max(0, gpus - self._serving(old.plan.name))
        return name or file.id, gpus

    def _of_job(self, file: Submission) -> int:
        cluster = self.settings.cluster
        return int(cluster is not None and (cluster.job.gpu or file.quantization == CALIBRATED))


def is_denied(record: Record) -> bool:
    return record.status == "pending" and (record.reason.startswith("WaitingFor") or record.reason == OVER_BUDGET)


def cost_per_day(settings: Settings, counts: Mapping[str, float]) -> float | None:
    """It is not rounded to cents, so that the parts of a workload add up."""
    total = 0.0
    for name, count in counts.items():
        kind = settings.kubernetes.gpu_named(name)
        if kind is None or kind.price_per_hour is None:
            return None
        total += 24 * kind.price_per_hour * count
    return round(total, 6) if counts else None


def _plans_new_service(entry: StoredStatus) -> bool:
    """A restart, or new gates for the running service, renders nothing but what is promoted."""
    if (promotion := entry.state.promotion) is None:
        return True
    return entry.state.rendered != digest(promotion.plan.documents)
