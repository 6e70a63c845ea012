"""Hands committed transitions to the receivers that the settings and the environment name."""

import os
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from reconciler.git.repository import Repository
from reconciler.notify import Change, github, slack
from reconciler.notify.outbox import Outbox, Pace
from reconciler.spec.settings import Settings

if TYPE_CHECKING:
    from reconciler.backends.kubernetes.client.events import Events

FAREWELL_SECONDS = 3
# Slow enough to leave the API server to the rollouts.
EVENTS_PACE = Pace(batch=1, seconds=0.05, max_seconds=0.1)


class Notifier:
    def __init__(self, repository: Repository, name: Callable[[Settings], str], warn: Callable[[str], None]) -> None:
        self._repository, self._name, self._warn = repository, name, warn
        self._warn_once = cache(warn)
        self.outboxes: dict[str, Outbox[Any]] = {}
        self._fleet = ""

    def committed(self, changes: Sequence[Change]) -> None:
        if (settings := self._repository.fleet.settings) is None:
            return
        self._fleet, notify = self._name(settings), settings.notify
        if url := os.environ.get(slack.URL, "").strip():
            wanted = {(c.after.submission_id, c.event): c for c in changes if c.event in notify.slack.events}
            self._outbox("slack", lambda batch: slack.send(url, self._fleet, batch), slack.PACE).put(wanted)
        if notify.github.repository:
            self._to_github(notify.github.repository, changes)
        if settings.backend == "kubernetes" and notify.kubernetes_events:
            namespace = settings.kubernetes.namespace
            events = {(c.after.submission_id, c.event): (namespace, self._fleet, c) for c in changes if c.event}
            self._outbox("events", partial(_create_events, cache(_events_in)), EVENTS_PACE).put(events)

    def close(self) -> None:
        deadline = time.monotonic() + FAREWELL_SECONDS
        for outbox in self.outboxes.values():
            outbox.hurry()
        for outbox in self.outboxes.values():
            outbox.join(deadline)

    def _to_github(self, repository: str, changes: Sequence[Change]) -> None:
        if not (token := os.environ.get(github.TOKEN, "").strip()):
            self._warn_once(f"notify.github.repository is set but {github.TOKEN} is not, so commits get no status")
            return
        api = os.environ.get(github.API_URL) or github.PUBLIC_API
        records = (entry.record for entry in self._repository.status.entries.values())
        statuses = {status.commit: status for status in github.statuses(repository, changes, records)}
        self._outbox("github", lambda batch: github.send(api, token, self._fleet, batch), github.PACE).put(statuses)

    def _outbox(self, name: str, send: Callable[[Sequence[Any]], None], pace: Pace) -> Outbox[Any]:
        if name not in self.outboxes:
            self.outboxes = self.outboxes | {name: Outbox(name, send, pace, self._warn)}  # a scrape may be reading it
        return self.outboxes[name]


def _events_in(namespace: str, fleet: str) -> "Events":
    from reconciler.backends.kubernetes.client.events import Events

    return Events(namespace, fleet)


def _create_events(events_in: Callable[[str, str], "Events"], batch: Sequence[tuple[str, str, Change]]) -> None:
    for namespace, fleet, change in batch:
        of_health = change.event in ("unhealthy", "recovered")
        reason = str(change.event).capitalize() if of_health else change.after.reason
        events_in(namespace, fleet).create(change.after, reason, change.detail, warning=change.is_bad)
