"""The jobs and workloads that the loop would make for some submissions, in a fleet where nothing runs yet."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from reconciler.core.digests import artifact_key
from reconciler.core.sharing.planning import shared_workload
from reconciler.core.sharing.servers import fits, least_sharing, shares
from reconciler.core.types.artifact import Model
from reconciler.core.types.plans import Capacity, JobPlan, Pin, Planner, Sharing, WorkloadPlan
from reconciler.spec.submission import Submission


@dataclass(frozen=True)
class Manifests:
    """`resolved` has each submission and its model, by id. Those that share a workload all get the same one."""

    planner: Planner
    resolved: Mapping[str, tuple[Submission, Model]]

    def jobs(self, id: str) -> list[JobPlan]:
        """The job of the model, after that of its base if it is an adapter."""
        submission, model = self.resolved[id]
        packed = filter(None, (model.base, model))
        return [self.planner.pack_job(each, submission.quantization, self._key(submission, each)) for each in packed]

    def workload(self, id: str) -> WorkloadPlan:
        submission, model = self.resolved[id]
        pin = Pin(model, submission.revision, submission.redeploy, submission.base_repo, submission.base_revision)
        if (sharing := self._sharing.get(id)) is None:
            return self.planner.workload(submission, pin, self._key(submission, model))
        least, most = self._bounds[sharing]
        bounded = replace(submission, serving=replace(submission.serving, replicas=least, max_replicas=most))
        return shared_workload(self.planner, bounded, pin, self._key(submission, model), sharing)

    def _key(self, submission: Submission, model: Model) -> str:
        return artifact_key(model, submission.quantization, self.planner.settings)

    @cached_property
    def _sharing(self) -> dict[str, Sharing]:
        """By id, for those that share: the capacity that is enough for their whole pool, if their GPUs hold it."""
        settings, pools = self.planner.settings, defaultdict[str, dict[str, Capacity]](dict)
        for id, (submission, model) in self.resolved.items():
            if shares(submission, model):
                least = least_sharing(submission, model, self._key(submission, model.whole), settings)
                pools[least.pool][id] = least.capacity
        found = {}
        for pool, needs in pools.items():
            for_all = Capacity(max(each.rank for each in needs.values()), max(each.context for each in needs.values()))
            for id, own in needs.items():
                found[id] = Sharing(pool, for_all if fits(*self.resolved[id], for_all, settings) else own)
        return found

    @cached_property
    def _bounds(self) -> dict[Sharing, tuple[int, int]]:
        """The highest replica bounds among the owners of each shared workload."""
        found: dict[Sharing, tuple[int, int]] = {}
        for id, sharing in self._sharing.items():
            serving, (least, most) = self.resolved[id][0].serving, found.get(sharing, (0, 0))
            found[sharing] = max(least, serving.replicas), max(most, serving.max_replicas)
        return found
