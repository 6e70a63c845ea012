"""What a route needs of the submissions that it is to move to."""

from reconciler.core.digests import contender, digest
from reconciler.core.snapshot import Snapshot
from reconciler.core.types.routes import Split
from reconciler.spec.route import Blend, Route


def not_deployed(snapshot: Snapshot, to: Blend) -> str | None:
    """The first target that does not serve what its file asks for."""
    return next((id for id in to if not _is_deployed(snapshot, id)), None)


def other_task(snapshot: Snapshot, route: Route, split: Split | None) -> str | None:
    """A complaint if the route would change its task, which no client could follow."""
    wanted = [each for id in route.to if (each := snapshot.desired.submissions.get(id))]
    serving = [old.submission for id in (split.stable if split else ()) if (old := snapshot.promotions.get(id))]
    if not wanted or not serving or wanted[0].task == serving[0].task or (split and split.stable == route.to):
        return None
    tasks = f"{wanted[0].id} has task: {wanted[0].task}, and the route serves task: {serving[0].task}."
    return f"{tasks} Give the new task a route of another name."


def revisions_of(snapshot: Snapshot, to: Blend) -> str:
    """A digest of the servers and the sampling that answer for the targets now."""
    promotions = filter(None, map(snapshot.promotions.get, to))
    return digest([(each.plan.name, contender(each.submission, each.plan.artifact)) for each in promotions])


def inputs_of(snapshot: Snapshot, route: Route) -> str:
    """What a canary's verdict holds for."""
    return digest(dict(route.to), route.canary, revisions_of(snapshot, route.to))


def serving_digest(snapshot: Snapshot, blend: Blend) -> str:
    return digest(dict(blend), revisions_of(snapshot, blend))


def is_way_back(snapshot: Snapshot, split: Split, to: Blend) -> bool:
    """Whether `to` is what the last canary replaced, unchanged since. That has had all traffic, and needs no trial."""
    verdict = split.verdict
    return verdict is not None and verdict.reason == "Promoted" and verdict.inputs == serving_digest(snapshot, to)


def _is_deployed(snapshot: Snapshot, id: str) -> bool:
    file, entry, address = (
        snapshot.desired.submissions.get(id),
        snapshot.entries.get(id),
        snapshot.world.addresses.get(id),
    )
    if not (file and entry and address and address.promotion) or file.state != "active":
        return False
    workload = snapshot.world.workloads.get(address.promotion.plan.name)
    is_recorded = entry.record.status == "deployed" and entry.state.version == snapshot.desired.versions[id]
    is_asleep = address.promotion.plan.name in snapshot.sleeps
    return is_recorded and (is_asleep or (workload is not None and workload.run.phase == "done"))
