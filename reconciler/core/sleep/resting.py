"""Puts to sleep the workloads that have been idle for their time, and those whose GPUs another is waiting for."""

from collections.abc import Iterator, Set

from reconciler.core.budget.admission import Budget
from reconciler.core.sleep.waking import noting
from reconciler.core.snapshot import Snapshot
from reconciler.core.types.claims import IdleClaim
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.step import Step, Wait, found


def rest_idle(snapshot: Snapshot, budget: Budget, awake: Set[str]) -> Iterator[tuple[str, Step]]:
    """The longest idle gives way first. This only writes the note: `waking.py` lets the workload go."""
    for name, seconds in sorted(snapshot.idle.items(), key=lambda each: (-each[1], each[0])):
        allowed = max(each.submission.serving.idle_seconds for each in snapshot.promoted_on[name])
        if name not in awake and (budget.claim(IdleClaim(name)) or seconds >= allowed):
            yield name, noting(snapshot, Sleep(name, "asleep", snapshot.now)) + found(wait=Wait("going to sleep"))
