"""A status record in format 1: `status/<id>.yaml`, and what `status --format json` prints."""

import re
from datetime import datetime
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field, structs

from reconciler.core.types.plans import Document
from reconciler.core.types.record import Record
from reconciler.stored.v1.codec import FORMAT, copy_as, decoding, from_yaml
from reconciler.stored.v1.promotion import StoredStress, load_gates, store_gates
from reconciler.stored.v1.submission import load_fields, store_fields
from reconciler.stored.v1.yaml_text import dump_yaml


class StoredArtifactSummary(Struct, frozen=True):
    key: str
    uri: str
    bytes: int
    packer: str | None = None
    published: str | None = None
    publish_error: str | None = None


class StoredServing(Struct, frozen=True, omit_defaults=True):
    name: str
    url: str
    model: str
    revision: str
    gate_revision: str
    model_repo: str | None = None
    quantization: str | None = None
    source_commit: str | None = None


class StoredStandby(Struct, frozen=True):
    name: str
    revision: str
    until: str


class StoredLatency(Struct, frozen=True):
    batch_size: int
    throughput: float
    latency_mean: float
    latency_p50: float
    latency_p90: float
    time_to_first_token: float | None = None
    tokens_per_second: float | None = None


class StoredRecord(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    submission_id: str
    status: Literal["pending", "deployed", "failed", "inactive", "torndown"]
    stage: Literal["validate", "resolve", "pack", "deploy", "gate", "promote", "stop"] | None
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
    generation_params: Document | None = None
    formatter: Document | None = None
    reward_model: str | None = None
    artifact: StoredArtifactSummary | None = None
    serving: StoredServing | None = None
    standby: StoredStandby | UnsetType | None = UNSET
    unhealthy: str | None = None
    stress: StoredStress | None = None
    fidelity: Document | None = None
    eval: Document | UnsetType = UNSET
    gates: dict[str, Document] | UnsetType = UNSET
    family_friendly_score: float | None = None
    family_friendly_standard_error: float | None = None
    safety_error: str | None = None
    latencies: tuple[StoredLatency, ...] = ()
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


def store_record(record: Record) -> StoredRecord:
    of_file = store_fields({"generation_params": record.generation_params, "formatter": record.formatter})
    stored = copy_as(StoredRecord, record, **of_file, gates={})
    others = {name: figures for name, figures in record.gates.items() if name != "eval"}
    later: Document = {"standby": stored.standby or UNSET, "eval": record.gates.get("eval", UNSET)}
    return structs.replace(stored, **store_gates(others), **later)


def encode_record(record: Record) -> bytes:
    return dump_yaml(store_record(record))


def decode_record(data: bytes) -> Record:
    """Raises `Unreadable`."""
    with decoding():
        stored = from_yaml(data, StoredRecord)
        check_what_is_parsed(stored.timestamp, stored.reason, stored.source_commit)
        of_file = load_fields({"generation_params": stored.generation_params, "formatter": stored.formatter})
        return copy_as(
            Record,
            stored,
            generation_params=of_file["generation_params"],
            formatter=of_file["formatter"],
            standby=stored.standby or None,
            gates=load_gates(stored.stress, stored.fidelity, stored.gates)
            | ({"eval": stored.eval} if stored.eval else {}),
        )


def check_what_is_parsed(timestamp: str, reason: str, source_commit: str) -> None:
    """These fields are parsed later, or are written unescaped into commit messages."""
    datetime.fromisoformat(timestamp)
    if not re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", timestamp):
        raise ValueError("its timestamp is not in UTC, to the second")
    if not re.fullmatch(r"\w*", reason + source_commit):
        raise ValueError("its reason or its source_commit is not one word")
