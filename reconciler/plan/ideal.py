"""A world in which every job, server, gate and canary succeeds, for the forecast to act on."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import assert_never

from reconciler.core.digests import artifact_key, base_key
from reconciler.core.sharing.costs import PromotedWorkload, promoted_workloads
from reconciler.core.sleep.idleness import sleepers_of
from reconciler.core.types.actions import (
    Action,
    ApplySplit,
    Delete,
    NoteSleep,
    Promote,
    RestartWorkload,
    StartOperation,
    StartWorkload,
    UpdateWorkload,
)
from reconciler.core.types.artifact import Manifest, Model
from reconciler.core.types.claims import OVER_BUDGET, WAITING_FOR_GPUS
from reconciler.core.types.desired import Desired
from reconciler.core.types.plans import JobPlan, ResolvePlan, WorkloadPlan
from reconciler.core.types.refs import AddressRef, ArtifactRef, OperationRef, Owned, RouteRef, SleepRef, WorkloadRef
from reconciler.core.types.routes import Counts, RouteRecord, Split, StepCounts, Traffic
from reconciler.core.types.sleep import Usage
from reconciler.core.types.state import StoredStatus
from reconciler.core.types.world import Address, Operation, Promotion, Run, Workload, World
from reconciler.faults import Failure
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

Resolve = Callable[[Submission], Model | Failure]
_RESULTS = {"score": {"score": 1, "standard_error": 0, "samples": 0}, "profile": {"latencies": [], "best": None}}


@dataclass(frozen=True)
class State:
    """What is live, and what the status branch holds."""

    world: World = field(default_factory=World)
    entries: Mapping[str, StoredStatus] = field(default_factory=dict)
    routes: Mapping[str, RouteRecord] = field(default_factory=dict)

    def promotion(self, id: str) -> Promotion | None:
        address = self.world.addresses.get(id)
        return address.promotion if address else None

    @property
    def promotions(self) -> list[Promotion]:
        return [address.promotion for address in self.world.addresses.values() if address.promotion]

    @cached_property
    def promoted(self) -> Mapping[str, PromotedWorkload]:
        """The workloads that take traffic, by name."""
        return promoted_workloads(self.promotions)


class IdealWorld:
    """Stands in for the backend, the store, the tasks and the status branch. Only `resolve` can fail."""

    def __init__(self, desired: Desired, start: State, resolve: Resolve) -> None:
        self._desired, self._resolve = desired, resolve
        self.entries, world = dict(start.entries), start.world
        self._operations, self._workloads = dict(world.operations), dict(world.workloads)
        self._addresses, self._artifacts = dict(world.addresses), dict(world.artifacts)
        self.routes, self._splits, self._counts = dict(start.routes), dict(world.splits), dict[str, StepCounts]()
        live = self._operations, self._workloads, self._addresses, self._artifacts
        self._sleeps, self._usage = dict(world.sleeps), dict[str, Usage]()
        traffic = Traffic(math.inf, self._counts, usage=self._usage)
        self.world = World(*live, world.unreadable, splits=self._splits, traffic=traffic, sleeps=self._sleeps)
        for split in filter(None, world.splits.values()):
            self._apply_split(split)

    def packing(self) -> Iterator[tuple[str, str, Manifest]]:
        """Each submission that is at the pack stage, with the key and the manifest of each artifact that it needs."""
        for id, entry in self.entries.items():
            submission, pin = self._desired.submissions.get(id), entry.state.pin
            if submission and pin and (entry.record.status, entry.record.stage) == ("pending", "pack"):
                for key, manifest in manifests_of(pin.model, submission.quantization, self._desired.settings).items():
                    yield id, key, manifest

    def idle_if_short_of_gpus(self) -> None:
        """The workloads that may sleep are idle while a submission lacks GPUs, and otherwise stay as they are."""
        self._usage.clear()
        if any(entry.record.reason in (WAITING_FOR_GPUS, OVER_BUDGET) for entry in self.entries.values()):
            self._usage |= dict.fromkeys(sleepers_of(self.world), Usage(0.0))

    def apply(self, action: Action, now: float) -> None:
        match action:
            case StartOperation():
                self._operations[action.ref] = self._started(action, now)
            case StartWorkload(plan):
                self._workloads[plan.name] = _workload(plan, Run("done", now, now))
            case UpdateWorkload(plan):
                self._workloads[plan.name] = _workload(plan, self._workloads[plan.name].run)
            case Promote(promotion):
                self._addresses[promotion.submission.id] = Address(promotion, None, promotion.plan.address)
            case ApplySplit(split):
                self._apply_split(split)
            case RestartWorkload(ref) | Delete(ref):
                self._delete(ref)
            case NoteSleep(sleep):
                self._sleeps[sleep.workload] = sleep
            case _:
                assert_never(action)

    def finish_runs(self, now: float) -> bool:
        """Lets whatever is under way end well, and says whether anything was."""
        jobs = {ref: job for ref, job in self._operations.items() if job.run.is_live}
        workloads = {name: workload for name, workload in self._workloads.items() if workload.run.is_live}
        wanted, done = {key: manifest for _, key, manifest in self.packing()} if jobs else {}, Run("done", now, now)
        for ref, job in jobs.items():
            if job.run.phase == "stopping" or (ref.kind == "pack" and ref.key not in wanted):
                del self._operations[ref]
                continue
            self._operations[ref] = replace(job, run=done, result=_RESULTS.get(ref.kind))
            if ref.kind == "pack":
                self._artifacts[ref.key] = wanted[ref.key]
        for name, workload in workloads.items():
            if workload.run.phase == "running":
                self._workloads[name] = replace(workload, run=done)
            else:
                del self._workloads[name]
        return bool(jobs or workloads)

    def _started(self, action: StartOperation, now: float) -> Operation:
        plan, owner = action.plan, action.owner
        if isinstance(plan, JobPlan):
            return Operation(Run("running", now), owner, plan_digest=plan.digest, gpus=plan.gpus)
        found = self._resolve(self._desired.submissions[owner]) if isinstance(plan, ResolvePlan) else None
        if isinstance(found, Failure):
            return Operation(Run("failed", now, now, action.attempt, found), owner)
        return Operation(Run("done", now, now), owner, found)

    def _apply_split(self, split: Split) -> None:
        """Each step of a canary has had all the time and the good replies that it could ask for."""
        self._splits[split.name] = split
        if split.canary:
            self._counts[split.canary.step_id] = StepCounts(split.canary.percent, Counts(requests=sys.maxsize))

    def _delete(self, ref: Owned) -> None:
        match ref:
            case RouteRef(name):
                self._splits.pop(name, None)
            case AddressRef(id):
                self._addresses.pop(id, None)
            case OperationRef():
                self._operations.pop(ref, None)
            case WorkloadRef(name):
                self._workloads.pop(name, None)
            case SleepRef(name):
                self._sleeps.pop(name, None)
            case ArtifactRef(key):
                self._artifacts.pop(key, None)


def manifests_of(model: Model, quantization: str, settings: Settings) -> dict[str, Manifest]:
    """The artifacts that a model is served from, by key. An adapter's base comes first."""
    base = base_key(model, quantization, settings)
    own = {artifact_key(model, quantization, settings): Manifest(model, quantization, (), base=base)}
    return {base: Manifest(model.whole, quantization, ()), **own} if base else own


def _workload(plan: WorkloadPlan, run: Run) -> Workload:
    url = f"http://{plan.name}"
    return Workload(
        run,
        plan.owner,
        plan.artifact,
        plan.pin,
        url,
        plan.manifest,
        plan.gpus,
        role=plan.role,
        companions={each["kind"]: each for each in plan.companions},
    )
