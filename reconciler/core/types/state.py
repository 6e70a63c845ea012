"""What the status branch remembers of a submission, beside its record."""

from dataclasses import dataclass, field
from typing import Literal

from reconciler.core.types.measures import Profile, Safety
from reconciler.core.types.plans import Document, Pin
from reconciler.core.types.record import Record
from reconciler.core.types.standing import Figures
from reconciler.core.types.world import Promotion
from reconciler.faults import Failure


@dataclass(frozen=True)
class Incident:
    """The latest time that a promoted workload stopped answering or stopped being ready.

    It is the `count`th in a series with less than a day between them. Only an incident with a `cause` shows in the
    record. `probed` says that the monitor's requests found it, and so must also find the recovery.
    """

    workload: str
    at: float
    count: int
    cause: str | None
    probed: bool
    restarts: int
    open: bool = True
    given_up: bool = False


@dataclass(frozen=True)
class Scored:
    """The result or the failure of a safety job, with the digests of the contender that it scored and of its inputs."""

    contender: str
    inputs: str
    result: Safety | None
    failure: Failure | None = None


@dataclass(frozen=True)
class Profiled:
    """The result or the failure of a profile job, with the digests of the contender and of the job's inputs."""

    contender: str
    inputs: str
    result: Profile | None
    failure: Failure | None = None


@dataclass(frozen=True)
class Rated:
    """The arena's figures in the record, as of `at`. They are `routine` unless it was first rated or retired then."""

    figures: Figures
    at: float
    routine: bool = False


@dataclass(frozen=True)
class Retirement:
    """The arena's verdict that a submission stops serving. It holds until the file's `redeploy` is above this one."""

    reason: str
    why: str
    at: float
    redeploy: int
    state: Literal["inactive", "torndown"] = "inactive"


@dataclass(frozen=True)
class Served:
    """The contender that served last, for the leaderboard. The record describes the file, which may have changed."""

    contender: str
    model_repo: str
    model_num_parameters: int
    max_input_tokens: int
    max_output_tokens: int
    best_of: int
    family_friendly_score: float | None = None
    best_throughput: float | None = None


@dataclass(frozen=True)
class ArenaState:
    """A submission's state in the arena. `revision` is the one that served last, and changes only if `basis` does.

    Votes that name no revision are those of `first_revision`. Towards retirement, age counts from `since`, which is
    None while the submission does not serve, and battles count from `counted_from`.
    """

    revision: str
    basis: str
    first_revision: str
    redeploy: int
    since: float | None
    counted_from: float = 0.0
    rated: Rated | None = None
    retired: Retirement | None = None
    served: Served | None = None


@dataclass(frozen=True)
class ControllerState:
    """What the controller commits beside a record, for its own use.

    `version` is the digest of the file that was last seen, and `since` the submission's place in the queues.
    `failed_inputs` is a digest of what a failed stage was given. `rendered` is a digest of the manifests on the status
    branch. `published` is an artifact's key and the repo that it was pushed to. `held_artifacts` may be this
    submission's: see `core/rollout/weights.py`. `shared_workloads` are those that it is joining or leaving, which
    neither they nor its promotion tell.
    """

    version: str | None = None
    since: float = 0.0
    pin: Pin | None = None
    previous_pin: Pin | None = None
    previous_artifact: str | None = None
    failed_inputs: str | None = None
    promotion: Promotion | None = None
    rendered: str | None = None
    published: tuple[str, str] | None = None
    incident: Incident | None = None
    scored: Scored | None = None
    profiled: Profiled | None = None
    arena: ArenaState | None = None
    held_artifacts: tuple[str, ...] = ()
    shared_workloads: tuple[str, ...] = ()


@dataclass(frozen=True)
class Damage:
    """The part of a stored status that cannot be decoded, and a message that names the file and the way out.

    A record is written anew from the state and from what is live. The state cannot be, so it is never overwritten.
    """

    part: Literal["record", "state"]
    message: str


@dataclass(frozen=True)
class StoredStatus:
    """All that the status branch holds of one submission.

    `rendered` is only ever written. With `damage`, the record is a placeholder that reports it.
    """

    record: Record
    state: ControllerState
    rendered: tuple[Document, ...] = field(default=(), compare=False)
    damage: Damage | None = None

    @property
    def has_unreadable_state(self) -> bool:
        return self.damage is not None and self.damage.part == "state"
