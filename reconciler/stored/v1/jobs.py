"""Jobs in format 1: the key, the name and the digest by which a live job is known again, and the job's report."""

from typing import cast, get_args

import msgspec
from msgspec import Struct

from reconciler.core.digests import digest
from reconciler.core.types.plans import Document, JobPlan
from reconciler.core.types.refs import OperationKind, OperationRef


class StoredAttempt(Struct, frozen=True):
    retries: int = 0
    outages: int = 0


class StoredJobPlan(Struct, frozen=True):
    """`artifact` is the job's key."""

    artifact: str
    gpus: int
    manifest: Document


class Report(Struct, frozen=True):
    """What a job that has ended wrote to its `--report`."""

    result: object = None
    checkpoint: object = None


def job_key(ref: OperationRef) -> str:
    """A job's folder or annotation. Any kind but `pack` is spelt into it."""
    return ref.key if ref.kind == "pack" else f"{ref.key}-{ref.kind}"


def job_ref(key: str) -> OperationRef | None:
    """None for a kind of job that this version does not know, and so leaves alone."""
    key, _, kind = key.partition("-")
    return OperationRef(cast(OperationKind, kind or "pack"), key) if kind in ("", *get_args(OperationKind)) else None


def job_name(fleet: str, ref: OperationRef) -> str:
    return f"{ref.kind}-{ref.key[:10]}-{digest(fleet, job_key(ref))[:8]}"


def job_plan(ref: OperationRef, gpus: int, manifest: Document) -> JobPlan:
    return JobPlan(ref, gpus, manifest, digest(StoredJobPlan(job_key(ref), gpus, manifest)))


def decode_report(text: str) -> Report:
    """A job that was killed may have left anything, which counts as no report."""
    try:
        return msgspec.json.decode(text, type=Report)
    except msgspec.DecodeError:
        return Report()
