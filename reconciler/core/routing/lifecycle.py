"""Takes each route a step towards what its file, or the lack of one, asks for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from reconciler.core.routing import canary as canaries
from reconciler.core.routing.status import Standing, changed_record, standing_of
from reconciler.core.routing.targets import inputs_of, is_way_back, not_deployed, other_task, revisions_of
from reconciler.core.snapshot import Snapshot
from reconciler.core.subjects import looks_like_an_accident
from reconciler.core.types.actions import ApplySplit
from reconciler.core.types.refs import RouteRef
from reconciler.core.types.routes import RouteRecord, Split
from reconciler.core.types.step import Step, Wait, found, needing
from reconciler.spec.route import Route, route_id

_DELETED = Standing("torndown", "FileDeleted", "Its file was deleted.")
_HANDING_OVER = Standing("deployed", "InUse", "Its file is gone. It answers until the submission of its name does.")
_HELD = (
    "Its file is gone, but so are most of the fleet's, which looks like an accident. To remove it, "
    "run sync with --allow-prune, or set prune.allow in reconciler.yaml to a commit that lacks it."
)


@dataclass(frozen=True)
class RouteStep:
    """What a pass does about one route. `record` is None if there is nothing to commit."""

    name: str
    step: Step
    record: RouteRecord | None = None


def step_routes(snapshot: Snapshot, *, guard_holds: bool) -> Iterator[RouteStep]:
    """Steps every route that has a file, a record or an address. `guard_holds` says that submissions are held."""
    desired = snapshot.desired
    files, live = (
        desired.routes.keys() | desired.broken_routes.keys(),
        snapshot.splits.keys() | snapshot.world.splits.keys(),
    )
    is_accident = guard_holds or looks_like_an_accident(len(live - files), len(live))
    for name in sorted(files | live | snapshot.route_records.keys()):
        if name in files:
            yield _keep(snapshot, name)
        elif name in live and is_accident and route_id(name) not in desired.released:
            yield _keep(snapshot, name, Standing("deployed", "PruneHeld", _HELD))
        elif name in live and _is_handing_over(snapshot, name):
            yield _keep(snapshot, name, _HANDING_OVER)
        elif name in snapshot.world.splits:
            yield RouteStep(name, found(wait=Wait("removing the route")))
        else:
            yield RouteStep(name, Step(), changed_record(snapshot, name, _DELETED, None))


def _is_handing_over(snapshot: Snapshot, name: str) -> bool:
    """Whether a submission is to take the route's name, and cannot answer yet."""
    file = snapshot.desired.submissions.get(name)
    is_wanted = name in snapshot.desired.broken or (file is not None and file.state == "active")
    return is_wanted and name not in snapshot.world.addresses


def _keep(snapshot: Snapshot, name: str, held: Standing | None = None) -> RouteStep:
    """A split is recorded once it is live, and the next is not applied before that, unless it ends a canary early."""
    route, split = snapshot.desired.routes.get(name), snapshot.splits.get(name)
    live, recorded = snapshot.world.splits.get(name), snapshot.route_records.get(name)
    step, wanted = needing(RouteRef(name)), _next_split(snapshot, route, split)
    is_recorded = live is None or (recorded is not None and recorded.split == live)
    if wanted is None or wanted == live or not (is_recorded or (live and is_retreat(live, wanted))):
        standing = held or standing_of(snapshot, name, split)
        return RouteStep(name, step + found(wait=standing.wait), changed_record(snapshot, name, standing, split))
    if error := snapshot.world.apply_errors.get(RouteRef(name)):
        return RouteStep(
            name, step, changed_record(snapshot, name, Standing("failed", error.reason, error.message), split)
        )
    record = None if is_recorded else changed_record(snapshot, name, held or standing_of(snapshot, name, split), split)
    return RouteStep(name, step + Step(actions=(ApplySplit(wanted),), wait=Wait("moving its traffic")), record)


def is_retreat(old: Split, new: Split) -> bool:
    """Whether a change only takes the traffic away from a canary."""
    return old.canary is not None and new.canary is None and new.stable == old.stable


def _next_split(snapshot: Snapshot, route: Route | None, split: Split | None) -> Split | None:
    """Without a valid file the split stays as it is, though a canary that does harm is still rolled back."""
    if split and (canary := split.canary):
        if route and route.to != canary.to:
            return canaries.abort(snapshot, split, canary)
        if route and route.canary and canary.revisions != revisions_of(snapshot, canary.to):
            return canaries.begin(snapshot, split, route, route.canary)  # the counts are of another revision
        if rolled_back := canaries.roll_back(snapshot, split, canary, route):
            return rolled_back
        if route and route.canary:
            return canaries.advance(snapshot, split, canary, route, route.canary)
    if route is None:
        return split
    failure = split.verdict if split and split.verdict and split.verdict.is_failure else None
    if split and split.stable == route.to:
        return replace(split, verdict=None) if failure else split  # so that the same change may be tried again
    if failure and failure.inputs == inputs_of(snapshot, route):
        return split
    if not_deployed(snapshot, route.to) or other_task(snapshot, route, split):
        return split
    if split is None or route.canary is None or is_way_back(snapshot, split, route.to):
        return Split(route.name, route.to)
    return canaries.begin(snapshot, split, route, route.canary)
