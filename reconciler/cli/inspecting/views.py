"""Prints records and history as tables for people."""

import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from reconciler.core.types.record import Record
from reconciler.core.types.routes import RouteRecord
from reconciler.git.status.history import Transition
from reconciler.spec.route import in_words

if TYPE_CHECKING:
    from reconciler.cli.inspecting.workloads import WorkloadStatus

COLOURS = {"deployed": "green", "pending": "yellow", "failed": "red", "inactive": "blue", "torndown": "dim"}
_SAYS_NOTHING = ("Deployed", "Inactive", "TornDown")
_OPTIONAL = ("TRAFFIC", "PR", "WRITTEN BY", "REVIEWED BY", "STATE", "BASE", "SHARES")


def plain(text: str) -> str:
    """Replaces the control characters with which a file or a log could control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)


def some(names: Sequence[str]) -> str:
    """Lists up to five names, and counts the rest."""
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)


def needs_attention(record: Record) -> bool:
    unsettled = record.status in ("failed", "pending") and record.reason != "Suspended"
    return unsettled or record.reason == "PruneHeld" or record.unhealthy is not None


def print_status(
    records: Sequence[Record],
    routes: Sequence[RouteRecord] = (),
    now: datetime | None = None,
    workloads: Mapping[str, "WorkloadStatus"] | None = None,
) -> None:
    """`workloads` are by submission. Their columns are left out if they would be empty."""
    now, workloads = now or datetime.now(UTC), workloads or {}
    ordered = sorted(records, key=lambda r: (r.status == "torndown", r.submission_id))
    if rows := [_status_row(r, workloads.get(r.submission_id), now) for r in ordered]:
        _print_rows(rows, spare=("BASE", "MODEL", "QUANT", "P50", "AGE", "SHARES"))
    if routes:
        print(end="\n" * bool(records))
        print_table(("ROUTE", "STATUS", "REASON", "TRAFFIC", "AGE"), (_route_row(each, now) for each in routes))
    _print_causes([*records, *(route.summary for route in routes)])
    held_up: defaultdict[str, list[str]] = defaultdict(list)
    for id in (record.submission_id for record in ordered):
        if (workload := workloads.get(id)) and workload.sleeps and workload.message:
            held_up[f"{workload.state}\n{textwrap.indent(workload.message, '  ')}"].append(id)
    for cause, ids in held_up.items():
        print(plain(f"\n{some(ids)}: {cause}"))


def unknown_sleep(workloads: Mapping[str, "WorkloadStatus"]) -> str | None:
    """A note for when the backend could not say which workloads sleep."""
    cause = next((each.message for each in workloads.values() if each.state == "unknown"), None)
    return cause and plain(f"note: cannot tell which workloads are asleep: {cause}")


def _print_causes(records: Sequence[Record]) -> None:
    causes: defaultdict[tuple[str, str, bool], list[str]] = defaultdict(list)
    for record in records:
        working = record.status == "pending" and record.reason in (
            "Resolving",
            "Packing",
            "Starting",
            "Gating",
            "Scoring",
        )
        if needs_attention(record) and not working:
            fell_back = record.status == "failed" and record.serving is not None and not record.unhealthy
            causes[record.reason, record.message, fell_back].append(record.submission_id)
    for (reason, message, fell_back), ids in causes.items():
        print(plain(f"\n{some(ids)}: {reason}\n{textwrap.indent(message, '  ')}"))
        if fell_back:
            print("  The revision before is still serving.")
    for record in records:
        if (serving := record.serving) and record.model_repo and _serves_other_weights(record):
            old = f"{serving.model_repo} at {serving.revision[:12]} (quantization: {serving.quantization})"
            new = record.model_repo + f" at {(record.revision or '')[:12]}" * bool(record.revision)
            new += f" (quantization: {record.quantization})"
            print(plain(f"\n{record.submission_id} serves {old}. Its file asks for {new}."))
        if record.unhealthy and record.reason != "Unhealthy":
            print(
                plain(f"\nThe revision of {record.submission_id} that takes traffic is unhealthy: {record.unhealthy}")
            )
        for what, error in (("scored", record.safety_error), ("profiled", record.profile_error)):
            if error and record.status == "deployed":
                print(plain(f"\n{record.submission_id} is not {what}: {error}"))
        if record.artifact and record.artifact.publish_error:
            print(plain(f"\n{record.submission_id} is not published yet: {record.artifact.publish_error}"))


def print_history(transitions: Iterable[Transition]) -> None:
    """A column for routes or for pull requests is left out if it would be empty."""
    _print_rows(list(map(_history_row, transitions)))


def _print_rows(rows: Sequence[Mapping[str, str]], spare: Sequence[str] = ()) -> None:
    header = [name for name in rows[0] if name not in _OPTIONAL or any(row[name] for row in rows)]
    print_table(header, ([row[name] for name in header] for row in rows), [name for name in spare if name in header])


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], spare: Sequence[str] = ()) -> None:
    """Prints a table without wrapping or cutting any cell, so that an id or a URL can be copied.

    On a narrow terminal, the `spare` columns are dropped.
    """
    lines = [list(header), *([plain(cell) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    console = Console(file=sys.stdout, soft_wrap=True)
    if not console.is_terminal:  # there are no colours, and rich takes seconds over a long history
        print("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))
        return
    for name in spare:
        if sum(widths) + 2 * (len(widths) - 1) > console.width:
            column = lines[0].index(name)
            del widths[column]
            for cells in lines:
                del cells[column]
    for number, line in enumerate(lines):
        styles = [
            "bold" if number == 0 else COLOURS.get(cell, "") if name == "STATUS" else ""
            for name, cell in zip(lines[0], line, strict=True)
        ]
        text = Text("  ").join(
            Text(cell.ljust(width), style) for cell, width, style in zip(line, widths, styles, strict=True)
        )
        text.rstrip()
        console.print(text)


def _serves_other_weights(record: Record) -> bool:
    if (serving := record.serving) is None or serving.model_repo is None:
        return False
    asked = record.model_repo, record.quantization, record.revision or serving.revision
    return asked != (serving.model_repo, serving.quantization, serving.revision)


def _status_row(record: Record, workload: "WorkloadStatus | None", now: datetime) -> Mapping[str, str]:
    """While something serves, the row describes that, and not an update that is under way or has failed."""
    model = record.serving if record.serving and record.serving.model_repo else record
    p50 = None if record.serving and record.status != "deployed" else record.p50_seconds
    return {
        "ID": record.submission_id,
        "STATUS": record.status,
        "REASON": _reason(record.reason),
        "STATE": (workload and workload.state) or "",
        "MODEL": model.model_repo or "",
        "BASE": (workload and workload.base_repo) or "",
        "QUANT": model.quantization or "",
        "P50": "" if p50 is None else f"{p50:.2f}s",
        "SHARES": f"{workload.name} with {workload.shared_with}" if workload and workload.shared_with else "",
        "SERVING": record.serving.url if record.serving else "",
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
