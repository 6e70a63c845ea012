"""The retry policy of every operation and workload: when to start it, wait for it, try it again or give up."""

import math
from dataclasses import dataclass, replace

from reconciler.core.digests import digest
from reconciler.core.types.world import Attempt, Run
from reconciler.faults import Failure
from reconciler.spec.settings import LoopSettings

MAX_BACKOFF_SECONDS = 300
# A server that dies after so long has not failed to start, so its earlier tries no longer count.
STEADY_SECONDS = 3600
# A deadline has a further minute for so many bytes of weights.
BYTES_PER_MINUTE = {"pack": 1e9, "deploy": 3e9}


@dataclass(frozen=True)
class BackOff:
    """The pause after a `failure`, before the next `attempt`."""

    failure: Failure
    attempt: Attempt


def next_try(
    run: Run | None, stage: str, loop: LoopSettings, now: float, size: int = 0
) -> Attempt | BackOff | Failure | Run:
    """An `Attempt` to start, a `BackOff` to sit out, the `Failure` that ends it, or the run if it may go on.

    `stage` names the deadline in loop.deadline_seconds, which grows with the `size` of the weights in bytes.
    """
    if run is None:
        return Attempt()
    if run.phase == "running" and run.started is not None:
        deadline: float = getattr(loop.deadline_seconds, stage) + 60 * int(size / BYTES_PER_MINUTE.get(stage, math.inf))
        if now - run.started > deadline:
            last = f"\nIt had got to: {run.progress}" if run.progress else ""
            advice = f"If it needs longer, raise loop.deadline_seconds.{stage} in reconciler.yaml."
            return Failure(
                "terminal", "DeadlineExceeded", f"The {stage} stage took over {deadline:g} s. {advice}{last}"
            )
    if run.phase != "failed" or run.failure is None:
        return run

    failure, attempt, ended = run.failure, run.attempt, run.ended or 0.0
    if stage == "deploy" and run.started is not None and ended - run.started > STEADY_SECONDS:
        attempt = Attempt()
    if failure.kind == "outage":
        earlier, attempt = attempt.outages, replace(attempt, outages=attempt.outages + 1)
    elif failure.kind == "retry" and attempt.retries < loop.retries:
        earlier, attempt = attempt.retries, replace(attempt, retries=attempt.retries + 1)
    else:
        return failure
    pause = min(loop.backoff_seconds * 2 ** min(earlier, 20), MAX_BACKOFF_SECONDS)
    return attempt if now >= ended + pause else BackOff(failure, attempt)


def is_under_way(run: Run, stage: str, loop: LoopSettings, now: float, size: int) -> bool:
    """Whether a run is making progress, so that a wait for it ends by its deadline at the latest."""
    return run.phase == "running" and not run.blocked and next_try(run, stage, loop, now, size) is run


def with_retry_policy(inputs: str, loop: LoopSettings) -> str:
    """The digest that a failed score or profile job is remembered by. More time or more tries may end the failure."""
    return digest(inputs, loop.retries, loop.deadline_seconds.measure)
