"""Backends: where jobs and workloads run.

Each backend is a package with a `Provider` (provider.py), which registry.py finds by name. The provider creates the
`Backend` that the controller observes and acts on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from reconciler.backends.logs import Log
from reconciler.core.types.artifact import Manifest
from reconciler.core.types.plans import JobPlan, Planner, WorkloadPlan
from reconciler.core.types.refs import OperationRef
from reconciler.core.types.routes import Split
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.world import Address, Attempt, Operation, Promotion, Workload, World
from reconciler.faults import Failure


@dataclass(frozen=True)
class Live:
    """The objects that a fleet owns: its jobs, its workloads by name, its addresses by submission, its routes, and
    the notes of its sleeping workloads.
    """

    jobs: Mapping[OperationRef, Operation]
    workloads: Mapping[str, Workload]
    addresses: Mapping[str, Address]
    splits: Mapping[str, Split | None] = field(default_factory=dict)
    sleeps: Mapping[str, Sleep] = field(default_factory=dict)

    def with_artifacts(self, listing: Mapping[str, Manifest | Failure | None]) -> World:
        """The world of these objects and of a store's listing."""
        artifacts = {key: each for key, each in listing.items() if not isinstance(each, Failure)}
        unreadable = {key: each for key, each in listing.items() if isinstance(each, Failure)}
        return World(
            self.jobs, self.workloads, self.addresses, artifacts, unreadable, splits=self.splits, sleeps=self.sleeps
        )


class Backend(Protocol):
    """Observes and changes a fleet's jobs, workloads and addresses. No method waits, and deletes are idempotent."""

    @property
    def planner(self) -> Planner: ...

    def observe(self) -> Live: ...

    def start_job(self, plan: JobPlan, owner: str, attempt: Attempt) -> None: ...

    def delete_job(self, ref: OperationRef) -> None: ...

    def start_workload(self, plan: WorkloadPlan, attempt: Attempt) -> None: ...

    def update_workload(self, plan: WorkloadPlan) -> None: ...

    def delete_workload(self, name: str) -> None: ...

    def promote(self, promotion: Promotion) -> None: ...

    def withdraw(self, id: str) -> None: ...

    def apply_split(self, split: Split) -> None: ...

    def delete_split(self, name: str) -> None: ...

    def note_sleep(self, sleep: Sleep) -> None: ...

    def delete_sleep(self, workload: str) -> None: ...

    def logs(self, id: str, artifact: str | None) -> Sequence[Log]:
        """The logs of the submission's jobs and servers, and of the jobs of its artifact. None is read yet."""

    def close(self) -> None: ...
