"""Writes votes and standings as CSV or JSON Lines."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TextIO

import msgspec

from reconciler.arena.reading import COLUMNS
from reconciler.arena.votes import Vote


def write_votes(votes: Iterable[Vote], out: TextIO, *, as_csv: bool) -> None:
    if as_csv:
        write_csv(COLUMNS, map(_row, votes), out)
        return
    for vote in votes:
        row = _row(vote) | {"conversation": msgspec.Raw(vote.conversation) if vote.conversation else None}
        print(msgspec.json.encode(row).decode(), file=out)


def write_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]], out: TextIO) -> None:
    """Writes rows as CSV, escaping cells that a spreadsheet would run as formulas."""
    writer = csv.writer(out, lineterminator="\r\n")
    writer.writerow(columns)
    writer.writerows([_escape_formula(row[name]) for name in columns] for row in rows)


def _row(vote: Vote) -> dict[str, object]:
    time = datetime.fromtimestamp(vote.at or 0, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    (winner, won_as), (loser, lost_as) = vote.winner, vote.loser
    values = (vote.key, time, winner, loser, won_as or None, lost_as or None, vote.conversation)
    return dict(zip(COLUMNS, values, strict=True))


def _escape_formula(value: object) -> object:
    """Prefixes a quote to text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
