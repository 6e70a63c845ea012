"""Prints records and history as tables for people."""

import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from rich.console import Console
from rich.text import Text

from reconciler.core.types.record import Record
from reconciler.git.status.history import Transition

COLOURS = {"deployed": "green", "pending": "yellow", "failed": "red", "inactive": "blue", "torndown": "dim"}
_SAYS_NOTHING = ("Deployed", "Inactive", "TornDown")


def plain(text: str) -> str:
    """Replaces the control characters with which a file or a log could control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)


def some(names: Sequence[str]) -> str:
    """Lists up to five names, and counts the rest."""
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)


def needs_attention(record: Record) -> bool:
    unsettled = record.status in ("failed", "pending") and record.reason != "Suspended"
    return unsettled or record.reason == "PruneHeld" or record.unhealthy is not None


def print_status(records: Sequence[Record], now: datetime | None = None) -> None:
    now = now or datetime.now(UTC)
    header = ("ID", "STATUS", "REASON", "MODEL", "QUANT", "P50", "SERVING", "AGE")
    rows = (_status_row(r, now) for r in sorted(records, key=lambda r: (r.status == "torndown", r.submission_id)))
    print_table(header, rows, spare=("MODEL", "QUANT", "P50", "AGE"))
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
    header = ("TIME (UTC)", "ID", "STATUS", "REASON", "COMMIT", "AUTHOR", "SUBJECT")
    print_table(header, map(_history_row, transitions))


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


def _status_row(record: Record, now: datetime) -> list[str]:
    p50 = record.p50_seconds
    return [
        record.submission_id,
        record.status,
        _reason(record.reason),
        record.model_repo or "",
        record.quantization or "",
        "" if p50 is None else f"{p50:.2f}s",
        record.serving.url if record.serving else "",
        _age(record.timestamp, now),
    ]


def _history_row(t: Transition) -> list[str]:
    gone = "(no longer in the repository)" if t.caused_by and t.author is None else ""
    cause = ((t.caused_by or "")[:10], (t.author or "")[:40], (t.subject or gone)[:72])
    return [t.timestamp.replace("T", " ").rstrip("Z"), t.submission_id, t.status, _reason(t.reason), *cause]


def _reason(reason: str) -> str:
    return "" if reason in _SAYS_NOTHING else reason


def _age(timestamp: str, now: datetime) -> str:
    seconds = max(0, int((now - datetime.fromisoformat(timestamp)).total_seconds()))
    units = (("d", 86_400), ("h", 3600), ("m", 60))
    return next((f"{seconds // size}{unit}" for unit, size in units if seconds >= 2 * size), f"{seconds}s")
