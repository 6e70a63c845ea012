"""Renders the fleet as Markdown tables, for whoever browses the status branch."""

from collections.abc import Mapping

from reconciler import markdown
from reconciler.core.types.record import Record
from reconciler.core.types.routes import RouteRecord
from reconciler.core.types.standing import MAIN_GROUP, points, win_percent
from reconciler.core.types.state import StoredStatus
from reconciler.spec.route import in_words

_HEADER = ("Submission", "Status", "Reason", "Model", "Size", "Serving", "Since (UTC)")
_RATED_HEADER = ("Submission", "Status", "Rating", "95% interval", "Battles", "Wins", "Win ratio", "Group", "Notes")
_TOP = "# Fleet status\n\nWritten by the loop. To change the fleet, edit `submissions/`.\n\n"
_RATINGS = "\n## Ratings\n\nEach as it was last recorded. `reconciler leaderboard` has them as they are now.\n\n"


class Overview:
    """Renders the status branch's overview page. It caches its rows, since a commit changes few of them."""

    def __init__(self) -> None:
        self._rows: dict[str, tuple[Record, str]] = {}

    def render(self, entries: Mapping[str, StoredStatus], routes: Mapping[str, RouteRecord]) -> str:
        rows = {}
        for id in sorted(entries, key=lambda id: (entries[id].record.status == "torndown", id)):
            record, known = entries[id].record, self._rows.get(id)
            rows[id] = known if known and known[0] is record else (record, _row(record))
        self._rows = rows
        fleet = markdown.table(_HEADER, ()) + "".join(row for _, row in rows.values())
        return (
            _TOP
            + fleet
            + _routes(routes)
            + _ratings([record for record, _ in rows.values() if record.celo_rating is not None])
        )


def _routes(routes: Mapping[str, RouteRecord]) -> str:
    rows = [
        (name, each.status, each.reason, in_words(each.split.weights) if each.split else "", each.timestamp)
        for name, each in sorted(routes.items())
        if each.status != "torndown"
    ]
    cells = [[*map(markdown.escape, row), since.replace("T", " ").rstrip("Z")] for *row, since in rows]
    return (
        "\n## Routes\n\n" + markdown.table(("Route", "Status", "Reason", "Traffic", "Since (UTC)"), cells)
        if rows
        else ""
    )


def _ratings(records: list[Record]) -> str:
    records.sort(key=lambda r: (r.ranking_group != MAIN_GROUP, r.ranking_group or "", -(r.celo_rating or 0)))
    rows = [
        (
            *(r.submission_id, r.status, points(r.celo_rating or 0)),
            f"{points(r.celo_low or 0)} to {points(r.celo_high or 0)}",
            *(f"{r.num_battles or 0:,}", f"{r.num_wins or 0:,}", win_percent(r.num_wins or 0, r.num_battles or 0)),
            r.ranking_group or "",
            ", ".join(filter(None, (r.ineligible_reason, r.rating_note))),
        )
        for r in records
    ]
    return _RATINGS + markdown.table(_RATED_HEADER, [list(map(markdown.escape, row)) for row in rows]) if rows else ""


def _row(record: Record) -> str:
    link = f"[{markdown.escape(record.submission_id)}]({record.submission_id.replace('%', '%25')}.yaml)"
    serving = record.serving.revision[:12] if record.serving else ""
    if record.serving and record.serving.model_repo not in (None, record.model_repo):
        serving += f" of {record.serving.model_repo}"
    cells = (record.status, record.reason, record.model_repo or "", record.model_size or "", serving)
    return markdown.row([link, *map(markdown.escape, cells), record.timestamp.replace("T", " ").rstrip("Z")])
