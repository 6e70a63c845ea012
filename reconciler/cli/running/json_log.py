"""The controller's log for a log collector: one JSON object per line, on stderr."""

import json
import sys
from collections.abc import Sequence
from datetime import UTC, datetime

from reconciler.cli.running.sleeping import SleepChanges
from reconciler.controller.endpoints.health import STANDING_BY, reason_of
from reconciler.core.decide import Decision
from reconciler.faults import Fault
from reconciler.notify import Change
from reconciler.redaction import redact


class JsonLog:
    """Logs the controller's events as JSON. A fault that repeats is logged once."""

    def __init__(self) -> None:
        self._fault: str | None = None
        self._sleeps = SleepChanges()

    def committed(self, changes: Sequence[Change]) -> None:
        for change in changes:
            if event := change.event:
                record = change.after
                fields = {"submission": record.submission_id, "event": event, "status": record.status}
                fields |= {"reason": record.reason, "source_commit": record.source_commit}
                self.tell(change.detail, "warning" if change.is_bad else "info", stage=record.stage, **fields)

    def passed(self, decision: Decision) -> None:
        if self._fault:
            self._fault = None
            self.note("the loop is working again")
        for workload, state, message in self._sleeps.of(decision):
            level = "warning" if state == "no room" else "info"
            self.tell(message or f"{workload} is {state}", level, workload=workload, state=state)

    def failed(self, fault: Fault | OSError) -> None:
        if str(fault) != self._fault:
            self._fault, reason = str(fault), reason_of(fault)
            self.tell(self._fault, "info" if reason in STANDING_BY else "error", reason=reason)

    def warn(self, warning: str) -> None:
        self.tell(warning, "warning")

    def note(self, note: str) -> None:
        self.tell(note)

    def tell(self, message: str, level: str = "info", **fields: str | None) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        # In one write, since several threads log.
        sys.stderr.write(json.dumps({"time": now, "level": level, "message": redact(message)} | fields) + "\n")
