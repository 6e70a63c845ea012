"""What follows when a promoted workload stops answering: a record, a few restarts, and a record of its recovery.

An incident is a run of failed probes, or a workload that stops being ready. While an incident with a cause is open the
record holds still, whatever the workload does. Each further incident in a day doubles how long the workload must
answer to count as recovered.
"""

from dataclasses import replace

from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.actions import RestartWorkload
from reconciler.core.types.claims import RolloutClaim
from reconciler.core.types.conditions import Healthy, Replacing, Revision, Serving
from reconciler.core.types.plans import WorkloadPlan
from reconciler.core.types.state import Incident
from reconciler.core.types.step import NOTHING, Step, Wait, found
from reconciler.core.types.world import Probe, Workload

DAY = 86_400
MAX_STEADY_SECONDS = 6 * 3600
# So many times a day a workload may die and come back, each with its two commits, before that counts as flapping.
TOLERATED = 2
UNHEALTHY, RECOVERED = "Unhealthy", "Recovered"
UNTIL_STEADY = "It counts as recovered once it answers steadily."
_FLAPPING = "It keeps going down and coming back."


def check_health(snapshot: Snapshot, subject: Subject, rollout: Step) -> Step:
    """`Healthy`, if the promoted workload has had an incident, and a restart if one is due."""
    if subject.promotion is None or rollout.get(Replacing):
        return NOTHING
    plan, monitor, probe = subject.promotion.plan, snapshot.settings.monitor, subject.probe
    workload = None if subject.asleep else snapshot.world.workloads.get(plan.name)
    ready = workload if workload and workload.run.phase == "done" else None
    failing = probe if ready and probe and probe.failures >= monitor.failures else None
    if (incident := _latest_incident(snapshot, subject, plan.name, workload, failing)) is None:
        return NOTHING

    restart = NOTHING
    if incident.open and ready and not failing and _is_steady(snapshot, incident, ready, probe):
        incident = replace(incident, open=False)
    elif failing and incident.restarts >= monitor.restarts:
        incident = replace(incident, given_up=True)
    elif failing:
        restart = _restart(snapshot, subject, plan)
        incident = replace(incident, restarts=incident.restarts + len(restart.actions))
    unprobed = ready is not None and probe is None and monitor.interval_seconds is not None
    return restart + _verdict(subject, rollout, incident, unprobed)


def _latest_incident(
    snapshot: Snapshot, subject: Subject, name: str, workload: Workload | None, failing: Probe | None
) -> Incident | None:
    """The latest incident of the promoted workload, which may begin now."""
    old, record = subject.state.incident, subject.record
    old = old if old and old.workload == name else None
    cause = f"{failing.failures} requests in a row failed: {failing.evidence}." if failing else None
    if old and old.open:
        return old if old.cause or not cause else replace(old, cause=cause, probed=True)
    was_serving = record and record.serving and record.serving.name == name
    if not (failing or (was_serving and workload and workload.run.phase in ("running", "failed"))):
        return old
    count, restarts = (old.count + 1, old.restarts) if old and snapshot.now - old.at < DAY else (1, 0)
    cause = cause or (_FLAPPING if count > TOLERATED else None)
    return Incident(name, snapshot.now, count, cause, bool(failing), restarts)


def _is_steady(snapshot: Snapshot, incident: Incident, workload: Workload, probe: Probe | None) -> bool:
    """Whether the workload has answered for long enough to count as recovered."""
    if incident.cause is None:
        return True
    interval, since = snapshot.settings.monitor.interval_seconds, workload.run.ended or 0.0
    if incident.probed and interval:
        if probe is None or probe.good_since is None:
            return False
        since = probe.good_since
    return bool(snapshot.now - since >= min((interval or 60) * (2 ** min(incident.count, 20) - 2), MAX_STEADY_SECONDS))


def _restart(snapshot: Snapshot, subject: Subject, plan: WorkloadPlan) -> Step:
    # It could not come back without its weights.
    if snapshot.most_probes_fail or not snapshot.world.is_packed(plan.weights):
        return NOTHING
    claim = RolloutClaim(plan.owner)  # one for all owners of a shared workload, so that all count the restart
    return Step(actions=() if claim in subject.denials else (RestartWorkload(plan.ref),), claims=(claim,))


def _verdict(subject: Subject, rollout: Step, incident: Incident, unprobed: bool) -> Step:
    """An incident gives the record its reason only if the file asks for the promoted workload.

    A failed or running update keeps its own reason.
    """
    assert rollout.ready is not None
    state, revision, record = rollout.ready.rollout, rollout.get(Revision), subject.record
    if incident.cause is None:
        return found(Healthy(incident))
    if incident.open and revision and subject.has_promoted_weights(revision) and state.stage in (None, "deploy"):
        if incident.given_up or state.status == "failed" or (record and record.status == "failed"):
            # The first probe after a start of the loop may be the one that finds it well again.
            wait = Wait("probing", blocked=True) if incident.probed and unprobed else None
            return found(Healthy(incident, "given up"), wait=wait)
        return found(Healthy(incident, "unhealthy"), wait=Wait(f"{incident.cause} {UNTIL_STEADY}", blocked=True))
    recovered = isinstance(state, Serving) and record and record.reason in (UNHEALTHY, RECOVERED)
    return found(Healthy(incident, "recovered" if recovered else None))
