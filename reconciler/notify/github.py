"""GitHub commit statuses. A source commit gets one for all that it changed, so a large merge costs little."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from reconciler.core.types.record import Record
from reconciler.notify import Change
from reconciler.notify.outbox import Pace
from reconciler.notify.posting import post

TOKEN, API_URL = "RECONCILER_GITHUB_TOKEN", "GITHUB_API_URL"
PUBLIC_API = "https://api.github.com"
# GitHub allows 500 such writes an hour.
PACE = Pace(batch=1, seconds=1, max_seconds=8)
MAX_DESCRIPTION = 140


@dataclass(frozen=True)
class CommitStatus:
    repository: str
    commit: str
    state: Literal["pending", "success", "failure"]
    description: str


def headers_for(token: str) -> dict[str, str]:
    return {
        "Authorization": f"Bearer {token}",
        "Accept": "application/vnd.github+json",
        "X-GitHub-Api-Version": "2022-11-28",
    }


def send(api: str, token: str, fleet: str, statuses: Sequence[CommitStatus]) -> None:
    headers = headers_for(token)
    advice = f"Check notify.github.repository, and that {TOKEN} may write its commit statuses."
    for status in statuses:
        body = {"state": status.state, "description": status.description, "context": f"reconciler/{fleet}"}
        post(f"{api.rstrip('/')}/repos/{status.repository}/statuses/{status.commit}", body, advice, headers)


def statuses(repository: str, changes: Sequence[Change], records: Iterable[Record]) -> list[CommitStatus]:
    """The new status of each commit whose status `changes` alter. `records` are all that the fleet has now."""
    now: defaultdict[str, dict[str, Record]] = defaultdict(dict)
    for record in records:
        now[record.source_commit][record.submission_id] = record
    # A commit that a submission has left is revisited only if it was waiting, or a failure would turn green.
    touched = {change.after.source_commit for change in changes}
    touched |= {c.before.source_commit for c in changes if c.before and c.before.status == "pending"}
    changed = {change.after.submission_id for change in changes}
    found = []
    for commit in sorted(touched):
        before = [record for id, record in now[commit].items() if id not in changed]
        before += [c.before for c in changes if c.before and c.before.source_commit == commit]
        status = _status(repository, commit, now[commit].values())
        if status != _status(repository, commit, before):
            found.append(status)
    return found


def _status(repository: str, commit: str, of: Iterable[Record]) -> CommitStatus:
    records = sorted(of, key=lambda record: record.submission_id)
    state: Literal["pending", "success", "failure"] = "success"
    if failed := [record for record in records if record.status == "failed"]:
        first, count = failed[0], f"{len(failed)} of {len(records)} failed. " * (len(records) > 1)
        state, text = "failure", f"{count}{first.submission_id}: {first.reason}: {first.message}"
    elif any(record.status == "pending" for record in records):
        only = f"{records[0].submission_id}: {records[0].reason}"
        state, text = "pending", only if len(records) == 1 else f"Rolling out {len(records)} submissions"
    elif len(records) > 3:
        text = f"{len(records)} submissions: {', '.join(sorted({record.status for record in records}))}"
    else:
        text = "; ".join(f"{r.submission_id}: {r.status}" for r in records) or "Superseded by a later commit"
    # GitHub refuses characters that take four bytes.
    text = "".join(character for character in " ".join(text.split()) if ord(character) < 2**16)
    return CommitStatus(repository, commit, state, text[:MAX_DESCRIPTION])
