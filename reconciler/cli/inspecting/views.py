"""Puts records and history in words and tables for people."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from reconciler.cli.inspecting.tables import plain, some, table, table_of
from reconciler.core.types.record import Record, median_latency
from reconciler.core.types.routes import RouteRecord
from reconciler.core.types.state import StoredStatus
from reconciler.git.status.history import Transition, headline
from reconciler.spec.route import in_words, route_of

if TYPE_CHECKING:
    from reconciler.cli.inspecting.overview import Availability, Overview

_SAYS_NOTHING = ("Deployed", "Inactive", "TornDown")
# The reasons of a rollout that goes well. Their messages only repeat them.
_ROUTINE = ("Resolving", "Packing", "Starting", "Gating", "Scoring")


def needs_attention(record: Record) -> bool:
    unsettled = record.status in ("failed", "pending") and record.reason != "Suspended"
    return unsettled or record.reason == "PruneHeld" or record.unhealthy is not None


def summary_line(record: Record, availability: "Availability | None" = None) -> str:
    """A record's status and reason, with its address once it is deployed, or else with what it waits for."""
    line, is_route = headline(record), route_of(record.submission_id) is not None
    if record.status == "deployed" and availability not in (None, "serving"):
        return f"{line}, {availability}"
    if record.status == "deployed" and record.serving and record.serving.url:
        return f"{line} at {record.serving.url}"
    if (record.status == "pending" and record.reason not in _ROUTINE) or (is_route and record.status == "deployed"):
        line += ". " + record.message.partition("\n")[0]
    return line + f"; its promoted server: {availability}" * (availability not in (None, "serving"))


def status_text(overview: "Overview", now: datetime | None = None) -> str:
    """The tables of the submissions and the routes, then a paragraph for each thing that needs a look."""
    now, parts = now or datetime.now(UTC), []
    if entries := sorted(overview.entries, key=lambda entry: entry.record.status == "torndown"):
        rows = [_status_row(entry, overview, now) for entry in entries]
        parts.append(table_of(rows, spare=("BASE", "MODEL", "QUANT", "P50", "AGE", "SHARES")))
    if routes := [_route_row(each, now) for each in overview.routes]:
        parts.append(table(("ROUTE", "STATUS", "REASON", "TRAFFIC", "AGE"), routes))
    remarks = (remark for entry in entries for remark in _remarks(entry, overview))
    return "\n\n".join([*parts, *map(plain, (*_causes(overview), *remarks, *_held_up(overview)))])


def revisions_text(entry: StoredStatus, availability: "Availability | None") -> str | None:
    """Two lines that set the promoted revision apart from an update that has failed or is under way."""
    record, promotion = entry.record, entry.state.promotion
    if promotion is None or availability is None or record.status not in ("failed", "pending"):
        return None
    old, revision = promotion.submission, promotion.plan.pin.model.commit
    commit = promotion.source_commit or (record.serving.source_commit if record.serving else None)
    if commit == record.source_commit and record.revision in (None, revision):
        return None  # no update: it is the promoted revision that is in trouble
    promoted = _revision(old.model_repo, revision, old.quantization, commit, median_latency(promotion.gates))
    # A file that is invalid names no model, and its record goes on describing the last one.
    asked = (
        (None, None, None) if record.stage == "validate" else (record.model_repo, record.revision, record.quantization)
    )
    update = _revision(*asked, record.source_commit, record.p50_seconds)
    label = "Promoted" if availability == "unknown" else availability.capitalize()
    width = max(len(label), len(record.status)) + 2
    return f"{label + ':':{width}}{promoted}\n{record.status.capitalize() + ':':{width}}{update}"


def print_history(transitions: Iterable[Transition]) -> None:
    """A column for routes or for pull requests is left out if it would be empty."""
    print(table_of(list(map(_history_row, transitions))))


def _revision(
    repo: str | None, revision: str | None, quantization: str | None, commit: str | None, p50: float | None
) -> str:
    weights = repo and repo + f" at {(revision or '')[:12]}" * bool(revision) + f" (quantization: {quantization})"
    latency = None if p50 is None else f"p50 {p50:.2f}s"
    return ", ".join(filter(None, (weights, commit and f"commit {commit[:10]}", latency)))


def _causes(overview: "Overview") -> Iterator[str]:
    """One paragraph for all that have the same cause."""
    causes: defaultdict[str, list[str]] = defaultdict(list)
    for record in (*(entry.record for entry in overview.entries), *(route.summary for route in overview.routes)):
        if needs_attention(record) and not (record.status == "pending" and record.reason in _ROUTINE):
            id, lines = record.submission_id, [record.message]
            if id in overview.unseen:
                lines.append("This is from an earlier commit. The loop has not yet seen the latest.")
            if record.status == "failed" and overview.availability.get(id) == "serving":
                lines.append("The revision before is still serving.")
            causes[record.reason + "\n" + textwrap.indent("\n".join(lines), "  ")].append(id)
    return (f"{some(ids)}: {cause}" for cause, ids in causes.items())


def _remarks(entry: StoredStatus, overview: "Overview") -> Iterator[str]:
    record, id = entry.record, entry.record.submission_id
    if revisions := revisions_text(entry, overview.availability.get(id)):
        yield f"{id}\n{textwrap.indent(revisions, '  ')}"
    if record.unhealthy and record.reason != "Unhealthy":
        yield f"The promoted revision of {id} is unhealthy: {record.unhealthy}"
    for what, error in (("scored", record.safety_error), ("profiled", record.profile_error)):
        if error and record.status == "deployed":
            yield f"{id} is not {what}: {error}"
    if record.artifact and record.artifact.publish_error:
        yield f"{id} is not published yet: {record.artifact.publish_error}"


def _held_up(overview: "Overview") -> Iterator[str]:
    """Why workloads that sleep cannot wake."""
    causes: defaultdict[str, list[str]] = defaultdict(list)
    for id in (entry.record.submission_id for entry in overview.entries):
        if (workload := overview.workloads.get(id)) and workload.sleeps and workload.message:
            causes[f"{workload.state}\n{textwrap.indent(workload.message, '  ')}"].append(id)
    return (f"{some(ids)}: {cause}" for cause, ids in causes.items())


def _status_row(entry: StoredStatus, overview: "Overview", now: datetime) -> Mapping[str, str]:
    """The row describes the promoted revision if there is one, and not an update that is under way or has failed."""
    record, promotion, id = entry.record, entry.state.promotion, entry.record.submission_id
    workload, availability = overview.workloads.get(id), overview.availability.get(id)
    model, pin = (promotion.submission, promotion.plan.pin) if promotion else (record, entry.state.pin)
    base = pin.model.base if pin and pin.model.repo == model.model_repo else None
    p50 = median_latency(promotion.gates) if promotion else record.p50_seconds
    is_down = availability in ("not running", "unhealthy", "unknown")
    return {
        "ID": id,
        "STATUS": record.status,
        "REASON": _reason(record.reason),
        "STATE": (workload and workload.state) or "",
        "MODEL": model.model_repo or "",
        "BASE": base.repo if base else "",
        "QUANT": model.quantization or "",
        "P50": "" if p50 is None else f"{p50:.2f}s",
        "SHARES": f"{workload.name} with {workload.shared_with}" if workload and workload.shared_with else "",
        "SERVING": str(availability) if is_down else record.serving.url if record.serving else "",
        "AGE": _age(record.timestamp, now),
    }


def _route_row(route: RouteRecord, now: datetime) -> list[str]:
    traffic = in_words(route.split.weights) if route.split else ""
    return [route.name, route.status, _reason(route.reason), traffic, _age(route.timestamp, now)]


def _history_row(t: Transition) -> Mapping[str, str]:
    def names(people: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(person.partition(" <")[0][:40] for person in people))

    gone = "(no longer in the repository)" if t.caused_by and t.author is None else ""
    return {
        "TIME (UTC)": t.timestamp.replace("T", " ").rstrip("Z"),
        "ID": t.submission_id,
        "STATUS": t.status,
        "REASON": _reason(t.reason),
        "TRAFFIC": t.traffic or "",
        "COMMIT": (t.caused_by or "")[:10],
        "PR": f"#{t.pull_request}" if t.pull_request else "",
        "AUTHOR": (t.author or "")[:40],
        "WRITTEN BY": "" if names(t.authors) == [(t.author or "")[:40]] else some(names(t.authors)),
        "REVIEWED BY": some(names(t.reviewed_by)),
        "SUBJECT": (t.subject or gone)[:72],
    }


def _reason(reason: str) -> str:
    return "" if reason in _SAYS_NOTHING else reason


def _age(timestamp: str, now: datetime) -> str:
    seconds = max(0, int((now - datetime.fromisoformat(timestamp)).total_seconds()))
    units = (("d", 86_400), ("h", 3600), ("m", 60))
    return next((f"{seconds // size}{unit}" for unit, size in units if seconds >= 2 * size), f"{seconds}s")
