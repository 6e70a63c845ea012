"""A submission's status record. Descriptions stand in `schemas/record.json`."""

import re
from dataclasses import dataclass, field
from typing import Literal

import msgspec
import yaml

from reconciler.core.types.measures import Fidelity, Latency
from reconciler.core.types.stress import Stress
from reconciler.faults import CannotRun
from reconciler.spec.submission import Formatter, GenerationParams

FORMAT = 1
Status = Literal["pending", "deployed", "failed", "inactive", "torndown"]
Stage = Literal["validate", "resolve", "pack", "deploy", "gate", "promote", "stop"]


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


@dataclass(frozen=True, kw_only=True)
class Record:
    format: int = FORMAT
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
    unhealthy: str | None = None
    stress: Stress | None = None
    fidelity: Fidelity | None = None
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


class _Dumper(yaml.CSafeDumper):
    """Also quotes what other YAML readers, Kubernetes' among them, take for a number or a boolean: 12e4, 0o7, y."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"([yYnN]|[-+]?([\d_.]+([eE][-+]?\d+)?|0[oOxXbB]\w+))$"),
    list("yYnN-+.0123456789"),
)


def dump_yaml(*documents: object) -> bytes:
    plain = msgspec.json.decode(msgspec.json.encode(documents))
    return yaml.dump_all(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120).encode()


def load_record(data: bytes) -> Record | None:
    """None for a file that is no record: the loop then writes it anew from what is live."""
    try:
        values = yaml.load(data, Loader=yaml.CSafeLoader)
        if isinstance(values, dict) and isinstance(values.get("format"), int) and values["format"] > FORMAT:
            raise CannotRun(f"a status record has format {values['format']}, from a newer reconciler; upgrade this one")
        return msgspec.convert(values, Record)
    except (yaml.YAMLError, ValueError, msgspec.ValidationError):
        return None
