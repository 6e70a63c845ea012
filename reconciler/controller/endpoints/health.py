"""What the kubelet's probes are told."""

import time
from dataclasses import dataclass, field

from reconciler.faults import Fault

# Every call has a time-out, and git's is the longest. A loop that is silent for this long is stuck.
STUCK_SECONDS = 1800
STANDING_BY = ("NotLeader", "LeaseHeld")


def reason_of(fault: Fault | OSError) -> str:
    return fault.reason if isinstance(fault, Fault) else type(fault).__name__


@dataclass
class Health:
    """Alive while the loop turns, whatever it meets. Ready while it leads or stands by to."""

    _due: float = field(default_factory=time.monotonic)
    _ready: tuple[bool, str] = (False, "starting")

    def resting(self, seconds: float) -> None:
        self._due = time.monotonic() + seconds

    def passed(self) -> None:
        self._ready = True, "leading"

    def failed(self, fault: Fault | OSError) -> None:
        reason = reason_of(fault)
        self._ready = (True, "standing by") if reason in STANDING_BY else (False, reason)

    def answer(self, path: str) -> tuple[int, str]:
        alive = time.monotonic() < self._due + STUCK_SECONDS
        answers = {"/healthz": (alive, "ok" if alive else "stuck"), "/readyz": self._ready}
        if path not in answers:
            return 404, "not found"
        fine, text = answers[path]
        return 200 if fine else 503, text
