"""Backends: where jobs and workloads run.

Each backend is a package with a `Provider` (provider.py), which registry.py finds by name. The provider creates the
`Backend` that the controller observes and acts on.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol

from reconciler.core.types.plans import JobPlan, Planner, WorkloadPlan
from reconciler.core.types.world import Address, Attempt, Job, Promotion, Workload


@dataclass(frozen=True)
class Live:
    """The objects that a fleet owns: jobs by artifact key, workloads by name, addresses by submission."""

    jobs: Mapping[str, Job]
    workloads: Mapping[str, Workload]
    addresses: Mapping[str, Address]


class Backend(Protocol):
    """Observes and changes a fleet's jobs, workloads and addresses. No method waits, and deletes are idempotent."""

    @property
    def planner(self) -> Planner: ...

    def observe(self) -> Live: ...

    def start_job(self, plan: JobPlan, attempt: Attempt) -> None: ...

    def delete_job(self, artifact: str) -> None: ...

    def start_workload(self, plan: WorkloadPlan, attempt: Attempt) -> None: ...

    def update_workload(self, plan: WorkloadPlan) -> None: ...

    def delete_workload(self, name: str) -> None: ...

    def promote(self, promotion: Promotion) -> None: ...

    def withdraw(self, id: str) -> None: ...

    def logs(self, id: str, artifacts: Collection[str], lines: int) -> Mapping[str, str]:
        """The last lines of the jobs of `artifacts` and of the submission's services, by title."""

    def close(self) -> None: ...
