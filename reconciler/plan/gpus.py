"""How a forecast changes the GPUs of what serves, and what that costs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reconciler.plan.ideal import State
from reconciler.spec.settings import Settings


@dataclass(frozen=True)
class Gpus:
    """The change in one kind, at `replicas` and at `max_replicas`. The costs are None without a price.

    A workload that may sleep counts as awake, but for `asleep_change` and its cost.
    """

    kind: str
    change: int
    max_change: int
    cost_per_day: float | None
    max_cost_per_day: float | None
    asleep_change: int
    asleep_cost_per_day: float | None


@dataclass(frozen=True)
class Prices:
    """The prices of the kinds of GPU, each from the first of `settings` that has the kind."""

    settings: Sequence[Settings]

    def per_day(self, gpus: Mapping[str, float]) -> float | None:
        """None if there are no GPUs, or if a kind has no price."""
        total = 0.0
        for name, count in gpus.items():
            kinds = (each.kubernetes.gpu_named(name) for each in self.settings)
            if (price := next((kind.price_per_hour for kind in kinds if kind), None)) is None:
                return None
            total += 24 * price * count
        return round(total, 2) if gpus else None


def gpu_changes(before: State, after: State, prices: Prices) -> list[Gpus]:
    old, new, found = _held(before), _held(after), []
    for kind in sorted(set[str]().union(*old, *new)):
        least, most, asleep = counts = [now[kind] - was[kind] for was, now in zip(old, new, strict=True)]
        cost, max_cost, asleep_cost = (prices.per_day({kind: count}) for count in counts)
        if any(counts):
            found.append(Gpus(kind, least, most, cost, max_cost, asleep, asleep_cost))
    return found


def _held(state: State) -> tuple[Counter[str], Counter[str], Counter[str]]:
    """By kind: at `replicas`, at `max_replicas`, and at `replicas` with every workload asleep that may be."""
    least, most, asleep = Counter[str](), Counter[str](), Counter[str]()
    for workload in state.promoted.values():
        for kind, count in workload.gpus.items():
            held = min(count, workload.plan.gpus)
            least[kind] += held
            most[kind] += workload.plan.gpus
            asleep[kind] += 0 if workload.may_sleep else held
    return least, most, asleep
