"""The view of the routes: where each sends its traffic, and how its canary goes or went."""

from collections.abc import Mapping
from dataclasses import asdict

from reconciler.backends.gateways import StepCounters
from reconciler.core.types.routes import Canary, StepCounts, Verdict
from reconciler.gateway.dashboard.views.rows import UNRECORDED, standing_of
from reconciler.gateway.dashboard.views.text import View, natural, scrubbed, timestamp
from reconciler.gateway.routing.availability import availability
from reconciler.gateway.routing.table import RouteTable
from reconciler.spec.route import Blend, CanarySettings, route_id


def routes_of(table: RouteTable, counted: Mapping[str, StepCounters]) -> list[View]:
    names = {*table.splits, *(name for name, each in table.route_records.items() if each.status != "torndown")}
    names |= {*table.fleet.routes, *table.fleet.broken_routes} if table.fleet else set()
    return [_route(table, name, counted) for name in sorted(names, key=natural)]


def _route(table: RouteTable, name: str, counted: Mapping[str, StepCounters]) -> View:
    """The split is the one that this gateway goes by, which the record may be a moment behind."""
    record, split, file = (
        table.route_records.get(name),
        table.splits.get(name),
        table.fleet and table.fleet.routes.get(name),
    )
    if record:
        said = standing_of(table, route_id(name), record.status, record.reason, record.version)
        said |= {"message": record.message if said["reason"] == record.reason else "", "timestamp": record.timestamp}
    elif split:
        said = {"status": "deployed", "reason": "Deployed", "message": ""}
    else:
        said = {"status": "pending", "reason": "NotRecorded", "message": UNRECORDED}
    canary = None
    if split and split.canary:
        canary = _running(split.canary, file.canary if file else None, counted.get(split.canary.step_id))
    elif split and split.verdict:
        canary = _ended(split.verdict)
    return {
        "name": name,
        **scrubbed(said),
        "targets": _targets(table, split.weights if split else {}),
        "canary": canary,
    }


def _targets(table: RouteTable, weights: Blend) -> list[View]:
    return [
        {"id": id, "share": weights[id], "state": found.state if (found := availability(table, id)) else "down"}
        for id in sorted(weights, key=natural)
    ]


def _running(canary: Canary, settings: CanarySettings | None, counted: StepCounters | None) -> View:
    """The loop sums all gateways' counts when a step ends. Until then, the step has only those of this gateway."""
    step = counted or StepCounters(canary.percent)
    sides = {"canary": step.canary, "stable": step.stable}
    counts = {name: {"requests": s.requests, "errors": s.errors, "slow": s.slow} for name, s in sides.items()}
    ahead = [percent for percent in settings.steps if percent > canary.percent] if settings else []
    return {
        "to": sorted(canary.to, key=natural),
        "since": timestamp(canary.since),
        "step_seconds": settings and settings.step_seconds,
        "min_requests": settings and settings.min_requests,
        "steps": [
            *(_step(each, "passed") for each in canary.steps),
            {"percent": canary.percent, "state": "running", **counts},
            *({"percent": percent, "state": "not reached"} for percent in ahead),
        ],
    }


def _ended(verdict: Verdict) -> View:
    last = "passed" if verdict.reason == "Promoted" else "rolled back" if verdict.is_failure else "stopped"
    steps = [_step(each, last if each is verdict.steps[-1] else "passed") for each in verdict.steps]
    return {"to": sorted(verdict.to, key=natural), "verdict": verdict.reason, "steps": steps}


def _step(step: StepCounts, state: str) -> View:
    return asdict(step) | {"state": state}
