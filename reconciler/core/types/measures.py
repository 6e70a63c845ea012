"""What the score job and the profile job measure. Descriptions stand in `schemas/record.json`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Safety:
    """The share of `samples` replies that were judged safe, and the starts of a few that were not."""

    score: float
    standard_error: float
    samples: int
    unsafe_replies: tuple[str, ...] = ()


@dataclass(frozen=True)
class Latency:
    """With `batch_size` requests in flight. `throughput` is requests a second, and times are seconds."""

    batch_size: int
    throughput: float
    latency_mean: float
    latency_p50: float
    latency_p90: float
    time_to_first_token: float | None = None
    tokens_per_second: float | None = None


@dataclass(frozen=True)
class Profile:
    """`latencies` are in order of batch size. `best` has the highest throughput within the latency limit."""

    latencies: tuple[Latency, ...]
    best: Latency | None
