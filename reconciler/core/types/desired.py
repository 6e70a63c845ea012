"""What git asks for, and what git remembers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal
from weakref import WeakValueDictionary

from reconciler.core.digests import digest
from reconciler.core.types.measures import Profile, Safety
from reconciler.core.types.plans import Document, Pin, WorkloadPlan
from reconciler.core.types.record import Record
from reconciler.core.types.standing import Figures
from reconciler.core.types.world import Promotion
from reconciler.faults import Failure
from reconciler.spec.fleet import Finding, Fleet
from reconciler.spec.settings import Settings
from reconciler.spec.submission import Submission

_plans: WeakValueDictionary[str, WorkloadPlan] = WeakValueDictionary()


def intern_plan(plan: WorkloadPlan) -> WorkloadPlan:
    """An equal plan. The planner, the address and git each give a copy, and they are most of what a fleet weighs."""
    if (known := _plans.get(plan.name)) is plan or known == plan:
        return known or plan
    _plans[plan.name] = plan
    return plan


@dataclass(frozen=True)
class Desired:
    """`versions` and `source_commits` cover every id that has a file or a record.

    `released` are the ids that may be pruned in spite of the guard.
    """

    settings: Settings
    submissions: Mapping[str, Submission]
    broken: Mapping[str, tuple[Finding, ...]]
    versions: Mapping[str, str]
    source_commits: Mapping[str, str]
    released: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Incident:
    """A service's latest incident, the `count`th with under a day between them. One with no `cause` is slight."""

    service: str
    at: float
    count: int
    cause: str | None
    probed: bool
    restarts: int
    open: bool = True
    given_up: bool = False


@dataclass(frozen=True)
class Scored:
    """How the job with these `inputs` ended. It speaks `of` that contender."""

    of: str
    inputs: str
    result: Safety | None
    failure: Failure | None = None


@dataclass(frozen=True)
class Profiled:
    of: str
    inputs: str
    result: Profile | None
    failure: Failure | None = None


@dataclass(frozen=True)
class Rated:
    """The figures in the record, as of `at`. They are `routine` unless it was first rated or retired then."""

    figures: Figures
    at: float
    routine: bool = False


@dataclass(frozen=True)
class Retirement:
    """It holds until the file's redeploy is above this one."""

    reason: str
    why: str
    at: float
    redeploy: int
    state: Literal["inactive", "torndown"] = "inactive"


@dataclass(frozen=True)
class Served:
    """The contender that served last. Its record describes the file, which may have changed since."""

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
    """A submission in the arena. `revision` is the one that served last, and changes only if `basis` does.

    Votes that name no revision are those of `first_revision`. Towards retirement, age counts from `since`, which is
    None while it does not serve, and battles from `counted_from`.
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
    """What the loop commits beside a record, for itself. `since` orders the queues.

    `published` is an artifact's key and the repo that it was pushed to.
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
    trouble: Incident | None = None
    scored: Scored | None = None
    profiled: Profiled | None = None
    career: ArenaState | None = None
    format: int = 1

    def __post_init__(self) -> None:
        if self.promotion and (plan := intern_plan(self.promotion.plan)) is not self.promotion.plan:
            object.__setattr__(self, "promotion", replace(self.promotion, plan=plan))


@dataclass(frozen=True)
class StoredStatus:
    """All that the status branch holds of one submission. `rendered` is only ever written."""

    record: Record
    state: ControllerState
    rendered: tuple[Document, ...] = field(default=(), compare=False)


def version_of(fleet: Fleet, id: str) -> str:
    """Changes exactly when the effective submission does."""
    if id in fleet.submissions:
        return digest(fleet.submissions[id])
    return digest([finding.message for finding in fleet.broken[id]]) if id in fleet.broken else "absent"
