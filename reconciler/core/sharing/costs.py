"""Counts each workload's GPUs once, and splits them among its owners. Metrics, `plan` and the dashboard use it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from reconciler.core.sharing.servers import shares
from reconciler.core.sleep.idleness import may_sleep
from reconciler.core.types.plans import WorkloadPlan
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.state import StoredStatus
from reconciler.core.types.world import Promotion
from reconciler.spec.submission import Submission


@dataclass(frozen=True)
class PromotedWorkload:
    """A workload and the promotions of its owners. `plan` is the largest of theirs, and `replicas` is while awake."""

    plan: WorkloadPlan
    promotions: tuple[Promotion, ...]
    replicas: int
    may_sleep: bool

    @property
    def owners(self) -> int:
        return len(self.promotions)

    @property
    def gpus(self) -> dict[str, int]:
        """By kind, at `replicas`."""
        return {kind: count * self.replicas for kind, count in self.plan.gpu_counts.items()}

    @property
    def share(self) -> dict[str, float]:
        """One owner's part of `gpus`."""
        return {kind: count / self.owners for kind, count in self.gpus.items()}


def promoted_workloads(promotions: Iterable[Promotion | None]) -> dict[str, PromotedWorkload]:
    """The workloads that take traffic, by name."""
    by_name: defaultdict[str, list[Promotion]] = defaultdict(list)
    for promotion in filter(None, promotions):
        by_name[promotion.plan.name].append(promotion)
    return {
        name: PromotedWorkload(
            max(owners, key=lambda each: (each.plan.gpus, each.submission.serving.replicas)).plan,
            tuple(owners),
            max(1, *(each.submission.serving.replicas for each in owners)),
            may_sleep(owners),
        )
        for name, owners in by_name.items()
    }


def holds_gpus(workload: str, sleeps: Mapping[str, Sleep]) -> bool:
    """Whether a promoted workload is awake or waking."""
    return workload not in sleeps or sleeps[workload].state == "waking"


def awaited_shared_workload(entry: StoredStatus, file: Submission) -> str | None:
    """The name of the shared workload that a pending submission is rolling out on, if it shares one."""
    state = entry.state
    if not (state.pin and shares(file, state.pin.model)):
        return None
    promoted = state.promotion.plan.name if state.promotion and state.promotion.plan.sharing else None
    return next(iter(state.shared_workloads), promoted)


def awaited_weights(entry: StoredStatus) -> tuple[str | None, ...]:
    """What the submissions that wait for one pack job have in common. For an adapter, that is its base's job."""
    record, model = entry.record, entry.state.pin and entry.state.pin.model.whole
    return *((model.repo, model.commit) if model else (record.model_repo, record.revision)), record.quantization
