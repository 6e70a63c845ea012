"""What a pass can do. None of it waits, and all of it is safe to repeat. `subject` names the thing acted on."""

from dataclasses import dataclass

from reconciler.core.types.plans import JobPlan, Peer, WorkloadPlan
from reconciler.core.types.world import Attempt, Promotion
from reconciler.spec.submission import Submission


@dataclass(frozen=True)
class Action:
    subject: str


@dataclass(frozen=True)
class StartResolve(Action):
    repo: str
    revision: str | None
    attempt: Attempt


@dataclass(frozen=True)
class StartJob(Action):
    """Replaces an earlier try."""

    plan: JobPlan
    attempt: Attempt


@dataclass(frozen=True)
class StartWorkload(Action):
    """Replaces an earlier try."""

    plan: WorkloadPlan
    attempt: Attempt


@dataclass(frozen=True)
class UpdateWorkload(Action):
    plan: WorkloadPlan


@dataclass(frozen=True)
class StartGate(Action):
    url: str
    submission: Submission
    attempt: Attempt
    baseline: Peer | None = None


@dataclass(frozen=True)
class Promote(Action):
    promotion: Promotion


class Withdraw(Action):
    """Removes a submission's stable address."""


class DropTask(Action):
    pass


class DeleteJob(Action):
    pass


class DeleteWorkload(Action):
    pass


class RestartWorkload(Action):
    """Stops a promoted service, which later passes start again."""


class DeleteArtifact(Action):
    pass
