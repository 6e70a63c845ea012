"""Says where a route stands, and tells a real change of its record from a tick of the counters."""

from dataclasses import dataclass, replace

from reconciler.core.routing.canary import counts_of, figures, too_few
from reconciler.core.routing.evidence import looks_worse
from reconciler.core.routing.targets import inputs_of, not_deployed, other_task
from reconciler.core.snapshot import Snapshot
from reconciler.core.types.record import Status, timestamp_of
from reconciler.core.types.routes import Canary, RouteRecord, Split
from reconciler.core.types.step import Wait
from reconciler.spec.route import Route, in_words, route_id


@dataclass(frozen=True)
class Standing:
    """A route's status, and what it waits for. The wait for a target has none: the target's progress brings a pass."""

    status: Status
    reason: str
    message: str
    wait: Wait | None = None


def standing_of(snapshot: Snapshot, name: str, split: Split | None) -> Standing:
    """Where a route that has a file stands while `split` takes its traffic."""
    now = f"Its traffic goes to {in_words(split.weights)}." if split else "It takes no traffic yet."
    if (route := snapshot.desired.routes.get(name)) is None:
        lines = "\n".join(map(str, snapshot.desired.broken_routes[name][:20]))
        watching = Wait("watching its canary", blocked=True) if split and split.canary else None
        return Standing("failed", "InvalidRoute", f"{lines}\n{now} Mend the file and commit it.", watching)
    if split and split.canary:
        return _of_canary(snapshot, route, split.canary, now)
    verdict = split.verdict if split else None
    if split and split.stable == route.to:
        said = verdict if verdict and not verdict.is_failure else None
        return Standing("deployed", said.reason if said else "Deployed", f"{now} {said.message}" if said else now)
    if verdict and verdict.is_failure and verdict.inputs == inputs_of(snapshot, route):
        advice = "Revert the change or, to try again, change the target or raise its redeploy."
        return Standing("failed", verdict.reason, f"{verdict.message} {now} {advice}")
    if complaint := other_task(snapshot, route, split):
        return Standing("failed", "OtherTask", f"{complaint} {now}")
    if id := not_deployed(snapshot, route.to):
        return Standing("pending", "WaitingForTarget", f"Waiting until {id} is deployed. {now}")
    return Standing("pending", "Moving", f"Moving to {in_words(route.to)}. {now}", Wait("moving its traffic"))


def _of_canary(snapshot: Snapshot, route: Route, canary: Canary, now: str) -> Standing:
    traffic, settings, counts = snapshot.world.traffic, route.canary, counts_of(snapshot, canary)
    step = f"Step {len(canary.steps) + 1} of its canary. {now}"
    running = Standing("pending", "Canary", " ".join([step, *map(figures, canary.steps[-1:])]), Wait(figures(counts)))
    if settings is None or snapshot.now < canary.since + settings.step_seconds:
        return running
    if traffic is None or traffic.at < canary.since + settings.step_seconds:
        # The counters are about to be read, as after a restart. Until then the record says what it said.
        old = snapshot.route_records.get(route.name)
        is_same_step = old and old.status == "pending" and old.split and old.split.canary == canary
        return replace(running, reason=old.reason, message=old.message) if old and is_same_step else running
    if traffic.gap:
        reason, message = "CountersUnreadable", f"{traffic.gap} Nothing is promoted without the counters."
    elif looks_worse(counts):
        cause = "It does worse, but in too few sessions to tell that from one client's trouble."
        reason, message = "Inconclusive", f"{figures(counts)} {cause} Revert, or remove canary to switch anyway."
    elif counts.canary.answered < settings.min_requests:
        reason, message = "TooLittleTraffic", f"{too_few(canary, counts, settings)} It waits for more."
    elif id := not_deployed(snapshot, canary.to):
        reason, message = "WaitingForTarget", f"Waiting until {id} is deployed."
    else:
        return running
    return Standing("pending", reason, f"{message} {step}", Wait(message, blocked=True))


def changed_record(snapshot: Snapshot, name: str, standing: Standing, split: Split | None) -> RouteRecord | None:
    """The route's new record, or None if nothing but the figures in its message have moved."""
    old, route, id = snapshot.route_records.get(name), snapshot.desired.routes.get(name), route_id(name)
    new = RouteRecord(
        name=name,
        status=standing.status,
        reason=standing.reason,
        message=standing.message,
        source_commit=snapshot.desired.source_commits.get(id, ""),
        timestamp=timestamp_of(snapshot.now),
        version=snapshot.desired.versions.get(id, ""),
        to=route.to if route else None,
        split=split,
    )
    has_figures = new.reason in ("TooLittleTraffic", "CountersUnreadable", "Inconclusive")
    if old and replace(new, timestamp=old.timestamp, message=old.message if has_figures else new.message) == old:
        return None
    return new
