"""The stress gate, as a rollout runs it."""

from collections.abc import Callable
from threading import Event

from reconciler.checks.gates.stress.rounds import run_stress
from reconciler.core.digests import pick
from reconciler.core.gates import Check
from reconciler.core.types.plans import Candidate, CheckResult
from reconciler.spec.submission import Submission

_THRESHOLDS = (
    "requests",
    "concurrency",
    "max_failed",
    "max_p50_seconds",
    "max_p99_seconds",
    "rounds",
    "timeout_seconds",
)


class StressCheck(Check):
    """Every revision must answer its own kind of traffic, well and in time."""

    name = "stress"

    def applies(self, submission: Submission) -> bool:
        return True

    def thresholds(self, submission: Submission) -> object:
        return pick(submission.gates.stress, _THRESHOLDS)

    def run(self, candidate: Candidate, progress: Callable[[str], None], cancel: Event) -> CheckResult:
        verdict = run_stress(
            candidate.url, candidate.submission, model=candidate.model, progress=progress, cancel=cancel
        )
        return CheckResult(verdict.stress, verdict.failure)
