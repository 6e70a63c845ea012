"""A submission's row: where its file stands, and what is promoted for it."""

from dataclasses import replace

from reconciler.arena.entrants import described
from reconciler.core.digests import digest
from reconciler.core.status.record import model_size
from reconciler.core.types.record import Record
from reconciler.core.types.state import ControllerState, StoredStatus
from reconciler.gateway.dashboard import gpus
from reconciler.gateway.dashboard.views.text import View, scrubbed
from reconciler.gateway.routing.availability import availability
from reconciler.gateway.routing.table import RouteTable
from reconciler.spec.submission import Submission
from reconciler.stored.v1.submission import store_submission

UNRECORDED = "The loop has not recorded it yet. `reconciler sync` or `reconciler run` takes it up."
_ONLY_PROMOTED = "It is promoted, but no record of it has been read."


def files_of(table: RouteTable) -> dict[str, Submission]:
    return dict(table.fleet.submissions) if table.fleet else {}


def findings_of(table: RouteTable, id: str) -> str:
    """What is wrong with a submission's file at the latest commit, if anything."""
    return "\n".join(map(str, table.fleet.broken.get(id, ())[:20])) if table.fleet else ""


def accounts_of(table: RouteTable) -> gpus.Accounts:
    """The fleet's accounts, with a stand-in for each file and each target that git has no record of."""
    recorded, files = table.entries, files_of(table)
    ids = {*table.targets, *files, *(table.fleet.broken if table.fleet else ())}
    entries = {**recorded, **{id: _stand_in(table, id, files.get(id)) for id in ids - recorded.keys()}}
    return gpus.Accounts(table.settings, entries, files, dict(table.sleeps))


def standing_of(table: RouteTable, id: str, status: str, reason: str, version: str | None) -> View:
    """The status and the reason to show. A failure is not shown as that of a file which has changed since."""
    is_unseen = table.is_unseen(id, version)
    if is_unseen and status == "failed":
        status, reason = "pending", "CommitNotSeen"
    return {"status": status, "reason": reason, "unseen": is_unseen}


def row_of(table: RouteTable, accounts: gpus.Accounts, id: str) -> View:
    """The model and its figures are those that are promoted, not those of an update that is under way or has failed."""
    entry, workload, found = accounts.entries[id], accounts.workload(id), availability(table, id)
    record, paid_for, promotion = entry.record, accounts.paid_for(id), entry.state.promotion
    shown = ("stage", "timestamp", "task", "celo_rating", "ineligible_reason", "developer_uid")
    model = promotion.submission if promotion else record
    parameters = described(entry).model_num_parameters
    return {
        **{name: getattr(record, name) for name in shown},
        **standing_of(table, id, record.status, record.reason, entry.state.version),
        "id": record.submission_id,
        "name": record.model_name,
        "model_repo": model.model_repo,
        "model_size": model_size(parameters) if parameters else None,
        "quantization": model.quantization,
        "promoted": promotion is not None,
        "updating": _has_update(entry),
        "state": found and found.state,
        "why": scrubbed(found.why) if found and found.why else None,
        "unhealthy": record.unhealthy is not None,
        "parameters": parameters,
        "p50": replace(record, gates=promotion.gates).p50_seconds if promotion else None,
        "gpus_held": accounts.held(id),
        "shared_with": workload.owners - 1 if workload else 0,
        "gpus": sum(paid_for.values()) or None,
        "gpu_kind": ", ".join(paid_for),
        "cost_per_day": gpus.cost_per_day(accounts.settings, paid_for),
    }


def _has_update(entry: StoredStatus) -> bool:
    """Whether the record is about another revision than the promoted one, and not about a restart of that one."""
    record, promotion = entry.record, entry.state.promotion
    if promotion is None or record.status not in ("pending", "failed"):
        return False
    return record.stage not in ("deploy", None) or entry.state.version != digest(store_submission(promotion.submission))


def _stand_in(table: RouteTable, id: str, file: Submission | None) -> StoredStatus:
    promotion = target.promotion if (target := table.targets.get(id)) else None
    file, findings = promotion.submission if promotion else file, findings_of(table, id)
    parameters = promotion.plan.pin.model.num_parameters if promotion else None
    record = Record(
        submission_id=id,
        status="deployed" if promotion else "failed" if findings else "pending",
        stage="validate" if findings and not promotion else None,
        reason="Deployed" if promotion else "InvalidSubmission" if findings else "NotRecorded",
        message=_ONLY_PROMOTED if promotion else findings or UNRECORDED,
        source_commit="",
        timestamp="",
        model_num_parameters=parameters,
        model_size=model_size(parameters) if parameters else None,
        **{name: getattr(file, name) for name in ("model_name", "model_repo", "task", "quantization") if file},
    )
    return StoredStatus(record, ControllerState(promotion=promotion))
