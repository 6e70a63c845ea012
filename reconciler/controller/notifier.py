"""Sends notifications of committed transitions: to Slack, to GitHub, and as the backend's events."""

import os
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from reconciler.backends.provider import EventRecorder
from reconciler.backends.registry import provider_for
from reconciler.core.placement import Placement
from reconciler.git.repository import Repository
from reconciler.notify import Change, github, outcomes, slack
from reconciler.notify.outbox import Outbox, Pace
from reconciler.notify.pull_requests import PullRequests
from reconciler.spec.settings import Settings

FAREWELL_SECONDS = 3
# Slow enough to leave the API server to the rollouts.
EVENTS_PACE = Pace(batch=1, seconds=0.05, max_seconds=0.1)


class Notifier:
    """Queues each transition for the receivers that the settings and the environment name."""

    def __init__(self, repository: Repository, name: Callable[[Settings], str], warn: Callable[[str], None]) -> None:
        self._repository, self._name, self._warn = repository, name, warn
        self._warn_once = cache(warn)
        self.outboxes: dict[str, Outbox[Any]] = {}
        self._fleet = ""
        self._recorders: dict[Placement, EventRecorder | None] = {}

    def committed(self, changes: Sequence[Change]) -> None:
        if (settings := self._repository.fleet.settings) is None:
            return
        self._fleet, notify = self._name(settings), settings.notify
        if url := os.environ.get(slack.URL, "").strip():
            wanted = {(c.after.submission_id, c.event): c for c in changes if c.event in notify.slack.events}
            self._outbox("slack", lambda batch: slack.send(url, self._fleet, batch), slack.PACE).put(wanted)
        if notify.github.repository:
            self._to_github(notify.github.repository, changes, comments=notify.github.comments)
        if notify.kubernetes_events and (recorder := self._recorder(settings)):
            events = {(c.after.submission_id, c.event): (recorder, c) for c in changes if c.event}
            self._outbox("events", _create_events, EVENTS_PACE).put(events)

    def close(self) -> None:
        deadline = time.monotonic() + FAREWELL_SECONDS
        for outbox in self.outboxes.values():
            outbox.hurry()
        for outbox in self.outboxes.values():
            outbox.join(deadline)

    def _to_github(self, repository: str, changes: Sequence[Change], *, comments: bool) -> None:
        if not (token := os.environ.get(github.TOKEN, "").strip()):
            self._warn_once(f"notify.github.repository is set but {github.TOKEN} is not, so commits get no status")
            return
        api = os.environ.get(github.API_URL) or github.PUBLIC_API
        records = self._repository.status.records.values()
        statuses = {status.commit: status for status in github.statuses(repository, changes, records)}
        self._outbox("github", lambda batch: github.send(api, token, self._fleet, batch), github.PACE).put(statuses)
        if comments and (settled := outcomes.outcomes(changes, records)):
            advice = f"Let {github.TOKEN} write pull requests, or set notify.github.comments to false."
            pull_requests = PullRequests(api, token, repository, advice)
            outbox = self._outbox("github comments", lambda batch: _comment(self._fleet, batch), github.PACE)
            outbox.put({outcome.commit: (pull_requests, outcome) for outcome in settled})

    def _recorder(self, settings: Settings) -> EventRecorder | None:
        if (placement := Placement.of(settings)) not in self._recorders:
            self._recorders[placement] = provider_for(settings.backend).event_recorder(self._fleet, settings)
        return self._recorders[placement]

    def _outbox(self, name: str, send: Callable[[Sequence[Any]], None], pace: Pace) -> Outbox[Any]:
        if name not in self.outboxes:
            self.outboxes = self.outboxes | {name: Outbox(name, send, pace, self._warn)}  # a scrape may be reading it
        return self.outboxes[name]


def _create_events(batch: Sequence[tuple[EventRecorder, Change]]) -> None:
    for recorder, change in batch:
        of_health = change.event in ("unhealthy", "recovered")
        reason = str(change.event).capitalize() if of_health else change.after.reason
        recorder.create(change.after, reason, change.detail, warning=change.is_bad)


def _comment(fleet: str, batch: Sequence[tuple[PullRequests, outcomes.Outcome]]) -> None:
    for pull_requests, outcome in batch:
        outcomes.send(pull_requests, fleet, outcome)
