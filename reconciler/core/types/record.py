"""A submission's status record. Descriptions stand in `schemas/record.json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from reconciler.core.types.measures import Latency
from reconciler.core.types.plans import Document
from reconciler.spec.submission import Formatter, GenerationParams

Status = Literal["pending", "deployed", "failed", "inactive", "torndown"]
Stage = Literal["validate", "resolve", "pack", "deploy", "gate", "promote", "stop"]


def timestamp_of(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True)
class StoredArtifact:
    key: str
    uri: str
    bytes: int
    packer: str | None = None
    published: str | None = None
    publish_error: str | None = None


@dataclass(frozen=True)
class ServingRevision:
    name: str
    url: str
    model: str
    revision: str
    gate_revision: str
    model_repo: str | None = None
    quantization: str | None = None
    source_commit: str | None = None


@dataclass(frozen=True)
class StandbyRevision:
    name: str
    revision: str
    until: str


@dataclass(frozen=True, kw_only=True)
class Record:
    """What people and tools read of a submission. `gates` holds the figures of each gate by its name."""

    submission_id: str
    status: Status
    stage: Stage | None
    reason: str
    message: str
    source_commit: str
    timestamp: str
    developer_uid: str | None = None
    model_name: str | None = None
    model_repo: str | None = None
    model_group: str | None = None
    revision: str | None = None
    task: str | None = None
    quantization: str | None = None
    model_architecture: str | None = None
    model_num_parameters: int | None = None
    model_size: str | None = None
    gpu_counts: dict[str, int] = field(default_factory=dict)
    generation_params: GenerationParams | None = None
    formatter: Formatter | None = None
    reward_model: str | None = None
    artifact: StoredArtifact | None = None
    serving: ServingRevision | None = None
    standby: StandbyRevision | None = None
    unhealthy: str | None = None
    gates: Mapping[str, Document] = field(default_factory=dict)
    family_friendly_score: float | None = None
    family_friendly_standard_error: float | None = None
    safety_error: str | None = None
    latencies: tuple[Latency, ...] = ()
    best_throughput: float | None = None
    profile_error: str | None = None
    arena_revision: str | None = None
    num_battles: int | None = None
    num_wins: int | None = None
    win_ratio: float | None = None
    celo_rating: float | None = None
    celo_low: float | None = None
    celo_high: float | None = None
    ranking_group: str | None = None
    ineligible_reason: str | None = None
    rating_note: str | None = None
    timings: dict[str, float] = field(default_factory=dict)

    @property
    def p50_seconds(self) -> float | None:
        """The median latency that the stress gate measured."""
        return median_latency(self.gates)


def median_latency(gates: Mapping[str, Document]) -> float | None:
    """The stress gate's median, in seconds, from the figures of a record or of a promotion."""
    median: float | None = gates.get("stress", {}).get("percentiles", {}).get("50")
    return median
