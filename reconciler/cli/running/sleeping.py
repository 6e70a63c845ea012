"""Finds in the loop's decisions when a workload goes to sleep or wakes, which no commit tells."""

from collections.abc import Iterator

from reconciler.core.decide import Decision
from reconciler.core.types.actions import Delete, NoteSleep
from reconciler.core.types.refs import SleepRef


class SleepChanges:
    """Tells each change of a workload's state once, though the loop may repeat the action."""

    def __init__(self) -> None:
        self._told: dict[str, tuple[str, str]] = {}

    def of(self, decision: Decision) -> Iterator[tuple[str, str, str]]:
        """Each workload with its new state and a message. A note also ends when a wake fails, or the workload goes."""
        for action in decision.actions:
            match action:
                case NoteSleep(sleep) if self._told.get(sleep.workload) != (sleep.state, sleep.message):
                    self._told[sleep.workload] = sleep.state, sleep.message
                    yield sleep.workload, sleep.state, sleep.message
                case Delete(SleepRef(name)) if self._told.pop(name, None):
                    yield name, "no longer asleep", ""
