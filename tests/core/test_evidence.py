"""The canary's sequential test on simulated traffic, looked at after every error."""

import random
from statistics import median

import pytest

from reconciler.core.routing.evidence import worse_in
from reconciler.core.types.routes import Counts, StepCounts


def errors_until_rollback(chance, factor, steps=(5, 25), errors_a_step=150, latency=False):
    """The errors on both sides and on the canary's when it is rolled back, or None. Good replies are no evidence."""
    ended, seen, own = [], 0, 0
    for percent in steps:
        counts, share = [[0, 0], [0, 0]], factor * percent / (factor * percent + 100 - percent)
        for _ in range(errors_a_step):
            side, signal = int(chance.random() >= share), int(latency and chance.random() < 0.5)
            counts[side][signal] += 1
            seen, own = seen + 1, own + (side == 0)
            if side == 0:  # an error on the other side can only lower the ratio
                step = StepCounts(percent, *(Counts(error_sessions=e, slow_sessions=s) for e, s in counts))
                if worse_in([*ended, step], judges_latency=latency):
                    return seen, own
        ended.append(StepCounts(percent, *(Counts(error_sessions=e, slow_sessions=s) for e, s in counts)))
    return None


@pytest.mark.parametrize("latency", [False, True])
def test_equal_targets_are_rolled_back_in_at_most_one_run_of_a_hundred(latency):
    chance = random.Random(1)
    alarms = sum(errors_until_rollback(chance, 1, latency=latency) is not None for _ in range(4000))
    print(f"{alarms} of 4000")
    assert 0 < alarms <= 40


@pytest.mark.parametrize("steps", [(5, 25), (25,)])
def test_a_tenfold_error_rate_is_caught_after_a_median_of_at_most_twelve_errors(steps):
    chance = random.Random(1)
    seen, own = zip(*(errors_until_rollback(chance, 10, steps) for _ in range(2000)), strict=True)
    print(f"median {median(seen)} in all, {median(own)} on the canary")
    assert median(seen) <= 12
