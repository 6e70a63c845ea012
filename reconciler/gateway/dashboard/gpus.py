"""The GPUs that a fleet holds, waits for and pays for, as far as its records tell."""

from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.core.digests import digest
from reconciler.core.types.claims import OVER_BUDGET, WAITING_FOR_GPUS
from reconciler.core.types.record import Record
from reconciler.core.types.state import StoredStatus
from reconciler.spec.settings import Settings
from reconciler.spec.submission import CALIBRATED, Submission


@dataclass(frozen=True)
class Usage:
    """Services count at `max_replicas`, as they do for the budget."""

    budget: int | None
    serving: int
    rolling_out: int
    packing: int
    queued: int


def usage(settings: Settings, entries: Mapping[str, StoredStatus], submissions: Mapping[str, Submission]) -> Usage:
    serving = rolling_out = queued = 0
    jobs = {}
    for id, entry in entries.items():
        record, submission = entry.record, submissions.get(id)
        serving += _promoted(entry)
        rolling_out += _rolling_out(entry, submission)
        if record.status != "pending" or submission is None:
            continue
        if record.reason in (WAITING_FOR_GPUS, OVER_BUDGET):
            queued += _of_job(settings, submission) if record.stage == "pack" else _more(entry, submission)
        if record.stage == "pack" and not is_denied(record):
            jobs[record.model_repo, record.revision, record.quantization] = _of_job(settings, submission)
    budget = settings.cluster.gpu_budget if settings.cluster else None
    return Usage(budget, serving, rolling_out, sum(jobs.values()), queued)


def is_denied(record: Record) -> bool:
    return record.status == "pending" and (record.reason.startswith("WaitingFor") or record.reason == OVER_BUDGET)


def held(entry: StoredStatus, submission: Submission | None) -> int:
    """By its services."""
    return _promoted(entry) + _rolling_out(entry, submission)


def paid_for(entry: StoredStatus, submission: Submission | None) -> dict[str, int]:
    """By kind, at `replicas`: those that it has however little traffic there is."""
    promotion = entry.state.promotion
    counts = promotion.plan.gpu_counts if promotion else entry.record.gpu_counts
    submission = promotion.submission if promotion else submission
    replicas = max(1, submission.serving.replicas) if submission else 1
    return {kind: count * replicas for kind, count in counts.items()}


def cost_per_day(settings: Settings, counts: Mapping[str, int]) -> float | None:
    total = 0.0
    for name, count in counts.items():
        kind = settings.kubernetes.gpu_named(name)
        if kind is None or kind.price_per_hour is None:
            return None
        total += 24 * kind.price_per_hour * count
    return round(total, 2) if counts else None


def _of_job(settings: Settings, submission: Submission) -> int:
    return int(settings.cluster is not None and (settings.cluster.job.gpu or submission.quantization == CALIBRATED))


def _promoted(entry: StoredStatus) -> int:
    """A plan without `gpu_counts` runs on the CPU."""
    promotion = entry.state.promotion
    return promotion.plan.gpus if promotion and promotion.plan.gpu_counts else 0


def _rolling_out(entry: StoredStatus, submission: Submission | None) -> int:
    record = entry.record
    started = record.stage in ("gate", "promote") or (record.stage == "deploy" and not is_denied(record))
    return _more(entry, submission) if submission and record.status == "pending" and started else 0


def _more(entry: StoredStatus, submission: Submission) -> int:
    """What the file's service takes beyond the promoted one."""
    gpus = sum(entry.record.gpu_counts.values()) * submission.serving.max_replicas
    runs_beside = submission.serving.rollout == "surge" and _plans_new_service(entry)
    return gpus if runs_beside else max(0, gpus - _promoted(entry))


def _plans_new_service(entry: StoredStatus) -> bool:
    """A restart, or new gates for the running service, renders nothing but what is promoted."""
    if (promotion := entry.state.promotion) is None:
        return True
    return entry.state.rendered != digest(promotion.plan.documents)
