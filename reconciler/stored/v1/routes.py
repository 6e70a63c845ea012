"""Routes in format 1: a split as its address holds it, and the record `status/routes/<name>.yaml`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from reconciler.core.types.routes import RouteRecord, Split
from reconciler.stored.v1.codec import FORMAT, copy_as, decoding, from_json, from_yaml
from reconciler.stored.v1.record import check_what_is_parsed
from reconciler.stored.v1.yaml_text import dump_yaml

Id = Annotated[str, Meta(pattern=r"\A[a-z0-9][a-z0-9_-]*\Z")]
StoredBlend = Annotated[dict[Id, Annotated[float, Meta(gt=0, le=100)]], Meta(min_length=1)]
Percent = Annotated[int, Meta(ge=1, le=99)]


class StoredCounts(Struct, frozen=True):
    requests: int
    errors: int
    slow: int
    error_sessions: int
    slow_sessions: int


class StoredStep(Struct, frozen=True):
    percent: Percent
    canary: StoredCounts
    stable: StoredCounts


class StoredCanary(Struct, frozen=True):
    id: str
    to: StoredBlend
    revisions: str
    percent: Percent
    since: float
    max_seconds: float | None
    steps: tuple[StoredStep, ...]


class StoredVerdict(Struct, frozen=True):
    reason: Literal["Promoted", "RolledBack", "TooLittleTraffic", "Aborted"]
    to: StoredBlend
    message: str
    steps: tuple[StoredStep, ...]
    inputs: str


class StoredSplit(Struct, frozen=True):
    name: str
    stable: StoredBlend
    canary: StoredCanary | None
    verdict: StoredVerdict | None
    format: int = FORMAT


class StoredRouteRecord(Struct, frozen=True, kw_only=True):
    """`weights` follows from `split`, and is there for people."""

    format: int = FORMAT
    route: str
    status: Literal["pending", "deployed", "failed", "torndown"]
    reason: str
    message: str
    source_commit: str
    timestamp: str
    to: StoredBlend | None
    weights: dict[str, float]
    split: StoredSplit | None
    version: str


def store_split(split: Split) -> StoredSplit:
    return copy_as(StoredSplit, split)


def decode_split(data: bytes | str) -> Split:
    """Reads a route's address. Raises `Unreadable`."""
    with decoding():
        return copy_as(Split, from_json(data, StoredSplit))


def store_route_record(record: RouteRecord) -> StoredRouteRecord:
    return copy_as(StoredRouteRecord, record, route=record.name, weights=record.split.weights if record.split else {})


def encode_route_record(record: RouteRecord) -> bytes:
    return dump_yaml(store_route_record(record))


def decode_route_record(data: bytes) -> RouteRecord:
    """Raises `Unreadable`."""
    with decoding():
        stored = from_yaml(data, StoredRouteRecord)
        check_what_is_parsed(stored.timestamp, stored.reason, stored.source_commit)
        return copy_as(RouteRecord, stored, name=stored.route)
