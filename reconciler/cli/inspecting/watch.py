"""`status --watch`: shows each change of the records, until a rollout has settled or the user stops it."""

import json
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

from rich.console import Console
from rich.live import Live
from rich.text import Text

from reconciler.cli.inspecting.overview import Availability, Overview
from reconciler.cli.inspecting.tables import plain
from reconciler.cli.inspecting.views import needs_attention, revisions_text, status_text, summary_line
from reconciler.core.types.record import Record, timestamp_of
from reconciler.spec.route import in_words, route_id


class Observed(NamedTuple):
    """What is watched of a submission or a route. The fields are the keys of the JSON output."""

    id: str
    status: str | None = None
    reason: str | None = None
    message: str | None = None
    source_commit: str | None = None
    availability: Availability | None = None
    traffic: str | None = None
    seen: bool = True


def outcome(overview: Overview) -> int | None:
    """The exit code for the overview of one id, or None while the rollout of its newest commit has not settled."""
    records = _records(overview)
    if overview.unseen or not records or records[0].status == "pending":
        return None
    if needs_attention(records[0]):
        return 1
    return None if "not running" in overview.availability.values() else 0


@contextmanager
def display(format: str) -> Iterator[Callable[[Overview], None]]:
    """Yields a function that shows an overview: redrawn on a terminal, and elsewhere as a line for each change."""
    console = Console(file=sys.stdout)
    if format == "json" or not console.is_terminal or console.is_dumb_terminal:
        yield _Changes(as_json=format == "json").print
        return
    with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:

        def redraw(overview: Overview) -> None:
            notes = "\n".join(overview.notes + overview.legend)
            text = "\n\n".join(filter(None, (status_text(overview), notes))) or "No records yet."
            live.update(Text.from_ansi(text), refresh=True)

        yield redraw


class _Changes:
    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._last: dict[str, Observed] = {}

    def print(self, overview: Overview) -> None:
        records = {record.submission_id: record for record in _records(overview)}
        traffic = {route_id(each.name): in_words(each.split.weights) for each in overview.routes if each.split}
        for id in {**records, **dict.fromkeys(overview.unseen)}:
            now, record = Observed(id, seen=id not in overview.unseen), records.get(id)
            if record:
                said = record.status, record.reason, record.message, record.source_commit
                now = Observed(id, *said, overview.availability.get(id), traffic.get(id), now.seen)
            if self._last.get(id) != (compared := now._replace(message=None)):
                self._last[id] = compared
                if self._as_json:
                    print(json.dumps({"time": timestamp_of(datetime.now(UTC).timestamp())} | now._asdict()))
                else:
                    print(time.strftime("%H:%M:%S"), plain(_in_words(now, record, overview)))


def _in_words(now: Observed, record: Record | None, overview: Overview) -> str:
    if record is None or not now.seen:
        return f"{now.id}: the loop has not yet seen the latest commit"
    line = f"{summary_line(record, now.availability)} [commit {record.source_commit[:10]}]"
    if record.status != "failed":
        return line
    entry = next((each for each in overview.entries if each.record is record), None)
    details = (record.message, entry and revisions_text(entry, now.availability))
    return "\n".join((line, *(textwrap.indent(each, "  ") for each in details if each)))


def _records(overview: Overview) -> list[Record]:
    return [*(entry.record for entry in overview.entries), *(route.summary for route in overview.routes)]
