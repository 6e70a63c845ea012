"""The evaluation gate, as a rollout runs it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from threading import Event

from msgspec import UNSET

from reconciler.checks.client.load import LoadGenerator
from reconciler.checks.client.tokens import RequestFailed
from reconciler.checks.gates.evaluation.asking import Answer, as_the_gateway, ask
from reconciler.checks.gates.evaluation.verdict import Baseline, judge
from reconciler.checks.gates.stress.judging import diagnose
from reconciler.core.digests import pick
from reconciler.core.gates import Check
from reconciler.core.types.plans import Candidate, CheckResult, Peer
from reconciler.faults import Failure
from reconciler.spec.cases import Case
from reconciler.spec.submission import Submission


class EvaluationCheck(Check):
    """Asks the fleet's own cases of the new revision and of its baseline."""

    name = "eval"

    def applies(self, submission: Submission) -> bool:
        return submission.task == "generate" and submission.gates.eval.cases is not None

    def thresholds(self, submission: Submission) -> object:
        return pick(submission.gates.eval, ("digest", "min_score", "baseline")) if self.applies(submission) else None

    def baseline(self, submission: Submission) -> str | None:
        return (submission.gates.eval.baseline or submission.id) if self.applies(submission) else None

    def run(self, candidate: Candidate, progress: Callable[[str], None], cancel: Event) -> CheckResult:
        submission, peer, baseline = candidate.submission, candidate.baseline, None
        assert candidate.cases is not None
        cases, is_own = candidate.cases.cases, self.baseline(submission) == submission.id
        try:
            answers = _answers(candidate, cases, progress, cancel)
        except RequestFailed as failed:
            return CheckResult(None, diagnose([failed.error], "A case's request failed", candidate.url, submission))
        if peer:
            title = "the revision before" if is_own else peer.submission.id
            try:
                theirs = _answers(peer, cases, lambda line: progress(f"baseline: {line}"), cancel)
            except RequestFailed as failed:
                message = f"Its baseline, {title}, does not answer: {failed}. Mend it, or change gates.eval.baseline."
                return CheckResult(None, Failure("outage", "BaselineUnavailable", message))
            baseline = Baseline(peer.submission.id, title, theirs)
        figures, failure = judge(cases, answers, baseline, submission.gates.eval.min_score)
        if not peer:
            cause = "no other revision was serving" if is_own else f"{self.baseline(submission)} is not deployed"
            unjudged = ", and it has no min_score" * (submission.gates.eval.min_score is None)
            figures = replace(figures, warning=f"It was compared with nothing, since {cause}{unjudged}.")
        # What passes is stored on its address, where a list of cases has no room.
        return CheckResult(figures if failure else replace(figures, failures=UNSET), failure)


def _answers(
    served: Candidate | Peer, cases: Sequence[Case], progress: Callable[[str], None], cancel: Event
) -> list[Answer]:
    stress = served.submission.gates.stress
    with LoadGenerator(
        served.url, concurrency=stress.concurrency, timeout=stress.timeout_seconds, cancel=cancel
    ) as load:
        return ask(load, as_the_gateway(load, served.model, served.submission), cases, progress)
