"""The `leaderboard` command."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from reconciler.cli.arena.battles import open_arena, utf8_stdout
from reconciler.cli.context import Branch, Repo

if TYPE_CHECKING:
    from reconciler.core.types.standing import Standing
    from reconciler.core.types.state import StoredStatus
    from reconciler.spec.settings import ArenaSettings

app = typer.Typer()
_OF_STANDING = (
    *("rank", "submission_id", "celo_rating", "celo_low", "celo_high", "num_battles", "num_wins", "win_ratio"),
    *("ranking_group", "ineligible_reason", "rating_note", "status", "arena_revision"),
)
_OF_RECORD = ("model_name", "model_repo", "model_size", "developer_uid", "family_friendly_score", "best_throughput")


@app.command()
def leaderboard(
    ctx: typer.Context,
    format: Annotated[Literal["text", "json", "csv"], typer.Option(help="json and csv are for programs.")] = "text",
    repo: Repo = None,
    branch: Branch = None,
) -> None:
    """Rate the submissions on all votes so far, best first."""
    from reconciler.arena.writing import write_csv
    from reconciler.cli.inspecting.records import print_json

    with open_arena(ctx.obj, repo, branch) as (arena, repository):
        settings, entries = repository.settings, repository.status.entries
        standings = arena.standings(settings, entries)
    if format == "text":
        _print([row.unrounded() for row in standings], settings.arena)
        return
    rows = [
        {name: getattr(row, name) for name in _OF_STANDING} | _about(entries.get(row.submission_id))
        for row in standings
    ]
    if format == "json":
        print_json(rows)
    else:
        write_csv((*_OF_STANDING, *_OF_RECORD), rows, utf8_stdout())


def _about(entry: "StoredStatus | None") -> dict[str, object]:
    from reconciler.arena.entrants import described
    from reconciler.core.status.record import model_size

    if entry is None:
        return dict.fromkeys(_OF_RECORD)
    model = described(entry)
    size = model_size(model.model_num_parameters) if model.model_num_parameters else None
    return {name: getattr(model, name, getattr(entry.record, name)) for name in _OF_RECORD} | {"model_size": size}


def _print(standings: Sequence["Standing"], settings: "ArenaSettings") -> None:
    from reconciler.cli.inspecting.tables import plain, print_table, some
    from reconciler.core.types.standing import MAIN_GROUP

    rated = [row for row in standings if row.celo_rating is not None]
    if not rated:
        print("No votes yet. Vote on the dashboard of `reconciler gateway`, or run `reconciler battles import FILE`.")
        return
    header = ("RANK", "ID", "RATING", "95% INTERVAL", "BATTLES", "WINS", "STATUS", "NOTES")
    for group, rows in groupby(rated, lambda row: row.ranking_group):
        if group != MAIN_GROUP:
            print("\nThese never met those above, so the ratings do not compare:")
        print_table(header, map(_cells, rows), spare=("WINS", "STATUS"))
    notes = []
    if new := [row.submission_id for row in standings if row.celo_rating is None]:
        notes.append(f"No battles yet: {some(new)}.")
    if any(row.may_rank and row.rank is None for row in rated):
        notes.append(f"A rank takes {settings.eligibility.min_battles:,} battles (arena.eligibility.min_battles).")
    if any(row.rating_note for row in rated):
        notes.append("Where all results went one way, half an upset is assumed, and the true gap may be any wider.")
    if settings.anchor and all(row.submission_id != settings.anchor for row in rated):
        notes.append(f"The anchor, {settings.anchor}, has no battles, so the mean is {settings.anchor_rating:g}.")
    if notes:
        print(plain("\n" + "\n".join(notes)))


def _cells(row: "Standing") -> list[str]:
    from reconciler.core.types.standing import win_percent

    return [
        str(row.rank or ""),
        row.submission_id,
        f"{row.celo_rating:.0f}",
        f"{row.celo_low:.0f} to {row.celo_high:.0f}",
        f"{row.num_battles:,}",
        win_percent(row.num_wins, row.num_battles),
        row.status or "",
        ", ".join(filter(None, (row.ineligible_reason, row.rating_note))),
    ]
