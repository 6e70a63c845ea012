"""What a pass can do. No action waits, and each is safe to repeat. Its `ref` is the thing that it acts on."""

from dataclasses import dataclass

from reconciler.core.types.plans import OperationPlan, WorkloadPlan
from reconciler.core.types.refs import AddressRef, OperationRef, Owned, RouteRef, SleepRef, WorkloadRef
from reconciler.core.types.routes import Split
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.world import Attempt, Promotion


@dataclass(frozen=True)
class StartOperation:
    """Starts a job or a task for the submission `owner`, in place of any earlier try."""

    plan: OperationPlan
    owner: str
    attempt: Attempt

    @property
    def ref(self) -> OperationRef:
        return self.plan.ref


@dataclass(frozen=True)
class StartWorkload:
    """Starts a workload, in place of any earlier try."""

    plan: WorkloadPlan
    attempt: Attempt

    @property
    def ref(self) -> WorkloadRef:
        return self.plan.ref


@dataclass(frozen=True)
class UpdateWorkload:
    """Applies a change that needs no new workload, such as other replica bounds, or undoes drift."""

    plan: WorkloadPlan

    @property
    def ref(self) -> WorkloadRef:
        return self.plan.ref


@dataclass(frozen=True)
class RestartWorkload:
    """Stops a promoted workload that no longer answers. Later passes start it again."""

    ref: WorkloadRef


@dataclass(frozen=True)
class Promote:
    """Points a submission's stable address at a workload."""

    promotion: Promotion

    @property
    def ref(self) -> AddressRef:
        return AddressRef(self.promotion.submission.id)


@dataclass(frozen=True)
class ApplySplit:
    """Writes a route's address."""

    split: Split

    @property
    def ref(self) -> RouteRef:
        return RouteRef(self.split.name)


@dataclass(frozen=True)
class NoteSleep:
    """Writes the note that tells the gateways that a workload sleeps, wakes, or has no room to wake."""

    sleep: Sleep

    @property
    def ref(self) -> SleepRef:
        return SleepRef(self.sleep.workload)


@dataclass(frozen=True)
class Delete:
    """Deletes something that no step needs. Only `core/pruning.py` makes this action."""

    ref: Owned


Action = StartOperation | StartWorkload | UpdateWorkload | RestartWorkload | Promote | ApplySplit | NoteSleep | Delete
