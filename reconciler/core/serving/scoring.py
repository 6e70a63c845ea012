"""The job that scores the safety of a revision's replies, as a gate or once the revision is in service."""

from reconciler.core import digests
from reconciler.core.commands import score_arguments
from reconciler.core.retries import with_retry_policy
from reconciler.core.rollout.peers import keep_awake, scorer
from reconciler.core.serving.measuring import measure, outcome
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.conditions import Gating, Ready, Revision
from reconciler.core.types.measures import Safety
from reconciler.core.types.refs import OperationRef
from reconciler.core.types.state import Scored
from reconciler.core.types.step import NOTHING, Step, found
from reconciler.faults import Failure

_SCORING = Ready(Gating(), "Scoring", "Scoring the safety of its replies.")


def score_in_service(snapshot: Snapshot, subject: Subject, revision: Revision) -> Step:
    """Scores a deployed submission. A failure is only recorded."""
    if revision.submission.task != "generate" or scorer(snapshot) is None:
        return NOTHING
    return score(snapshot, subject, revision).in_background("scoring")


def score(snapshot: Snapshot, subject: Subject, revision: Revision) -> Step:
    """`Scored`, or where the job stands. The fleet must have a scorer, and the revision must be deployed."""
    judge, submission, known = scorer(snapshot), revision.submission, subject.state.scored
    assert judge is not None
    inputs = scoring_inputs(snapshot, revision)
    failed_inputs = with_retry_policy(inputs, snapshot.settings.loop)
    if known and known.inputs in (inputs, failed_inputs):
        return found(known)

    contender, awake = digests.contender(submission, revision.artifact), keep_awake(snapshot, judge.submission.id)
    if subject.is_promoted(revision.workload) and not awake.is_stalled:
        awake += keep_awake(snapshot, subject.id)
    if awake.is_stalled and awake.ready:
        return found(
            Scored(contender, failed_inputs, None, Failure("terminal", awake.ready.reason, awake.ready.message))
        )
    if awake.ready:
        return awake
    url, settings = snapshot.world.workloads[revision.workload.name].url, snapshot.planner.settings.safety
    ref = OperationRef("score", digests.digest(subject.id, inputs, url, judge.url))
    model = revision.workload.model
    job = measure(
        snapshot, subject, revision, ref, lambda: score_arguments(url, model, submission, judge, settings), Safety
    )
    result, step = outcome(subject, _SCORING, job, Safety)
    step += awake
    if isinstance(result, Failure):
        return step + found(Scored(contender, failed_inputs, None, result))
    return step + found(Scored(contender, inputs, result)) if result else step


def scoring_inputs(snapshot: Snapshot, revision: Revision) -> str:
    safety = snapshot.settings.safety
    judge = snapshot.promotions.get(safety.scorer or "")
    return digests.scoring_inputs(
        revision.submission, revision.artifact, judge.plan.artifact if judge else None, safety
    )
