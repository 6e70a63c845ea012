"""What the submissions that share have in common across the fleet, worked out once in a pass."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from reconciler.core.digests import artifact_key
from reconciler.core.sharing.servers import least_sharing, shares
from reconciler.core.types.artifact import Model
from reconciler.core.types.desired import Desired
from reconciler.core.types.plans import Capacity
from reconciler.core.types.state import StoredStatus
from reconciler.core.types.world import Promotion
from reconciler.spec.submission import Submission


@dataclass(frozen=True)
class Pools:
    """The capacities in each pool, and the bases that adapters are pinned to."""

    desired: Desired
    entries: Mapping[str, StoredStatus]
    promotions: Mapping[str, Promotion]

    @cached_property
    def promoted(self) -> Mapping[str, frozenset[Capacity]]:
        """By pool, the capacities of the workloads that take traffic."""
        found: defaultdict[str, set[Capacity]] = defaultdict(set)
        for promotion in self.promotions.values():
            if sharing := promotion.plan.sharing:
                found[sharing.pool].add(sharing.capacity)
        return {pool: frozenset(each) for pool, each in found.items()}

    @cached_property
    def wanted(self) -> Mapping[str, set[Capacity]]:
        """By pool, the capacities that its files would each be given alone. A file whose server failed has no say."""
        found: defaultdict[str, set[Capacity]] = defaultdict(set)
        settings = self.desired.settings
        for submission, model in self._pinned():
            limit = model.whole.shape and model.whole.shape.context
            record = self.entries[submission.id].record
            has_failed = (record.status, record.stage) == ("failed", "deploy")
            if shares(submission, model) and not has_failed and not (limit and submission.context > limit):
                weights = artifact_key(model.whole, submission.quantization, settings)
                least = least_sharing(submission, model, weights, settings)
                found[least.pool].add(least.capacity)
        return dict(found)

    def base_for(self, submission: Submission, repo: str) -> Model | None:
        """The version of the base `repo` that most adapters have which write their base as this one does."""
        pinned = self._bases.get((repo, submission.base_revision, submission.quantization))
        return max(pinned, key=lambda base: (pinned[base], base.commit)) if pinned else None

    @cached_property
    def _bases(self) -> Mapping[tuple[str, str | None, str], Counter[Model]]:
        found: defaultdict[tuple[str, str | None, str], Counter[Model]] = defaultdict(Counter)
        for submission, model in self._pinned():
            if base := model.base:
                found[base.repo, submission.base_revision, submission.quantization][base] += 1
        return dict(found)

    def _pinned(self) -> Iterator[tuple[Submission, Model]]:
        """The active files whose pin is committed."""
        for id, submission in self.desired.submissions.items():
            pin = self.entries[id].state.pin if id in self.entries else None
            if pin and submission.state == "active" and pin.belongs_to(submission):
                yield submission, pin.model
