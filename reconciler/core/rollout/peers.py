"""What one submission needs of another: its reward model, its baseline, and the fleet's safety scorer.

A rollout waits for a peer before it starts a workload, so the wait holds no slot and no GPU. Nor does it ask for
another pass: the peer's own progress brings one, and nothing else could help.
"""

from reconciler.core.digests import contender
from reconciler.core.retries import BackOff, is_under_way, next_try
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.claims import OVER_BUDGET
from reconciler.core.types.conditions import Deploying, Gating, Ready, Revision
from reconciler.core.types.plans import Peer
from reconciler.core.types.refs import Awake
from reconciler.core.types.sleep import REPLACED
from reconciler.core.types.step import NOTHING, Step, Wait, found, needing, stalled
from reconciler.core.types.world import Attempt, Run, Workload
from reconciler.faults import Failure
from reconciler.spec.submission import Submission


def peer(snapshot: Snapshot, id: str | None, task: str) -> Peer | None:
    """A promoted submission of the given task, whether or not its workload is ready at the moment."""
    promotion, address = snapshot.promotions.get(id or ""), snapshot.world.addresses.get(id or "")
    if promotion is None or promotion.submission.task != task:
        return None
    workload = snapshot.world.workloads.get(promotion.plan.name)
    url = (address and address.url) or (workload and workload.url) or ""
    is_there = url or promotion.plan.name in snapshot.sleeps
    return Peer(url, promotion.submission, promotion.plan.artifact, promotion.plan.model) if is_there else None


def ready_peer(snapshot: Snapshot, id: str | None, task: str) -> Peer | None:
    workload = _promoted_workload(snapshot, id)
    return peer(snapshot, id, task) if workload and workload.run.phase == "done" else None


def is_own_baseline(subject: Subject, revision: Revision) -> bool:
    """Whether the submission's promoted revision is one to compare with: it answers, and differs from the new one.

    One that stays down is not waited for, since the new revision may be what mends it.
    """
    promotion, incident = subject.promotion, subject.state.incident
    if promotion is None or (incident and incident.open and incident.cause):
        return False
    if subject.is_promoted(revision.workload):
        old = contender(promotion.submission, promotion.plan.artifact)
        return old != contender(revision.submission, revision.artifact)
    return not (subject.asleep and revision.submission.serving.rollout == "replace")


def waits_in_turn(snapshot: Snapshot, baseline: str | None, id: str) -> bool:
    """Whether a sleeping baseline is being replaced by a revision whose gates wait for `id`, and so cannot wake."""
    promotion, file = snapshot.promotions.get(baseline or ""), snapshot.desired.submissions.get(baseline or "")
    if not (promotion and file and file.id != id and promotion.plan.name in snapshot.sleeps):
        return False
    return file.serving.rollout == "replace" and _is_coming(snapshot, file.id) and _leads_back(snapshot, file.id, id)


def keep_awake(snapshot: Snapshot, id: str | None) -> Step:
    """Needs a peer's workload to answer, and wakes it if it sleeps. The step has no `Ready` once it is awake."""
    if (promotion := snapshot.promotions.get(id or "")) is None:
        return NOTHING
    step, sleep = needing(Awake(promotion.plan.name)), snapshot.sleeps.get(promotion.plan.name)
    if sleep is None:
        return step
    if sleep.state == "no room" and sleep.message != REPLACED:
        message = f"It is judged with {id}, which is asleep. {sleep.message} Make room, and raise redeploy."
        return stalled("gate", Failure("terminal", "NoRoomToWake", message))
    message = f"Waiting until {id} has woken."
    return step + found(Ready(Gating(), "WaitingForWakeUp", message), wait=Wait(message, queued=True))


def scorer(snapshot: Snapshot) -> Peer | None:
    return peer(snapshot, snapshot.settings.safety.scorer, "classify")


def is_restarting(snapshot: Snapshot, id: str | None) -> bool:
    """Whether a peer's promoted workload is loading, and so will be ready or have failed by its deadline."""
    if (workload := _promoted_workload(snapshot, id)) is None:
        return False
    size = snapshot.world.size_of(workload.artifact)
    return is_under_way(workload.run, "deploy", snapshot.settings.loop, snapshot.now, size)


def is_on_its_first_restart(snapshot: Snapshot, id: str) -> bool:
    """Whether a promoted workload has stopped, and its first try at coming back is not over."""
    if (workload := _promoted_workload(snapshot, id)) is None or workload.run.blocked:
        return False
    size = snapshot.world.size_of(workload.artifact)
    match next_try(workload.run, "deploy", snapshot.settings.loop, snapshot.now, size):
        case (Attempt() as attempt) | BackOff(attempt=attempt) | Run(phase="running", attempt=attempt):
            return attempt.retries + attempt.outages <= 1
    return False


def await_reward_model(snapshot: Snapshot, submission: Submission) -> Ready | None:
    if (id := submission.reward_model) and not peer(snapshot, id, "classify"):
        return _waiting(snapshot, "WaitingForRewardModel", "its reward model", id)
    return None


def await_scorer(snapshot: Snapshot) -> Ready | None:
    id = snapshot.settings.safety.scorer
    if scorer(snapshot) is None or _is_down(snapshot, id):
        return _waiting(snapshot, "WaitingForScorer", "the safety scorer", id or "")
    return None


def await_baseline(snapshot: Snapshot, submission: Submission, id: str | None) -> Ready | None:
    """A baseline that is not deployed and not on its way is not waited for: the gate goes without a comparison."""
    if id is None or id == submission.id:
        return None
    if promotion := snapshot.promotions.get(id):
        lacking = promotion.submission.task == "generate" and _is_down(snapshot, id)
    else:
        lacking = _is_coming(snapshot, id)
    if lacking and not _leads_back(snapshot, id, submission.id):
        return _waiting(snapshot, "WaitingForBaseline", "its baseline", id)
    return None


def _promoted_workload(snapshot: Snapshot, id: str | None) -> Workload | None:
    promotion = snapshot.promotions.get(id or "")
    return snapshot.world.workloads.get(promotion.plan.name) if promotion else None


def _is_down(snapshot: Snapshot, id: str | None) -> bool:
    workload = _promoted_workload(snapshot, id)
    promotion = snapshot.promotions.get(id or "")
    is_asleep = promotion is not None and promotion.plan.name in snapshot.sleeps
    return not (workload and workload.run.phase == "done") and not is_restarting(snapshot, id) and not is_asleep


def _is_coming(snapshot: Snapshot, id: str) -> bool:
    submission, entry = snapshot.desired.submissions.get(id), snapshot.entries.get(id)
    if submission is None or submission.state != "active" or submission.suspend:
        return False
    if entry is None or entry.state.version != snapshot.desired.versions[id]:
        return not (entry and entry.has_unreadable_state)
    return entry.record.status == "pending" and entry.record.reason != OVER_BUDGET


def _leads_back(snapshot: Snapshot, baseline: str, id: str) -> bool:
    """Whether the baselines of any gates lead from `baseline` to `id`, so that each would wait for the next."""
    seen, unvisited = set(), {baseline}
    while unvisited and id not in unvisited:
        seen.add(current := unvisited.pop())
        if file := snapshot.desired.submissions.get(current):
            unvisited |= {other for gate in snapshot.gates if (other := gate.baseline(file))} - seen
    return id in unvisited


def _waiting(snapshot: Snapshot, reason: str, role: str, id: str) -> Ready:
    file, entry = snapshot.desired.submissions.get(id), snapshot.entries.get(id)
    message = f"Waiting until {role}, {id}, {'runs again' if id in snapshot.promotions else 'is deployed'}."
    if entry and entry.state.arena and entry.state.arena.retired:
        message += " That is retired: raise its redeploy."
    elif file and file.suspend:
        message += " That is suspended: take suspend out of its file."
    return Ready(Deploying(), reason, message)
