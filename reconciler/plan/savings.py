"""What `serving.share: true` would save, where submissions that could run on one workload do not."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reconciler.core.sharing.costs import promoted_workloads
from reconciler.core.sharing.servers import least_sharing
from reconciler.core.types.world import Promotion
from reconciler.plan.gpus import Prices
from reconciler.plan.ideal import State
from reconciler.spec.settings import Settings


@dataclass(frozen=True)
class Saving:
    """If the submissions `ids` shared, their pool would have one workload for its `workloads`, and `gpus` fewer."""

    ids: list[str]
    model_repo: str
    workloads: int
    gpus: dict[str, int]
    cost_per_day: float | None


def savings(state: State, settings: Settings, prices: Prices) -> Iterator[Saving]:
    for pool in _pools(state, settings):
        workloads = promoted_workloads(pool).values()
        ids = sorted(each.submission.id for each in pool if not each.plan.sharing)
        if ids and len(workloads) > 1:
            _, *spared = sorted(workloads, key=lambda each: -each.replicas)
            gpus = dict(sum((Counter(each.gpus) for each in spared), Counter[str]()))
            yield Saving(ids, pool[0].plan.pin.model.repo, len(workloads), gpus, prices.per_day(gpus))


def _pools(state: State, settings: Settings) -> Iterator[Sequence[Promotion]]:
    """The promotions of whole models, grouped by what they would share."""
    by_weights: defaultdict[str, list[Promotion]] = defaultdict(list)
    for promotion in state.promotions:
        by_weights[promotion.plan.artifact].append(promotion)
    for weights, promotions in by_weights.items():
        if len(promotions) > 1 and not all(each.plan.sharing for each in promotions):
            pools: defaultdict[str, list[Promotion]] = defaultdict(list)
            for each in promotions:
                pools[least_sharing(each.submission, each.plan.pin.model, weights, settings).pool].append(each)
            yield from pools.values()
