"""Gives a workload that has stopped taking traffic the time to finish its requests."""

from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.refs import WorkloadRef
from reconciler.core.types.step import NOTHING, Step, Wait, found, needing
from reconciler.core.types.world import Workload

# Until every gateway has seen the change, an idle workload may still be sent a request.
NOTICE_SECONDS = 2


def draining_workload(snapshot: Snapshot, subject: Subject) -> str | None:
    """The name of the workload that took traffic before the promoted one, while it drains."""
    promotion = subject.promotion
    if promotion is None or (workload := snapshot.world.workloads.get(promotion.superseded or "")) is None:
        return None
    return promotion.superseded if _is_draining(snapshot, workload, promotion.at) else None


def drain(snapshot: Snapshot, subject: Subject) -> Step:
    """Needs the superseded workload while it drains."""
    if (name := draining_workload(snapshot, subject)) is None:
        return NOTHING
    return needing(WorkloadRef(name)) + found(wait=Wait("letting the old service finish its requests"))


def drain_all(snapshot: Snapshot, subject: Subject) -> Step:
    """Needs the workloads of a submission that is taken down, until its address is gone and they have drained."""
    if subject.address:
        return needing(*map(WorkloadRef, (*subject.workloads, *subject.shared)))
    if not subject.was_in("stop"):
        return NOTHING
    since = subject.state.since
    # A shared workload that others stay on does not stop, so there is nothing to wait for.
    ending = {
        **subject.workloads,
        **{name: each for name, each in subject.shared.items() if name not in snapshot.promoted_on},
    }
    return needing(*(WorkloadRef(name) for name, each in ending.items() if _is_draining(snapshot, each, since)))


def _is_draining(snapshot: Snapshot, workload: Workload, since: float) -> bool:
    seconds = snapshot.settings.loop.drain_seconds
    seconds = min(seconds, NOTICE_SECONDS) if workload.idle else seconds
    return workload.run.phase == "done" and since <= snapshot.now < since + seconds
