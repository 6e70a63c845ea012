"""What the pages are told of the fleet. Settings go out field by field, since some hold credentials."""

import re
import time
from dataclasses import asdict, replace
from typing import Any

import msgspec

from reconciler.arena.access import NoDatabase
from reconciler.arena.entrants import described
from reconciler.backends.registry import provider_for
from reconciler.core.status.record import model_size
from reconciler.core.types.claims import OVER_BUDGET
from reconciler.core.types.record import Record, timestamp_of
from reconciler.core.types.state import ControllerState, StoredStatus
from reconciler.faults import Outage
from reconciler.gateway.dashboard import gpus
from reconciler.gateway.errors import Refusal
from reconciler.gateway.routing.availability import availability, is_down
from reconciler.gateway.routing.table import RouteTable
from reconciler.git.status.history import Transition
from reconciler.redaction import redact
from reconciler.spec.loading.wording import quoted
from reconciler.spec.submission import Submission
from reconciler.stored.v1.record import store_record

SLOW_GIT_SECONDS = 15
MAX_HISTORY = 500
_HELD_BY_CLUSTER = ("Unschedulable", "OverQuota")
_UNRECORDED = "The loop has not recorded it yet. `reconciler sync` or `reconciler run` takes it up."
View = dict[str, Any]


def fleet(table: RouteTable) -> View:
    settings, submissions, entries = table.settings, _submissions(table), _entries(table)
    waiting = [
        entry for entry in entries.values() if gpus.is_denied(entry.record) or entry.record.reason in _HELD_BY_CLUSTER
    ]
    waiting.sort(key=lambda e: (e.record.reason == OVER_BUDGET, e.state.since, e.record.submission_id))
    accounts = gpus.Accounts(settings, entries, submissions, dict(table.sleeps))
    return {
        "rows": [_row(accounts, id) for id in sorted(entries)],
        "routes": _routes(table),
        "gpus": accounts.usage(),
        "queue": list(map(_place, waiting)),
    }


def condition(table: RouteTable) -> View:
    """What every page shows: which fleet this is, and which of its sources cannot be believed.

    `down` has the `id`, `task` and `why` of each deployed model that does not answer. A sleeper is not down.
    `contenders` counts the models that a battle may pair.
    """
    settings, failing = table.settings, dict(table.failing)
    if (asked := table.git_asked_at) and time.time() - asked > SLOW_GIT_SECONDS:
        failing.setdefault("git", f"It has not answered for over {SLOW_GIT_SECONDS} s.")
    if (files := table.fleet) and files.settings is None:
        errors = (str(found) for found in files.findings if found.severity == "error" and "/" not in found.path)
        failing["settings"] = "\n".join(errors)
    table.readiness.await_first_round()
    targets, down = table.targets, _down(table)
    return {
        "name": settings.name,
        "backend": settings.backend,
        "location": provider_for(settings.backend).location,
        "suspended": settings.suspend,
        "failing": _scrubbed(failing),
        "git_read_at": _timestamp(table.git_read_at) if "git" in failing else None,
        "contenders": sum(
            each.submission.task == "generate" and not is_down(table, id) for id, each in targets.items()
        ),
        "down": down,
        "stopped": len(down),
        "store_conversations": settings.arena.store_conversations,
        "min_battles": settings.arena.eligibility.min_battles,
    }


def _down(table: RouteTable) -> list[View]:
    """Without those that are being taken down on purpose, whose address goes a moment before their record says so."""
    tasks = {id: file.task for id, file in _submissions(table).items() if file.state == "active"}
    tasks |= {id: target.submission.task for id, target in table.targets.items()}
    found = ((id, availability(table, id)) for id in sorted(tasks, key=natural))
    return [{"id": id, "task": tasks[id], "why": each.why} for id, each in found if each and each.state == "down"]


def natural(name: str) -> list[str | int]:
    """A sort key by which `v2` comes before `v10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


def submission(table: RouteTable, id: str) -> View:
    accounts = gpus.Accounts(table.settings, _entries(table), _submissions(table), dict(table.sleeps))
    if (entry := accounts.entries.get(id)) is None:
        raise Refusal(404, "model_not_found", f"The fleet has no submission {quoted(id)}.")
    file = accounts.submissions.get(id)
    return {
        "record": _scrubbed(msgspec.to_builtins(store_record(entry.record))),
        "row": _row(accounts, id),
        "replicas": file and (file.serving.replicas, file.serving.max_replicas),
        "profile": file and file.profile,
        "latency_limits": file and {"50": file.gates.stress.max_p50_seconds, "99": file.gates.stress.max_p99_seconds},
    }


def history(table: RouteTable, id: str) -> View:
    try:
        found = table.history(id) if id in table.entries else []
    except Outage as outage:
        raise Refusal(503, "git_unavailable", _scrubbed(outage.message)) from None
    newest = [asdict(_without_emails(transition)) for transition in reversed(found[-MAX_HISTORY:])]
    return {"transitions": _scrubbed(newest), "total": len(found)}


def standings(table: RouteTable) -> object:
    try:
        return table.arena.standings(table.settings, table.entries)
    except NoDatabase as missing:
        raise Refusal(404, "no_database", missing.message) from None
    except Outage as outage:
        raise Refusal(503, "database_unavailable", _scrubbed(outage.message)) from None


def _routes(table: RouteTable) -> list[View]:
    """The weights are those that this gateway goes by, which the record may be a moment behind."""
    records, splits, rows = table.route_records, dict(table.splits), []
    for name in sorted(splits.keys() | {name for name, each in records.items() if each.status != "torndown"}):
        record, split = records.get(name), splits.get(name)
        said = ("status", "reason", "message", "timestamp")
        row = {key: getattr(record, key) for key in said} if record else {"status": "deployed", "reason": "Deployed"}
        rows.append(_scrubbed(row) | {"name": name, "weights": split.weights if split else {}})
    return rows


def _without_emails(transition: Transition) -> Transition:
    authors, reviewers = (
        tuple(re.sub(r"\s*<?\S*@\S*", "", each) for each in people)
        for people in (transition.authors, transition.reviewed_by)
    )
    return replace(transition, author_email=None, authors=authors, reviewed_by=reviewers)


def _submissions(table: RouteTable) -> dict[str, Submission]:
    return dict(table.fleet.submissions) if table.fleet else {}


def _entries(table: RouteTable) -> dict[str, StoredStatus]:
    """With a stand-in for each file and each target that git has no record of."""
    recorded, files, targets = table.entries, table.fleet, dict(table.targets)
    entries = dict(recorded)
    for id in {*targets, *(files.submissions if files else ()), *(files.broken if files else ())} - recorded.keys():
        promotion = targets[id].promotion if id in targets else None
        file = promotion.submission if promotion else files.submissions.get(id) if files else None
        findings = "\n".join(map(str, files.broken.get(id, ())[:20])) if files else ""
        parameters = promotion.plan.pin.model.num_parameters if promotion else None
        record = Record(
            submission_id=id,
            status="deployed" if promotion else "failed" if findings else "pending",
            stage="validate" if findings and not promotion else None,
            reason="Deployed" if promotion else "InvalidSubmission" if findings else "NotRecorded",
            message="It takes traffic, but no record of it has been read." if promotion else findings or _UNRECORDED,
            source_commit="",
            timestamp="",
            model_num_parameters=parameters,
            model_size=model_size(parameters) if parameters else None,
            gates=promotion.gates if promotion else {},
            timings=promotion.timings if promotion else {},
            **{name: getattr(file, name) for name in ("model_name", "model_repo", "task", "quantization") if file},
        )
        entries[id] = StoredStatus(record, ControllerState(promotion=promotion))
    return entries


def _row(accounts: gpus.Accounts, id: str) -> View:
    """While something serves, the row describes that, and not an update that is under way or has failed."""
    entry, workload = accounts.entries[id], accounts.workload(id)
    record, paid_for = entry.record, accounts.paid_for(id)
    sleep = accounts.sleeps.get(workload.plan.name) if workload else None
    shown = ("status", "stage", "reason", "timestamp", "task")
    promotion = entry.state.promotion
    model = promotion.submission if promotion else record
    parameters = described(entry).model_num_parameters
    p50 = replace(record, gates=promotion.gates).p50_seconds if promotion else record.p50_seconds
    return {name: getattr(record, name) for name in (*shown, "celo_rating", "ineligible_reason", "developer_uid")} | {
        "id": record.submission_id,
        "name": record.model_name,
        "model_repo": model.model_repo,
        "model_size": model_size(parameters) if parameters else None,
        "quantization": model.quantization,
        "serving": promotion is not None,
        "unhealthy": record.unhealthy is not None,
        "parameters": parameters,
        "p50": p50,
        "gpus_held": accounts.held(id),
        "shared_with": workload.owners - 1 if workload else 0,
        "sleep": sleep.state if sleep else None,
        "gpus": sum(paid_for.values()) or None,
        "gpu_kind": ", ".join(paid_for),
        "cost_per_day": gpus.cost_per_day(accounts.settings, paid_for),
    }


def _place(entry: StoredStatus) -> View:
    record = entry.record
    return {
        "id": record.submission_id,
        "reason": record.reason,
        "message": _scrubbed(record.message.partition("\n")[0]),
        "since": _timestamp(entry.state.since) or record.timestamp,
    }


def _timestamp(seconds: float | None) -> str | None:
    return timestamp_of(seconds) if seconds else None


def _scrubbed(value: Any) -> Any:
    """Without secrets, and without the stray bytes of a program's output, which JSON cannot hold."""
    if isinstance(value, str):
        return redact(value).encode(errors="replace").decode()
    if isinstance(value, dict):
        return {name: _scrubbed(each) for name, each in value.items()}
    return list(map(_scrubbed, value)) if isinstance(value, list | tuple) else value
