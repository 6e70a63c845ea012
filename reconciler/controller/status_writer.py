"""The loop's way to the status branch: no secret goes in, and listeners hear of what was really committed."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from reconciler.core.types.routes import RouteRecord
from reconciler.core.types.state import StoredStatus
from reconciler.git.repository import Repository
from reconciler.notify import Change
from reconciler.redaction import redact

Listener = Callable[[Sequence[Change]], None]


class StatusWriter:
    """Commits stored statuses with their secrets redacted, and tells its `listeners` of each commit."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._unconfirmed: list[Change] = []
        self.listeners: list[Listener] = []
        self.fetched_at: float | None = None

    def fetched(self) -> None:
        """Called after each fetch, which may show that a push whose reply was lost has gone through."""
        self.fetched_at = time.monotonic()
        standing = self._repository.status.records if self._unconfirmed else {}
        self._unconfirmed = [each for each in self._unconfirmed if standing.get(each.after.submission_id) == each.after]
        self._announce()

    def record(
        self, changed: Mapping[str, StoredStatus], routes: Mapping[str, RouteRecord]
    ) -> tuple[Mapping[str, StoredStatus], Mapping[str, RouteRecord]]:
        """Returns the entries and the routes' records that were committed."""
        before = self._repository.status
        clean = {id: _redacted(entry) for id, entry in changed.items()}
        # The core sees its own wording differ from the redacted one on every pass, which is no transition.
        written = {id: new for id, new in clean.items() if new == changed[id] or not _same(before.entries.get(id), new)}
        routes = {name: replace(record, message=redact(record.message)) for name, record in routes.items()}
        routes = {name: new for name, new in routes.items() if not _same_route(before.routes.get(name), new)}
        if written or routes:
            self._unconfirmed = [
                *(
                    Change(old.record if (old := before.entries.get(id)) else None, new.record)
                    for id, new in written.items()
                ),
                *(
                    Change(was.summary if (was := before.routes.get(name)) else None, new.summary)
                    for name, new in routes.items()
                ),
            ]
            self._repository.record(written, routes)
            self._announce()
        return written, routes

    def _announce(self) -> None:
        changes, self._unconfirmed = self._unconfirmed, []
        for listener in self.listeners if changes else ():
            listener(changes)


def _same_route(old: RouteRecord | None, new: RouteRecord) -> bool:
    return old is not None and replace(new, timestamp=old.timestamp) == old


def _same(old: StoredStatus | None, new: StoredStatus) -> bool:
    if old is None or old.state != new.state:
        return False
    return replace(new.record, timestamp=old.record.timestamp, timings=old.record.timings) == old.record


def _redacted(entry: StoredStatus) -> StoredStatus:
    """The entry with secrets taken out of the fields that quote logs and errors."""
    record, state = entry.record, entry.state
    texts = ("message", "unhealthy", "safety_error", "profile_error")
    record = replace(record, **{name: redact(text) for name in texts if (text := getattr(record, name))})  # type: ignore[arg-type]
    for name in ("scored", "profiled"):
        if (measure := getattr(state, name)) and measure.failure:
            failure = replace(measure.failure, message=redact(measure.failure.message))
            state = replace(state, **{name: replace(measure, failure=failure)})
    if record.artifact and record.artifact.publish_error:
        record = replace(record, artifact=replace(record.artifact, publish_error=redact(record.artifact.publish_error)))
    if state.incident and state.incident.cause:
        state = replace(state, incident=replace(state.incident, cause=redact(state.incident.cause)))
    return replace(entry, record=record, state=state)
