"""The audit log: how transitions are written into commit messages, and read back from them."""

import re
import textwrap
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from reconciler.core.arena.retirement import BY_AGE, BY_BATTLES, RETIRING
from reconciler.core.types.record import Record, timestamp_of
from reconciler.core.types.routes import RouteRecord
from reconciler.git.plumbing.mirror import Mirror
from reconciler.git.source.provenance import provenance_of
from reconciler.spec.route import in_words, route_id

_TRAILERS = ("Submission", "Status", "Reason", "Source-Commit")
_TRANSITION = re.compile(
    r"^(Submission|Route): ([\w.~%-]*)\nStatus: (\w*)\nReason: (\w*)\nSource-Commit: (\w*)\n(?:Traffic: (.*)\n)?",
    re.MULTILINE,
)
_RETIREMENT = (RETIRING, BY_BATTLES, BY_AGE)
_OF_CANARIES = ("Canary", "Promoted", "RolledBack", "TooLittleTraffic", "Inconclusive", "Aborted")
_UNPROMPTED = ("Unhealthy", "Recovered", "Restarting", *_RETIREMENT)


@dataclass(frozen=True)
class Transition:
    """One change of a submission's or a route's status, as read from the audit log.

    `commit` is the status commit. `caused_by` is the source commit, if that commit caused the change. The fields
    from `author` to `reviewed_by` describe `caused_by`. A route has its `route_id` here, and `traffic` says its split.
    """

    timestamp: str
    submission_id: str
    status: str
    reason: str
    source_commit: str
    commit: str
    caused_by: str | None
    author: str | None = None
    author_email: str | None = None
    subject: str | None = None
    authors: tuple[str, ...] = ()
    pull_request: int | None = None
    reviewed_by: tuple[str, ...] = ()
    traffic: str | None = None


def commit_message(
    records: Sequence[Record], updated: Sequence[Record] = (), routes: Sequence[RouteRecord] = ()
) -> str:
    """The message of a status commit, with trailers for each transition in `records` and `routes`.

    `updated` are records with new figures but no transition. Only ids and the controller's own words go in, so nothing
    that a user typed can pass for a trailer.
    """
    moved = [*records, *(route.summary for route in routes)]
    subject = "; ".join(map(headline, moved))
    if len(moved) > 1 and len(subject) > 100:
        counts = ", ".join(f"{count} {status}" for status, count in Counter(record.status for record in moved).items())
        subject = f"{len(moved)} submissions{' and routes' * bool(routes)}: {counts}"
    if not moved:
        subject = f"{updated[0].submission_id if len(updated) == 1 else f'{len(updated)} submissions'}: record updated"
    values = [(record.submission_id, record.status, record.reason, record.source_commit) for record in records]
    trailers = "".join(f"{name}: {value}\n" for row in values for name, value in zip(_TRAILERS, row, strict=True))
    trailers += "".join(f"Submission: {r.submission_id}\nSource-Commit: {r.source_commit}\n" for r in updated)
    for route in routes:
        trailers += f"Route: {route.name}\nStatus: {route.status}\nReason: {route.reason}\n"
        trailers += f"Source-Commit: {route.source_commit}\n"
        trailers += f"Traffic: {in_words(route.split.weights)}\n" if route.split else ""
    explained = (r for r in moved if r.reason in (*_RETIREMENT, *_OF_CANARIES))
    body = "".join(f"{textwrap.fill(f'{r.submission_id}: {r.message}', 72)}\n\n" for r in explained)
    return f"{subject}\n\n{body}{trailers}"


def is_transition(old: Record | None, new: Record) -> bool:
    """Whether a record changed in a way that the audit log lists, and not just in its figures."""
    said = ("timestamp", "status", "reason", "source_commit")
    return old is None or any(getattr(old, name) != getattr(new, name) for name in said)


def headline(record: Record) -> str:
    """A record's id, status and reason in one line."""
    plain = record.reason.lower() == record.status or record.reason == "FileDeleted"
    return f"{record.submission_id}: {record.status}" + ("" if plain else f" ({record.reason})")


def transitions(mirror: Mirror, tip: str, id: str | None, since: float | None, until: float | None) -> list[Transition]:
    """The transitions of one submission or of all, oldest first. `since` and `until` are both inclusive."""
    found = [
        transition
        for seconds, transition in _recorded(mirror, tip, id)
        if (since is None or seconds >= since) and (until is None or seconds <= until)
    ]
    causes = provenance_of(mirror, {transition.caused_by for transition in found if transition.caused_by})
    return [replace(each, **vars(causes[each.caused_by])) if each.caused_by in causes else each for each in found]


def commit_at(mirror: Mirror, tip: str, seconds: float) -> str | None:
    """The commit that the branch was at, at the Unix time `seconds`, going by commit dates."""
    if seconds >= time.time():
        return tip
    return mirror.run("rev-list", "-1", "--first-parent", f"--min-age={max(0, int(seconds))}", tip) or None


def commit_timestamp(mirror: Mirror, commit: str) -> str:
    return timestamp_of(int(mirror.run("log", "-1", "--no-show-signature", "--format=%ct", commit)))


def _recorded(mirror: Mirror, tip: str, id: str | None) -> Iterator[tuple[int, Transition]]:
    """Yields each transition in the log with its Unix time.

    A source commit counts as the cause of its submission's transitions until the submission settles. Later events, such
    as a crash, have no cause.
    """
    paths = [f":(literal)status/{id}.yaml", f":(literal)status/loop/{id}.json"] if id else ["status"]
    options = ("--reverse", "--date-order", "--full-history", "-z", "--format=%H %ct%n%(trailers:only)")
    settled: dict[str, str | None] = {}
    for entry in filter(None, mirror.run("log", *options, tip, "--", *paths).split("\0")):
        commit, _, seconds = entry.partition("\n")[0].partition(" ")
        timestamp = timestamp_of(int(seconds))
        for kind, name, status, reason, source, traffic in _TRANSITION.findall(entry):
            key = route_id(name) if kind == "Route" else name
            if id in (None, key):
                caused = reason not in _UNPROMPTED and settled.get(key) != source
                goes_on = caused and (status == "pending" or reason in ("PruneHeld", "InUse"))
                settled[key] = None if goes_on else source
                cause = source if caused and source else None
                yield (
                    int(seconds),
                    Transition(timestamp, key, status, reason, source, commit, cause, traffic=traffic or None),
                )
