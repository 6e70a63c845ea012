"""What a backend would run for a submission, worked out before anything runs."""

from dataclasses import dataclass
from typing import Any, Protocol

from reconciler.core.types.artifact import Model
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

Document = dict[str, Any]
# How the key of an errand ends: a job that does not pack.
PUBLISHING, SCORING, PROFILING = "-publish", "-score", "-profile"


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
    """Another submission, as it takes traffic."""

    url: str
    submission: Submission
    artifact: str


@dataclass(frozen=True)
class JobPlan:
    """`artifact` names the job: the key of the artifact that it packs, or an errand's own."""

    artifact: str
    gpus: int
    manifest: Document


@dataclass(frozen=True)
class WorkloadPlan:
    """`gpus` counts every replica that autoscaling may add. `address` is the stable address, pointed here."""

    name: str
    hash: str
    submission_id: str
    pin: Pin
    artifact: str
    gpus: int
    gpu_counts: dict[str, int]
    manifest: Document
    address: Document | None


class Planner(Protocol):
    """A backend's pure half. It raises `Terminal` for what it cannot plan."""

    @property
    def settings(self) -> Settings:
        """With paths as its jobs must be given them."""

    def job(self, model: Model, quantization: str, artifact: str) -> JobPlan: ...

    def auxiliary_job(self, key: str, model: Model, artifact: str, arguments: list[str]) -> JobPlan: ...

    def workload(self, submission: Submission, pin: Pin, artifact: str) -> WorkloadPlan: ...

    def artifact_uri(self, artifact: str) -> str: ...

    def is_applied(self, wanted: Document, live: Document) -> bool: ...
