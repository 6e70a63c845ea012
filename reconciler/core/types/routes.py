"""How a route splits its traffic, what the gateways have counted, and the route's record."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from reconciler.core.types.record import Record, Status
from reconciler.core.types.sleep import Usage
from reconciler.spec.route import Blend, blend_of, route_id


@dataclass(frozen=True)
class Counts:
    """What became of the requests that one side of a canary got. The test goes by sessions, each counted once."""

    requests: int = 0
    errors: int = 0
    slow: int = 0
    error_sessions: int = 0
    slow_sessions: int = 0

    @property
    def answered(self) -> int:
        return self.requests - self.errors


@dataclass(frozen=True)
class StepCounts:
    """One step of a canary, in which the new targets had `percent` of the traffic."""

    percent: int
    canary: Counts = Counts()
    stable: Counts = Counts()


@dataclass(frozen=True)
class Canary:
    """A change of a route that is being tried. The step that gives `to` its `percent` began at `since`.

    `id` is new for every try, and `revisions` is a digest of what the targets served when it began. `steps` have ended.
    """

    id: str
    to: Blend
    revisions: str
    percent: int
    since: float
    max_seconds: float | None
    steps: tuple[StepCounts, ...] = ()

    @property
    def step_id(self) -> str:
        """What the gateways count this step's requests under."""
        return f"{self.id}-{self.percent}"


@dataclass(frozen=True)
class Verdict:
    """How the last canary ended.

    One that failed is not tried again with the same `inputs`. For one that was promoted, they tell what it replaced.
    """

    reason: Literal["Promoted", "RolledBack", "TooLittleTraffic", "Aborted"]
    to: Blend
    message: str
    steps: tuple[StepCounts, ...]
    inputs: str = ""

    @property
    def is_failure(self) -> bool:
        return self.reason in ("RolledBack", "TooLittleTraffic")


@dataclass(frozen=True)
class Split:
    """What a route's address holds, and the gateways go by: all traffic goes to `stable`, but for a canary's share."""

    name: str
    stable: Blend
    canary: Canary | None = None
    verdict: Verdict | None = None

    @property
    def weights(self) -> Blend:
        """The share that each submission gets now."""
        if self.canary is None:
            return self.stable
        weights = defaultdict[str, float](float)
        for blend, percent in ((self.stable, 100 - self.canary.percent), (self.canary.to, self.canary.percent)):
            for id, share in blend.items():
                weights[id] += share * percent
        return blend_of(weights)


@dataclass(frozen=True)
class Traffic:
    """The gateways' counters, summed, from a reading that began at `at`. `steps` are by `Canary.step_id`.

    `gap` says why the sum may lack some gateway's part. Nothing is promoted or put to sleep on such a reading.
    `usage` is by workload, for those that may sleep.
    """

    at: float
    steps: Mapping[str, StepCounts] = field(default_factory=dict)
    gap: str | None = None
    usage: Mapping[str, Usage] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class RouteRecord:
    """A route's record. `to` is what its file asks for, and `version` a digest of that file.

    `split` is what takes traffic. It also stands in for an address that is deleted or damaged.
    """

    name: str
    status: Status
    reason: str
    message: str
    source_commit: str
    timestamp: str
    version: str = ""
    to: Blend | None = None
    split: Split | None = None

    @property
    def summary(self) -> Record:
        """The fields that it shares with a submission's record, which are all that history and notifications need."""
        return Record(
            submission_id=route_id(self.name),
            status=self.status,
            stage=None,
            reason=self.reason,
            message=self.message,
            source_commit=self.source_commit,
            timestamp=self.timestamp,
        )
