"""The views of one submission: the revision that is promoted, the record of its file, and its history."""

import re
from dataclasses import asdict, replace

import msgspec

from reconciler.core.digests import contender
from reconciler.core.status.record import model_size
from reconciler.core.types.record import Record
from reconciler.core.types.state import StoredStatus
from reconciler.core.types.world import Promotion
from reconciler.faults import Outage
from reconciler.gateway.dashboard.views.rows import accounts_of, findings_of, row_of
from reconciler.gateway.dashboard.views.text import View, natural, scrubbed
from reconciler.gateway.dashboard.views.workloads import workload_of
from reconciler.gateway.errors import Refusal
from reconciler.gateway.routing.table import RouteTable
from reconciler.git.status.history import Transition
from reconciler.spec.loading.wording import quoted
from reconciler.spec.submission import Submission
from reconciler.stored.v1.record import store_record

MAX_HISTORY = 500


def submission(table: RouteTable, id: str) -> View:
    """`record` is about the file as the loop last saw it, and `promoted` about the revision that requests go to."""
    table.readiness.await_first_round()
    accounts = accounts_of(table)
    if (entry := accounts.entries.get(id)) is None:
        raise Refusal(404, "model_not_found", f"The fleet has no submission {quoted(id)}.")
    row, workload, promotion = row_of(table, accounts, id), accounts.workload(id), entry.state.promotion
    file, findings = accounts.submissions.get(id), findings_of(table, id)
    shares = {name: share for name, split in table.splits.items() if (share := split.weights.get(id))}
    return {
        "row": row,
        "record": _revision(entry.record, None if row["unseen"] else file),
        "promoted": promotion and _revision(_as_promoted(entry, promotion), promotion.submission),
        "workload": workload and workload_of(table, workload),
        "routes": [(name, shares[name]) for name in sorted(shares, key=natural)],
        "file": {"exists": bool(file or findings), "findings": scrubbed(findings)},
    }


def history(table: RouteTable, id: str) -> View:
    try:
        found = table.history(id) if id in table.entries else []
    except Outage as outage:
        raise Refusal(503, "git_unavailable", scrubbed(outage.message)) from None
    newest = [asdict(_without_emails(transition)) for transition in reversed(found[-MAX_HISTORY:])]
    return {"transitions": scrubbed(newest), "total": len(found)}


def _revision(record: Record, file: Submission | None) -> View:
    """A record as it is stored, with what its file asks to have measured."""
    limits = file and {"50": file.gates.stress.max_p50_seconds, "99": file.gates.stress.max_p99_seconds}
    return {**scrubbed(msgspec.to_builtins(store_record(record))), "profile": file and file.profile, "limits": limits}


def _as_promoted(entry: StoredStatus, promotion: Promotion) -> Record:
    """The record that describes the promoted revision. During an update, the stored one describes the update."""
    record, file, plan, model = entry.record, promotion.submission, promotion.plan, promotion.plan.pin.model
    if (record.status, record.reason) == ("deployed", "Deployed") and record.timestamp:
        return record
    measured, scored, profiled = contender(file, plan.artifact), entry.state.scored, entry.state.profiled
    safety = scored.result if scored and scored.contender == measured else None
    profile = profiled.result if profiled and profiled.contender == measured else None
    of_file = ("developer_uid", "model_repo", "task", "quantization", "reward_model", "generation_params")
    return Record(
        submission_id=record.submission_id,
        status="deployed",
        stage=None,
        reason="Deployed",
        message="",
        source_commit=promotion.source_commit or (record.serving and record.serving.source_commit) or "",
        timestamp="",
        revision=model.commit,
        model_architecture=model.architecture,
        model_size=model_size(model.num_parameters),
        gpu_counts=plan.gpu_counts,
        artifact=record.artifact if record.artifact and record.artifact.key == plan.artifact else None,
        standby=record.standby,
        profile_error=record.profile_error if record.status == "deployed" else None,
        gates=promotion.gates,
        timings=promotion.timings,
        family_friendly_score=safety.score if safety else None,
        latencies=profile.latencies if profile else (),
        best_throughput=profile.best.throughput if profile and profile.best else None,
        **{name: getattr(file, name) for name in of_file},
    )


def _without_emails(transition: Transition) -> Transition:
    authors, reviewers = (
        tuple(re.sub(r"\s*<?\S*@\S*", "", each) for each in people)
        for people in (transition.authors, transition.reviewed_by)
    )
    return replace(transition, author_email=None, authors=authors, reviewed_by=reviewers)
