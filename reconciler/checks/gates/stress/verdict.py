"""What the stress gate measured."""

from dataclasses import dataclass

from msgspec import UNSET, UnsetType

from reconciler.faults import Failure


@dataclass(frozen=True)
class Stress:
    """The last round's requests in turn, and its burst. Latencies are seconds, of the good replies in turn."""

    requests: int
    failed: int
    percentiles: dict[str, float]
    mean: float | None
    rounds: int
    burst_requests: int
    burst_failed: int
    warning: str | UnsetType = UNSET


@dataclass(frozen=True)
class Verdict:
    stress: Stress
    failure: Failure | None
