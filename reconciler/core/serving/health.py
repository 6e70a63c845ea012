"""What follows when a promoted service stops answering: a record, a few restarts, and a record of its recovery.

An incident is a run of failed probes, or a service that stops being ready. While one is grave the record holds still,
whatever the service does, and each further incident in a day doubles how long it must answer to count as recovered.
"""

from dataclasses import replace

from reconciler.core.rollout.draft import Case, Draft, Outcome, Wait
from reconciler.core.types import actions
from reconciler.core.types.desired import Incident
from reconciler.core.types.world import Probe, Workload

DAY = 86_400
MAX_STEADY_SECONDS = 6 * 3600
# So many times a day a service may die and come back, each with its two commits, before that counts as flapping.
TOLERATED = 2
UNHEALTHY, RECOVERED = "Unhealthy", "Recovered"
_FLAPPING = "It keeps going down and coming back."


def watch(draft: Draft, case: Case, outcome: Outcome) -> Outcome:
    """Sets `case.trouble`. `outcome` is where the submission stands without regard to that."""
    if case.promotion is None or case.replacing:
        return outcome
    name = case.promotion.plan.name
    service, probe = draft.world.workloads.get(name), draft.world.probes.get(name)
    ready = service is not None and service.run.phase == "done"
    failing = ready and probe is not None and probe.failures >= draft.desired.settings.monitor.failures
    trouble = _opened(draft, case, service, probe if failing else None)
    if trouble is None:
        return outcome

    if trouble.open and service and ready and not failing and _is_steady(draft, trouble, service, probe):
        trouble = replace(trouble, open=False)
    elif failing and _may_restart(draft, case, trouble):
        draft.actions.append(actions.RestartWorkload(name))
        trouble = replace(trouble, restarts=trouble.restarts + 1)
    elif failing and trouble.restarts >= draft.desired.settings.monitor.restarts:
        trouble = replace(trouble, given_up=True)
    case.trouble = trouble
    # Only what speaks of the promoted service gives way. A failed or running update keeps its own reason.
    speaks_of_it = case.plan and case.is_promoted(case.plan) and outcome.stage in (None, "deploy")
    if speaks_of_it and trouble.cause and trouble.open:
        unasked = ready and probe is None and draft.desired.settings.monitor.interval_seconds is not None
        return _unhealthy(case, trouble, outcome, unasked)
    if outcome.status == "deployed" and trouble.cause and case.record and case.record.reason in (UNHEALTHY, RECOVERED):
        return replace(outcome, reason=RECOVERED, message="It had stopped answering, and answers again.")
    return outcome


def _opened(draft: Draft, case: Case, service: Workload | None, failing: Probe | None) -> Incident | None:
    """The latest incident of the promoted service, which may begin now."""
    assert case.promotion is not None
    name, old = case.promotion.plan.name, case.memory.trouble
    old = old if old and old.service == name else None
    cause = f"{failing.failures} requests in a row failed: {failing.evidence}." if failing else None
    if old and old.open:
        return old if old.cause or not cause else replace(old, cause=cause, probed=True)
    was_serving = case.record and case.record.serving and case.record.serving.name == name
    if not (failing or (was_serving and service and service.run.phase in ("running", "failed"))):
        return old
    count, restarts = (old.count + 1, old.restarts) if old and draft.now - old.at < DAY else (1, 0)
    return Incident(
        name, draft.now, count, cause or (_FLAPPING if count > TOLERATED else None), bool(failing), restarts
    )


def _is_steady(draft: Draft, trouble: Incident, service: Workload, probe: Probe | None) -> bool:
    if trouble.cause is None:
        return True
    interval, since = draft.desired.settings.monitor.interval_seconds, service.run.ended or 0.0
    if trouble.probed and interval:
        if probe is None or probe.good_since is None:
            return False
        since = probe.good_since
    return bool(draft.now - since >= min((interval or 60) * (2 ** min(trouble.count, 20) - 2), MAX_STEADY_SECONDS))


def _may_restart(draft: Draft, case: Case, trouble: Incident) -> bool:
    assert case.promotion is not None
    if trouble.restarts >= draft.desired.settings.monitor.restarts or draft.most_are_failing:
        return False
    # It could not come back without its weights.
    if not draft.world.artifacts.get(case.promotion.plan.artifact) or draft.capacity.rollout_denial(case.id):
        return False
    draft.capacity.rolling_out(case.id)
    return True


def _unhealthy(case: Case, trouble: Incident, outcome: Outcome, unasked: bool) -> Outcome:
    if trouble.given_up or outcome.status == "failed" or (case.record and case.record.status == "failed"):
        last = outcome.message if outcome.status == "failed" else "Read its log, mend the cause and raise redeploy."
        # The first probe after a start of the loop may be the one that finds it well again.
        wait = outcome.wait or (Wait("probing", blocked=True) if trouble.probed and unasked else None)
        return Outcome("failed", "deploy", UNHEALTHY, f"{trouble.cause} It has not recovered. {last}", wait)
    message = f"{trouble.cause} It counts as recovered once it answers steadily."
    return Outcome("pending", "deploy", UNHEALTHY, message, outcome.wait or Wait(message, blocked=True))
