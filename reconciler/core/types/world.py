"""What one pass observed. Times are seconds since the epoch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from reconciler.core.types.artifact import Manifest, Model
from reconciler.core.types.measures import Fidelity
from reconciler.core.types.plans import Document, Pin, WorkloadPlan
from reconciler.core.types.standing import Standing
from reconciler.core.types.stress import Stress
from reconciler.faults import Failure
from reconciler.spec.submission import Submission


@dataclass(frozen=True)
class Attempt:
    """Kept on the live object, so that a restart of the loop forgets no try. Only `retries` are limited."""

    retries: int = 0
    outages: int = 0


@dataclass(frozen=True)
class Run:
    """One try at something long. A service is `done` while it is ready. `started` is None while it has to queue.

    `blocked` says what keeps a running one from getting anywhere, until the world around it changes.
    """

    phase: Literal["running", "done", "failed", "stopping"]
    started: float | None
    ended: float | None = None
    attempt: Attempt = Attempt()
    failure: Failure | None = None
    progress: str = ""
    blocked: Failure | None = None


@dataclass(frozen=True)
class Job:
    """`report` is what one that has ended wrote to its --report."""

    run: Run
    plan_digest: str
    gpus: int = 0
    report: str = ""


@dataclass(frozen=True)
class Workload:
    """`idle` only if it is known to have no request open."""

    run: Run
    submission_id: str
    artifact: str
    pin: Pin | None
    url: str
    live: Document
    gpus: int = 0
    idle: bool = False

    @property
    def is_copy(self) -> bool:
        """One that runs only to be profiled."""
        return self.pin is not None and self.pin.redeploy < 0


@dataclass(frozen=True)
class Task:
    """Work that runs inside the controller: resolving a revision, or a gate."""

    run: Run
    result: Model | Stress | None = None
    fidelity: Fidelity | None = None


@dataclass(frozen=True)
class Probe:
    """The monitor's latest requests to one process: so many `failures` in a row, or none since `good_since`."""

    failures: int
    good_since: float | None = None
    evidence: str = ""


@dataclass(frozen=True)
class Promotion:
    """Everything needed to serve, repair and describe the revision that passed its gates.

    Its service took over from the one named `superseded` at the time `at`.
    """

    submission: Submission
    plan: WorkloadPlan
    gate_revision: str
    stress: Stress
    timings: dict[str, float]
    previous_pin: Pin | None
    previous_artifact: str | None
    fidelity: Fidelity | None = None
    superseded: str | None = None
    at: float = 0.0
    format: int = 1


@dataclass(frozen=True)
class Address:
    """A submission's stable address. `promotion` is None if it was damaged; `url` is None if it is the service's."""

    promotion: Promotion | None
    url: str | None = None
    live: Document | None = None


@dataclass(frozen=True)
class Reading:
    """The leaderboard by submission, for the entries and the settings of this pass, as the database had it `at`."""

    at: float
    standings: Mapping[str, Standing]


@dataclass(frozen=True)
class World:
    """`artifacts` holds None for an unfinished one. `refusals` are those of recent actions, by subject.

    `arena` is None while the battles cannot be read.
    """

    jobs: Mapping[str, Job] = field(default_factory=dict)
    workloads: Mapping[str, Workload] = field(default_factory=dict)
    addresses: Mapping[str, Address] = field(default_factory=dict)
    artifacts: Mapping[str, Manifest | None] = field(default_factory=dict)
    tasks: Mapping[str, Task] = field(default_factory=dict)
    refusals: Mapping[str, Failure] = field(default_factory=dict)
    probes: Mapping[str, Probe] = field(default_factory=dict)
    arena: Reading | None = None
