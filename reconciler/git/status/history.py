"""The audit log: how transitions are written into commit messages, and read back from them."""

import os
import re
import tempfile
import textwrap
import time
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from reconciler.core.arena.retirement import BY_AGE, BY_BATTLES, RETIRING
from reconciler.core.types.record import Record
from reconciler.git.plumbing.mirror import Mirror

_TRAILERS = ("Submission", "Status", "Reason", "Source-Commit")
_TRANSITION = re.compile("".join(rf"^{name}: ([\w.~%-]*)\n" for name in _TRAILERS), re.MULTILINE)
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_RETIREMENT = (RETIRING, BY_BATTLES, BY_AGE)
_UNPROMPTED = ("Unhealthy", "Recovered", "Restarting", *_RETIREMENT)


@dataclass(frozen=True)
class Transition:
    """One change of a submission's status, as read from the audit log.

    `commit` is the status commit. `caused_by` is the source commit, if that commit caused the change. `author`,
    `author_email` and `subject` describe `caused_by`.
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


def commit_message(records: Sequence[Record], updated: Sequence[Record] = ()) -> str:
    """The message of a status commit, with trailers for each transition in `records`.

    `updated` are records with new figures but no transition. Only ids and the controller's own words go in, so nothing
    that a user typed can pass for a trailer.
    """
    subject = "; ".join(map(headline, records))
    if len(records) > 1 and len(subject) > 100:
        counts = Counter(record.status for record in records)
        subject = f"{len(records)} submissions: " + ", ".join(f"{count} {status}" for status, count in counts.items())
    if not records:
        subject = f"{updated[0].submission_id if len(updated) == 1 else f'{len(updated)} submissions'}: record updated"
    values = [(record.submission_id, record.status, record.reason, record.source_commit) for record in records]
    trailers = "".join(f"{name}: {value}\n" for row in values for name, value in zip(_TRAILERS, row, strict=True))
    trailers += "".join(f"Submission: {r.submission_id}\nSource-Commit: {r.source_commit}\n" for r in updated)
    retired = (r for r in records if r.reason in _RETIREMENT)
    body = "".join(f"{textwrap.fill(f'{r.submission_id}: {r.message}', 72)}\n\n" for r in retired)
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
    authors = _authors(mirror, {transition.caused_by for transition in found if transition.caused_by})
    return [replace(each, **authors[each.caused_by]) if each.caused_by in authors else each for each in found]


def commit_at(mirror: Mirror, tip: str, seconds: float) -> str | None:
    """The commit that the branch was at, at the Unix time `seconds`, going by commit dates."""
    if seconds >= time.time():
        return tip
    return mirror.run("rev-list", "-1", "--first-parent", f"--min-age={max(0, int(seconds))}", tip) or None


def commit_timestamp(mirror: Mirror, commit: str) -> str:
    return _timestamp(mirror.run("log", "-1", "--no-show-signature", "--format=%ct", commit))


def _timestamp(seconds: str) -> str:
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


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
        timestamp = _timestamp(seconds)
        for key, status, reason, source in _TRANSITION.findall(entry):
            if id in (None, key):
                caused = reason not in _UNPROMPTED and settled.get(key) != source
                goes_on = caused and (status == "pending" or reason == "PruneHeld")
                settled[key] = None if goes_on else source
                cause = source if caused and source else None
                yield int(seconds), Transition(timestamp, key, status, reason, source, commit, cause)


def _authors(mirror: Mirror, commits: Set[str]) -> dict[str, dict[str, str]]:
    """The author and subject of each commit. Commits that the mirror lacks, as after a force push, are left out."""
    if not (names := list(filter(_COMMIT.fullmatch, commits))):
        return {}
    with tempfile.TemporaryFile() as listing:
        listing.write("".join(f"{name}\n" for name in names).encode())
        listing.seek(0)
        options = ("--no-walk", "--ignore-missing", "--stdin", "--encoding=UTF-8", "-z", "--format=%H%n%an%n%ae%n%s")
        log = mirror.run("log", *options, stdin=listing)
    rows = (entry.split("\n", 3) for entry in os.fsencode(log).decode(errors="replace").split("\0") if entry)
    return {
        commit: {"author": name, "author_email": email, "subject": subject} for commit, name, email, subject in rows
    }
