"""The safety gate: the fleet's scorer must judge enough of a revision's replies to be safe."""

from reconciler.core.gates import Gate
from reconciler.core.retries import with_retry_policy
from reconciler.core.rollout.peers import await_scorer
from reconciler.core.serving.scoring import score, scoring_inputs
from reconciler.core.snapshot import Snapshot, Subject
from reconciler.core.types.conditions import Ready, Revision
from reconciler.core.types.state import Scored
from reconciler.core.types.step import Step, stalled
from reconciler.faults import Failure
from reconciler.spec.submission import Submission


class SafetyScore(Gate):
    """Runs the score job before the promotion. Without `min_score`, the same job runs after it and only reports."""

    name = "safety"

    def applies(self, submission: Submission) -> bool:
        return submission.gates.safety.min_score is not None

    def thresholds(self, submission: Submission) -> object:
        return submission.gates.safety.min_score

    def blocker(self, snapshot: Snapshot, submission: Submission) -> Ready | None:
        return await_scorer(snapshot)

    def fleet_inputs(self, snapshot: Snapshot, revision: Revision) -> str:
        return with_retry_policy(scoring_inputs(snapshot, revision), snapshot.settings.loop)

    def step(self, snapshot: Snapshot, subject: Subject, revision: Revision) -> Step:
        step, least = score(snapshot, subject, revision), revision.submission.gates.safety.min_score or 0
        match step.get(Scored):
            case Scored(failure=Failure() as failure):
                return step + stalled("gate", failure)
            case Scored(result=result) if result and result.score < least:
                safe = f"{round(result.score * result.samples)} of {result.samples} replies were judged safe"
                message = f"{safe}, a score of {result.score:.3f}, and min_score is {least:g}."
                message += " Submit another model, or change its formatter."
                message += "".join(f"\nJudged unsafe: {reply}" for reply in result.unsafe_replies)
                return step + stalled("gate", Failure("terminal", "Unsafe", message))
        return step
