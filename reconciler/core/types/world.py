"""What one pass observed. Times are seconds since the epoch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from reconciler.core.types.artifact import Manifest
from reconciler.core.types.plans import Document, Pin, Role, WorkloadPlan
from reconciler.core.types.refs import OperationRef, Ref
from reconciler.core.types.routes import Split, Traffic
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.standing import Standing
from reconciler.faults import Failure
from reconciler.spec.submission import Submission


@dataclass(frozen=True)
class Attempt:
    """How many earlier tries failed, and how many met an outage. Only `retries` are limited.

    The counts are kept on the live object, so that a restart of the controller forgets no try.
    """

    retries: int = 0
    outages: int = 0


@dataclass(frozen=True)
class Run:
    """The state of one try at an operation or a workload. A workload is `done` while it is ready.

    `started` is None while the run has to queue. `blocked` says what keeps the run from getting anywhere until
    something outside the fleet changes, such as a node being added.
    """

    phase: Literal["running", "done", "failed", "stopping"]
    started: float | None
    ended: float | None = None
    attempt: Attempt = Attempt()
    failure: Failure | None = None
    progress: str = ""
    blocked: Failure | None = None

    @property
    def is_live(self) -> bool:
        """Whether a job's process may still exist, and so holds its slot and its GPUs."""
        return self.phase in ("running", "stopping")


@dataclass(frozen=True)
class Operation:
    """A job or a task that exists.

    `owner` is the submission that it was started for, and None if the live job does not say. `result` and `checkpoint`
    are what it reported when it ended. A next try resumes from the checkpoint.
    """

    run: Run
    owner: str | None = None
    result: object = None
    checkpoint: object = None
    plan_digest: str = ""
    gpus: int = 0


@dataclass(frozen=True)
class Workload:
    """A server that exists for the submission `owner`, or for several: see `names.shared_owner`.

    `live` is its manifest as the backend has it, and `companions` are those of the objects that go with it, by kind.
    It is `idle` only if it is known to have no request open.
    """

    run: Run
    owner: str
    artifact: str
    pin: Pin | None
    url: str
    live: Document
    gpus: int = 0
    idle: bool = False
    role: Role = "serving"
    companions: Mapping[str, Document] = field(default_factory=dict)


@dataclass(frozen=True)
class Probe:
    """The monitor's latest requests to one workload: so many `failures` in a row, or none since `good_since`."""

    failures: int
    good_since: float | None = None
    evidence: str = ""


@dataclass(frozen=True)
class Promotion:
    """Everything needed to serve, repair and describe the revision that passed its gates.

    `gates` holds the figures of each gate by its name. The workload took over from the one named `superseded` at the
    time `at`. The previous pin and artifact are kept so that a revert packs nothing. `source_commit` is the file's.
    """

    submission: Submission
    plan: WorkloadPlan
    gate_revision: str
    gates: Mapping[str, Document]
    timings: dict[str, float]
    previous_pin: Pin | None
    previous_artifact: str | None
    superseded: str | None = None
    at: float = 0.0
    source_commit: str | None = None
    standby: "Standby | None" = None


@dataclass(frozen=True)
class Standby:
    """A revision that was superseded at the time `since`, and may take the traffic back without a gate."""

    promotion: Promotion
    since: float


@dataclass(frozen=True)
class Address:
    """A submission's stable address.

    `promotion` is None if it cannot be decoded. `url` is None where clients use the workload's own.
    """

    promotion: Promotion | None
    url: str | None = None
    live: Document | None = None


@dataclass(frozen=True)
class Reading:
    """The leaderboard by submission, as the battles database had it at the time `at`."""

    at: float
    standings: Mapping[str, Standing]


@dataclass(frozen=True)
class World:
    """All that the fleet owns, and what the observers know of it.

    `workloads` and `probes` are by the workload's name, and `addresses` by submission. `artifacts` holds None for an
    unfinished artifact, and leaves out the `unreadable` ones, whose manifest cannot be decoded. `apply_errors` are the
    recent actions that the backend rejected. `arena` is None while the battles cannot be read. `splits` are the
    routes' addresses, with None for a damaged one. `traffic` is None unless the gateways' counters are being followed.
    `sleeps` are by workload.
    """

    operations: Mapping[OperationRef, Operation] = field(default_factory=dict)
    workloads: Mapping[str, Workload] = field(default_factory=dict)
    addresses: Mapping[str, Address] = field(default_factory=dict)
    artifacts: Mapping[str, Manifest | None] = field(default_factory=dict)
    unreadable: Mapping[str, Failure] = field(default_factory=dict)
    apply_errors: Mapping[Ref, Failure] = field(default_factory=dict)
    probes: Mapping[str, Probe] = field(default_factory=dict)
    arena: Reading | None = None
    splits: Mapping[str, Split | None] = field(default_factory=dict)
    traffic: Traffic | None = None
    sleeps: Mapping[str, Sleep] = field(default_factory=dict)

    def size_of(self, artifact: str) -> int:
        """An artifact's bytes, or 0 if the store does not have it."""
        return manifest.size if (manifest := self.artifacts.get(artifact)) else 0

    def is_packed(self, artifact: str | None) -> bool:
        """Whether the store has the artifact, finished and readable."""
        return artifact is not None and self.artifacts.get(artifact) is not None
