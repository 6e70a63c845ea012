"""Messages for a Slack-compatible incoming webhook."""

import html
from collections import Counter
from collections.abc import Sequence

from reconciler.notify import Change
from reconciler.notify.outbox import CAPACITY, Pace
from reconciler.notify.posting import post
from reconciler.spec.route import route_of

URL = "RECONCILER_SLACK_URL"
PACE = Pace(batch=CAPACITY, seconds=1, max_seconds=60)
MAX_LINES = 10
MAX_DETAIL = 300


def send(url: str, fleet: str, changes: Sequence[Change]) -> None:
    post(url, {"text": message(fleet, changes)}, f"Check {URL}.")


def message(fleet: str, changes: Sequence[Change]) -> str:
    """One message for any number of changes. When not all fit, failures are shown first."""
    if len(changes) <= MAX_LINES:
        return "\n".join(f"{_code(fleet)} {_line(change)}" for change in changes)
    counts = ", ".join(f"{count} {event}" for event, count in Counter(change.event for change in changes).items())
    shown = sorted(changes, key=lambda change: not change.is_bad)[:MAX_LINES]
    return "\n".join([f"{_code(fleet)} {counts}", *map(_line, shown), f"and {len(changes) - MAX_LINES} more"])


def _line(change: Change) -> str:
    record = change.after
    word = change.event if change.event in ("unhealthy", "recovered") else record.status
    reason = f" ({record.reason})" if change.event in ("failed", "progress") else ""
    line = f"{_code(record.submission_id)} {word}{reason} at {record.source_commit[:7]}"
    return f"{line}: {_code(change.detail)}" if change.is_bad or route_of(record.submission_id) else line


def _code(text: str) -> str:
    """The first line of `text` as inline code that can mention no one and link nowhere.

    Slack's mentions and links need `<`. Mattermost and others also take a bare @name, and a backtick ends code.
    """
    line = text.strip().partition("\n")[0][:MAX_DETAIL].replace("`", "'").replace("@", "@\N{ZERO WIDTH SPACE}")
    return f"`{html.escape(' '.join(line.split()), quote=False)}`"
