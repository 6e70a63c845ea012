"""Picks the one status, reason and message of a record from the `Retired`, `Healthy` and `Ready` conditions."""

from dataclasses import replace

from reconciler.core.arena.retirement import RETIRING
from reconciler.core.serving.health import RECOVERED, UNHEALTHY, UNTIL_STEADY
from reconciler.core.types.conditions import Deploying, Healthy, Ready, Retired, Stalled, Stopped, Stopping
from reconciler.core.types.step import Step


def summary(step: Step) -> Ready:
    """A retirement comes before health, and health before the rollout."""
    ready, health, retired = step.ready, step.get(Healthy), step.get(Retired)
    assert ready is not None
    ready = _with_health(ready, health) if health else ready
    return _with_retirement(ready, retired) if retired else ready


def _with_health(ready: Ready, health: Healthy) -> Ready:
    cause = health.incident.cause
    match health.verdict:
        case "unhealthy":
            return Ready(Deploying(), UNHEALTHY, f"{cause} {UNTIL_STEADY}")
        case "given up":
            failed = isinstance(ready.rollout, Stalled)
            last = ready.message if failed else "Read its log, mend the cause and raise redeploy."
            return Ready(Stalled("deploy"), UNHEALTHY, f"{cause} It has not recovered. {last}")
        case "recovered":
            return Ready(ready.rollout, RECOVERED, "It had stopped answering, and answers again.")
    return ready


def _with_retirement(ready: Ready, retired: Retired) -> Ready:
    verdict = retired.retirement
    if not retired.committed:
        return Ready(Stopping(), RETIRING, verdict.why)
    way_back = f"To revive it, set redeploy: {verdict.redeploy + 1}."
    if ready.rollout == Stopped(verdict.state) and ready.reason != "FileDeleted":
        weights = "kept" if verdict.state == "inactive" else "deleted"
        return Ready(ready.rollout, verdict.reason, f"{verdict.why} Its weights are {weights}. {way_back}")
    if isinstance(ready.rollout, Stalled):
        return replace(ready, message=f"{ready.message}\n{verdict.why} {way_back}")
    return ready
