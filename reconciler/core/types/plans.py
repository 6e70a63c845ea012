"""What would run for a submission, worked out before anything runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
    """The model that a repo, a revision as written and a value of `redeploy` were resolved to.

    `base_repo` and `base_revision` are as written too.
    """

    model: Model
    revision: str | None
    redeploy: int
    base_repo: str | None = None
    base_revision: str | None = None

    def belongs_to(self, submission: Submission) -> bool:
        written = (submission.model_repo, submission.revision, submission.redeploy)
        return written == (self.model.repo, self.revision, self.redeploy) and self.has_base_of(submission)

    def has_base_of(self, submission: Submission) -> bool:
        return (submission.base_repo, submission.base_revision) == (self.base_repo, self.base_revision)


@dataclass(frozen=True)
class Peer:
    """Another submission as it takes traffic: a reward model, a baseline or the safety scorer.

    `model` is the name that its server knows it by.
    """

    url: str
    submission: Submission
    artifact: str
    model: str


@dataclass(frozen=True, order=True)
class Capacity:
    """The highest LoRA rank and the longest context that a server takes."""

    rank: int
    context: int

    def covers(self, need: "Capacity") -> bool:
        return self.rank >= need.rank and self.context >= need.context


@dataclass(frozen=True)
class Sharing:
    """What a shared workload is to the submissions that may run on it.

    `pool` is a digest of all that they must have in common. The workloads of one pool differ only in `capacity`.
    """

    pool: str
    capacity: Capacity


@dataclass(frozen=True)
class WorkloadPlan:
    """A server to run for the submission `owner`.

    `gpus` counts every replica that autoscaling may add. `address` is the manifest of the stable address as it would
    point here, on a backend that has one. `companions` are objects that come and go with the workload, one of a kind.

    With `sharing`, `owner` is no submission's id, but a name that all who run on the workload have in common. `pin`,
    `artifact` and `address` are still those of one submission. For an adapter, the server loads `base_artifact`.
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
    sharing: Sharing | None = None
    base_artifact: str | None = None

    @property
    def weights(self) -> str:
        """The artifact that the server loads, which also has the tokenizer."""
        return self.base_artifact or self.artifact

    @property
    def model(self) -> str:
        """What a request to the server names as its `model`. The server's own name is `owner`."""
        return self.artifact if self.base_artifact else self.owner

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
    base_repo: str | None = None
    base_revision: str | None = None


@dataclass(frozen=True)
class Candidate:
    """The ready workload that a check sends its requests to, the baseline to compare it with, and its cases.

    `model` is the name that the server knows it by. For an adapter, `base_model` is the name of its base there.
    """

    url: str
    submission: Submission
    model: str
    baseline: Peer | None = None
    cases: CaseSet | None = None
    base_model: str | None = None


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

    def pack_job(self, model: Model, quantization: str, artifact: str) -> JobPlan:
        """For an adapter, `quantization` is that of its base, which has a job of its own."""

    def auxiliary_job(self, ref: OperationRef, model: Model, artifact: str, arguments: list[str]) -> JobPlan:
        """A job that publishes, scores or profiles."""

    def workload(self, submission: Submission, pin: Pin, artifact: str, role: Role = "serving") -> WorkloadPlan:
        """The server that `submission` describes, with at least one replica. See `core/sharing` for shared ones."""

    def address(self, submission: Submission, model: Model, artifact: str, workload: WorkloadPlan) -> Document | None:
        """The manifest of a submission's stable address as it would point at a workload."""

    def replicas(self, manifest: Document) -> tuple[int, int]:
        """The fewest and the most replicas of a workload, planned or live."""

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
    if known and plan.sharing and (known.manifest, known.companions) == (plan.manifest, plan.companions):
        return replace(plan, manifest=known.manifest, companions=known.companions)
    _interned[plan.name] = plan
    return plan
