"""Reads the leaderboard beside the passes, so that a slow database never holds one up."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from reconciler.arena.access import Arena, NoDatabase
from reconciler.core.arena.retirement import lost_battles
from reconciler.core.types.state import StoredStatus
from reconciler.core.types.world import Reading
from reconciler.faults import Fault
from reconciler.spec.settings import Settings

# A fit of many battles takes seconds, and votes never stop coming.
REST_PER_BUSY_SECOND = 20
AWAIT_SECONDS = 30


class Ratings(Protocol):
    awaited: bool

    @property
    def failing(self) -> bool: ...

    def follow(self, settings: Settings, entries: Mapping[str, StoredStatus]) -> Reading | None:
        """The latest reading for just these. If there is none and one is on its way, `awaited` is set."""


class NoRatings:
    awaited = failing = False

    def follow(self, settings: Settings, entries: Mapping[str, StoredStatus]) -> Reading | None:
        return None


@dataclass
class _Read:
    settings: Settings
    entries: Mapping[str, StoredStatus]
    began: float
    ended: float | None = None
    reading: Reading | None = None


class ThreadRatings:
    def __init__(self, arena: Arena, wake: Callable[[], None], warn: Callable[[str], None]) -> None:
        self._arena, self._wake, self._warn = arena, wake, warn
        self._latest: _Read | None = None
        self._finished: _Read | None = None
        self._problem: str | None = None
        self.awaited = False

    @property
    def failing(self) -> bool:
        return self._problem is not None

    def follow(self, settings: Settings, entries: Mapping[str, StoredStatus]) -> Reading | None:
        self.awaited = False
        try:
            unused = self._arena.is_unused(settings)
        except Fault as fault:
            unwanted = isinstance(fault, NoDatabase) and not settings.arena.retire.is_on
            self._report(None if unwanted else fault.message)
            return None
        if unused:
            return self._checked(settings, entries, Reading(time.time(), {}))
        latest, now = self._latest, time.monotonic()
        if latest and latest.ended is not None:
            self._finished = latest
        done = self._finished
        fits = done is not None and done.entries is entries and done.settings.arena == settings.arena
        if latest is done and not (done and fits and now < self._due(done)):
            latest = self._latest = _Read(settings, entries, now)
            threading.Thread(target=self._read, args=(latest,), name="ratings", daemon=True).start()
        if done and fits:
            return done.reading
        # While it is down, nothing waits for it.
        self.awaited = latest is not None and now < latest.began + AWAIT_SECONDS and not (done and not done.reading)
        return None

    def _due(self, done: _Read) -> float:
        ended = done.ended or 0
        return ended + max(done.settings.loop.poll_seconds, min(REST_PER_BUSY_SECOND * (ended - done.began), 60))

    def _read(self, read: _Read) -> None:
        at, before = time.time(), self._finished
        try:
            standings = {row.submission_id: row for row in self._arena.standings(read.settings, read.entries)}
            read.reading = self._checked(read.settings, read.entries, Reading(at, standings))
        except Exception as error:  # whatever it is, the rest of the loop goes on
            self._report(error.message if isinstance(error, Fault) else f"rating failed: {error!r}")
        read.ended = time.monotonic()
        if self.awaited or (read.reading and not (before and before.reading and before.reading.standings == standings)):
            self._wake()

    def _checked(self, settings: Settings, entries: Mapping[str, StoredStatus], reading: Reading) -> Reading:
        self._report(lost_battles(settings, entries, reading))
        return reading

    def _report(self, problem: str | None) -> None:
        if problem and problem != self._problem:
            self._warn(f"{problem.rstrip('.')}. Until that is mended, nobody is retired.")
        self._problem = problem
