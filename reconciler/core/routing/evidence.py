"""The sequential test that tells whether a canary does worse than the targets that it is to replace.

A hash puts each session on the canary's side with the step's share w. If both sides are equally good, a session that
meets an error is thus on that side with probability w, however many errors there are. If the canary's rate is r times
the other's, that probability is rw / (rw + 1 - w). The ratio of the two likelihoods is a martingale while the sides are
equal, and so is a mean of such ratios. By Ville's inequality it ever reaches 100 with a probability of at most 1%, so
it may be looked at on every pass.
"""

import math
from collections.abc import Sequence
from typing import Literal

from reconciler.core.types.routes import StepCounts

THRESHOLD = 100
# The factors r that are tested for, each with its weight in the mean.
_FACTORS = {3: 0.2, 10: 0.4, 30: 0.4}
Signal = Literal["errors", "slow"]


def worse_in(steps: Sequence[StepCounts], *, judges_latency: bool) -> Signal | None:
    """What the canary is shown to be worse in, over all its steps. The two signals share the 1% of false alarms."""
    shares: dict[Signal, float] = {"errors": 0.75, "slow": 0.25} if judges_latency else {"errors": 1}
    ratios = {
        signal: share * _likelihood_ratio([(step.percent / 100, *_sessions(step, signal)) for step in steps])
        for signal, share in shares.items()
    }
    return max(ratios, key=ratios.__getitem__) if sum(ratios.values()) >= THRESHOLD else None


def looks_worse(step: StepCounts) -> bool:
    """Whether the test would call the canary worse if every request counted, and not every session.

    Few sessions can show nothing, however badly they fare. One client's retries look the same, so this is no ground for
    a rollback, and only keeps the canary from getting more traffic.
    """
    canary, stable = step.canary, step.stable
    share = canary.requests / max(canary.requests + stable.requests, 1)
    events = (canary.errors, stable.errors), (canary.slow, stable.slow)
    return any(_likelihood_ratio([(share, *counts)]) >= THRESHOLD for counts in events)


def _sessions(step: StepCounts, signal: Signal) -> tuple[int, int]:
    canary, stable = step.canary, step.stable
    return (
        (canary.error_sessions, stable.error_sessions)
        if signal == "errors"
        else (canary.slow_sessions, stable.slow_sessions)
    )


def _likelihood_ratio(steps: Sequence[tuple[float, int, int]]) -> float:
    """Each step is the canary's share of the traffic, its events, and those of the other side."""
    mean = 0.0
    for factor, weight in _FACTORS.items():
        logarithm = sum(
            canary * math.log(factor) - (canary + stable) * math.log(1 + (factor - 1) * share)
            for share, canary, stable in steps
        )
        mean += weight * math.exp(min(logarithm, 100))
    return mean
