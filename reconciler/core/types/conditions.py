"""What the stages find out about a submission. `core/status/` turns these conditions into its record and state."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from reconciler.core.types.plans import Document, JobPlan, Pin, WorkloadPlan
from reconciler.core.types.record import Stage, Status
from reconciler.core.types.state import Incident, Profiled, Retirement, Scored
from reconciler.core.types.world import Standby
from reconciler.spec.submission import Submission


@dataclass(frozen=True)
class _Pending:
    status: ClassVar[Status] = "pending"
    stage: ClassVar[Stage]


class Resolving(_Pending):
    stage = "resolve"


class Packing(_Pending):
    stage = "pack"


class Deploying(_Pending):
    stage = "deploy"


class Gating(_Pending):
    stage = "gate"


class Promoting(_Pending):
    stage = "promote"


class Stopping(_Pending):
    stage = "stop"


@dataclass(frozen=True)
class Serving:
    """The revision that the file asks for takes traffic."""

    status: ClassVar[Status] = "deployed"
    stage: ClassVar[None] = None


@dataclass(frozen=True)
class Stalled:
    """A stage failed, and trying again with the same inputs would not help."""

    stage: Stage
    status: ClassVar[Status] = "failed"


@dataclass(frozen=True)
class Stopped:
    """Nothing runs, as the file or the lack of one asks."""

    status: Literal["inactive", "torndown"]
    stage: ClassVar[None] = None


@dataclass(frozen=True)
class Held:
    """Things stay as they are, whatever the file asks: it is suspended, in use, or held by the prune guard."""

    status: Status
    stage: ClassVar[None] = None


Pending = Resolving | Packing | Deploying | Gating | Promoting | Stopping
# Where a submission stands. It is derived from observation on every pass, and never read back.
Rollout = Pending | Serving | Stalled | Stopped | Held


@dataclass(frozen=True)
class Revision:
    """The version of a submission that its file asks for, with its pin, its plans and the digest that gates go by.

    An adapter has two artifacts. `pack` is the job of its base until that is stored, and then its own.
    """

    submission: Submission
    pack: JobPlan
    workload: WorkloadPlan
    gate_revision: str

    @property
    def pin(self) -> Pin:
        return self.workload.pin

    @property
    def artifact(self) -> str:
        return self.workload.artifact


@dataclass(frozen=True)
class Ready:
    """Where the rollout stands, and why."""

    rollout: Rollout
    reason: str
    message: str


@dataclass(frozen=True)
class Healthy:
    """The latest incident of the promoted workload. `verdict` is set when the record's reason should report it."""

    incident: Incident
    verdict: Literal["unhealthy", "given up", "recovered"] | None = None


@dataclass(frozen=True)
class Published:
    """The Hub repo that the weights were pushed to, or why they were not."""

    repo: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Retired:
    """The arena's verdict on the submission. Nothing stops until a verdict is `committed`."""

    retirement: Retirement
    committed: bool


@dataclass(frozen=True)
class Resolved:
    """The file's pin, and the key of the artifact that it leads to. An adapter's also leads to its base's."""

    pin: Pin
    artifact: str
    base_artifact: str | None = None


@dataclass(frozen=True)
class Weights:
    """The artifact that the record names, and the artifacts that are held because they may be this submission's."""

    artifact: str | None
    held: tuple[str, ...] = ()


@dataclass(frozen=True)
class Measured:
    """The figures of one gate."""

    gate: str
    figures: Document


@dataclass(frozen=True)
class Timed:
    """How long a stage took, or one check of the gate stage."""

    stage: Stage
    seconds: float


@dataclass(frozen=True)
class FailedOn:
    """The digest of a failed stage's inputs. The stage is not tried again until they change."""

    inputs: str


@dataclass(frozen=True)
class Replacing:
    """The promoted workload is giving up its GPUs to the new one, as `serving.rollout: replace` asks."""


@dataclass(frozen=True)
class Admitted:
    """The revision has its place on a shared workload, so its replica bounds count there."""


@dataclass(frozen=True)
class NotProfiled:
    """Why the profiler cannot start."""

    why: str


Condition = (
    (Ready | Healthy | Published | Retired)
    | (Resolved | Revision | Weights | Measured | Timed | FailedOn | Replacing | Admitted)
    | (Scored | Profiled | NotProfiled | Standby)
)
