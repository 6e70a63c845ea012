"""Puts to sleep the workloads that have been idle for their time, and those whose GPUs another is waiting for."""

from collections.abc import Iterable, Iterator

from reconciler.core.budget.admission import Budget
from reconciler.core.sleep.waking import needed_awake, noting
from reconciler.core.snapshot import Snapshot
from reconciler.core.types.claims import NO_GPU_MEMORY, IdleClaim
from reconciler.core.types.refs import WorkloadRef
from reconciler.core.types.sleep import Sleep
from reconciler.core.types.step import Step, Wait, found


def rest_idle(snapshot: Snapshot, budget: Budget, steps: Iterable[Step]) -> Iterator[tuple[str, Step]]:
    """The longest idle gives way first. This only writes the note: `waking.py` lets the workload go."""
    awake, is_short = needed_awake(steps), _is_short_of_memory(snapshot)
    for name, seconds in sorted(snapshot.idle.items(), key=lambda each: (-each[1], each[0])):
        allowed = max(each.submission.serving.idle_seconds for each in snapshot.promoted_on[name])
        if name not in awake and (budget.claim(IdleClaim(name)) or seconds >= allowed or is_short):
            is_short = False
            yield name, noting(snapshot, Sleep(name, "asleep", snapshot.now)) + found(wait=Wait("going to sleep"))


def _is_short_of_memory(snapshot: Snapshot) -> bool:
    """Whether a backend with no budget has refused a wake, and no workload is making room for it yet."""
    world = snapshot.world
    errors = (
        world.apply_errors.get(WorkloadRef(name)) for name, each in snapshot.sleeps.items() if each.state == "waking"
    )
    is_refused = any(error and error.reason == NO_GPU_MEMORY for error in errors)
    return is_refused and not snapshot.sleeps.keys() & world.workloads.keys()
