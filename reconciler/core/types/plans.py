"""What would run for a submission, worked out before anything runs."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Event
from typing import Any, Literal, Protocol
from weakref import WeakValueDictionary

from reconciler.core.types.artifact import Model
from reconciler.core.types.refs import OperationRef, WorkloadRef
from reconciler.faults import Failure
from reconciler.spec.cases import CaseSet
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

Document = dict[str, Any]
# A workload either takes traffic, or is a temporary copy for the profiler to load.
Role = Literal["serving", "profiling"]


@dataclass(frozen=True)
class Pin:
    """The model that a repo, a revision as written and a value of `redeploy` were resolved to."""

    model: Model
    revision: str | None
    redeploy: int

    def belongs_to(self, submission: Submission) -> bool:
        written = (submission.model_repo, submission.revision, submission.redeploy)
        return written == (self.model.repo, self.revision, self.redeploy)


@dataclass(frozen=True)
class Peer:
    """Another submission as it takes traffic: a reward model, a baseline or the safety scorer."""

    url: str
    submission: Submission
    artifact: str


@dataclass(frozen=True)
class WorkloadPlan:
    """A server to run for the submission `owner`.

    `gpus` counts every replica that autoscaling may add. `address` is the manifest of the stable address as it would
    point here, on a backend that has one. `companions` are objects that come and go with the workload, one of a kind.
    """

    name: str
    hash: str
    owner: str
    pin: Pin
    artifact: str
    gpus: int
    gpu_counts: dict[str, int]
    manifest: Document
    address: Document | None
    role: Role = "serving"
    companions: tuple[Document, ...] = ()

    @property
    def documents(self) -> tuple[Document, ...]:
        """All that is applied for it once it is promoted."""
        return tuple(filter(None, (self.manifest, *self.companions, self.address)))

    @property
    def ref(self) -> WorkloadRef:
        return WorkloadRef(self.name)


@dataclass(frozen=True)
class JobPlan:
    """A job for the backend to run. `digest` is kept on the live job, to tell whether it still matches its plan."""

    ref: OperationRef
    gpus: int
    manifest: Document
    digest: str


@dataclass(frozen=True)
class ResolvePlan:
    """A task that asks the Hub, or a model folder, which commit a revision names."""

    ref: OperationRef
    repo: str
    revision: str | None


@dataclass(frozen=True)
class Candidate:
    """The ready workload that a check sends its requests to, the baseline to compare it with, and its cases."""

    url: str
    submission: Submission
    baseline: Peer | None = None
    cases: CaseSet | None = None


@dataclass(frozen=True)
class CheckResult:
    """A check's verdict. `figures` go into the record under the gate's name, also when the check failed."""

    figures: object = None
    failure: Failure | None = None


@dataclass(frozen=True)
class CheckPlan:
    """A task that runs one gate's check. `run` also takes a function to report progress to, and a cancel event."""

    ref: OperationRef
    gate: str
    run: Callable[[Candidate, Callable[[str], None], Event], CheckResult]
    candidate: Candidate


TaskPlan = ResolvePlan | CheckPlan
OperationPlan = JobPlan | TaskPlan


class Planner(Protocol):
    """The pure half of a backend, which renders manifests. It raises `Terminal` for what it cannot render."""

    @property
    def settings(self) -> Settings:
        """The fleet's settings, with paths as this backend's jobs must be given them."""

    def pack_job(self, model: Model, quantization: str, artifact: str) -> JobPlan: ...

    def auxiliary_job(self, ref: OperationRef, model: Model, artifact: str, arguments: list[str]) -> JobPlan:
        """A job that publishes, scores or profiles."""

    def workload(self, submission: Submission, pin: Pin, artifact: str, role: Role = "serving") -> WorkloadPlan: ...

    def artifact_uri(self, artifact: str) -> str: ...

    def is_applied(self, wanted: Document, live: Document) -> bool:
        """Whether a live object has all that its manifest asks for."""


_interned: WeakValueDictionary[str, WorkloadPlan] = WeakValueDictionary()


def intern_plan(plan: WorkloadPlan) -> WorkloadPlan:
    """One shared object for equal plans.

    The planner, the address and the status branch each give a copy, and plans are most of a fleet's memory.
    """
    if (known := _interned.get(plan.name)) is plan or known == plan:
        return known or plan
    _interned[plan.name] = plan
    return plan
