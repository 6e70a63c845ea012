"""Notifications of committed transitions, to Slack and GitHub."""

from dataclasses import dataclass

from reconciler.core.serving.health import RECOVERED, UNHEALTHY
from reconciler.core.types.record import Record
from reconciler.spec.settings import Event


@dataclass(frozen=True)
class Change:
    """A submission's record, or a route's summary, before and after one commit."""

    before: Record | None
    after: Record

    @property
    def event(self) -> Event | None:
        """The event that this change amounts to, or None if only a detail changed."""
        old, new = self.before, self.after
        was_unhealthy = bool(old and old.unhealthy)
        if new.unhealthy and not was_unhealthy:
            return "unhealthy"
        same_service = old and old.serving and new.serving and old.serving.name == new.serving.name
        if was_unhealthy and not new.unhealthy and (new.reason == RECOVERED or same_service):
            return "recovered"
        if old and (old.status, old.reason, old.source_commit) == (new.status, new.reason, new.source_commit):
            return "progress" if new.reason == "Canary" and old.message != new.message else None
        if new.status == "failed":
            return "failed"
        if new.status == "pending" or new.reason in (UNHEALTHY, "Suspended", "PruneHeld"):
            return "progress"
        if new.status == "deployed":
            return "deployed"
        return "stopped" if old and old.status != new.status else "progress"

    @property
    def is_bad(self) -> bool:
        return self.event in ("failed", "unhealthy")

    @property
    def detail(self) -> str:
        if self.event == "unhealthy":
            return self.after.unhealthy or ""
        return "It answers again." if self.event == "recovered" else self.after.message
