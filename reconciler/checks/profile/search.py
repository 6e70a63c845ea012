"""Picks the batch size to measure next from those measured so far. Pure, so a sweep can resume from its figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from reconciler.core.types.measures import Latency, Profile
from reconciler.spec.settings import ProfilerSettings

# So many fit a job's report, also beside the message of a failure.
MAX_SIZES = 15
_SIZE_STEPS = (1, 5, 10, 25, 70, 195, 500, 1500)
_GAIN = 1.03
_PEAK = 1.08
# Aiming at the limit itself would miss it every other time.
_AIM = 0.985
# A size costs about three requests for each in flight, and 1,600 are a fifth of the full sweep.
_SIZE_BUDGET = 510


@dataclass(frozen=True)
class Sweep:
    """A sweep so far, in order of batch size. `overloaded` is the least size that was turned away or timed out."""

    latencies: tuple[Latency, ...] = ()
    overloaded: int | None = None

    @property
    def is_sound(self) -> bool:
        sizes = [0, *(point.batch_size for point in self.latencies)]
        positive = all(min(p.throughput, p.latency_mean, p.latency_p50) > 0 for p in self.latencies)
        return positive and all(low < high for low, high in pairwise(sizes))

    def profile(self, limit: float) -> Profile:
        within = [point for point in self.latencies if point.latency_p50 <= limit]
        return Profile(self.latencies, max(within, key=lambda point: point.throughput, default=None))


def next_size(sweep: Sweep, settings: ProfilerSettings) -> int | None:
    """The batch size to measure next, or None if the sweep is complete."""
    if not sweep.latencies:
        return 1
    limit = settings.max_latency_seconds
    best = sweep.profile(limit).best
    if best is None or len(sweep.latencies) >= MAX_SIZES:
        return None
    within = [point for point in sweep.latencies if point.latency_p50 <= limit]
    top = within[-1]
    aim = max(_AIM * limit, limit - (limit - top.latency_p50) / 10)
    too_slow = next((point for point in sweep.latencies if point.batch_size > top.batch_size), None)
    if too_slow:
        size = _below(too_slow, within, aim) if too_slow.throughput > _GAIN * best.throughput else 0
    elif _has_levelled_off(within):
        size = 0
    else:
        rung = next((rung for rung in _SIZE_STEPS if rung > top.batch_size), settings.max_batch_size)
        one_more = min(top.batch_size + 1, round(_reaches(limit, within[-2:]), 3))
        size = int(min(rung, max(one_more, _reaches(aim, within[-2:]))))
        # Noise in two close sizes must not end the climb while the limit is still far off.
        size = max(size, min(rung, int(top.batch_size * aim / top.latency_p50)))
    if sweep.overloaded is not None and size >= sweep.overloaded:
        size = (top.batch_size + sweep.overloaded) // 2
    size = min(size, settings.max_batch_size)
    if size > _GAIN * top.batch_size:
        return size
    return _hidden_peak(sweep, within, best, settings)


def _has_levelled_off(points: Sequence[Latency]) -> bool:
    """Whether a batch size at least 1.5 times an earlier one brought no more throughput."""
    top = points[-1]
    return any(
        1.5 * point.batch_size <= top.batch_size and _GAIN * point.throughput > top.throughput for point in points
    )


def _reaches(seconds: float, line: Sequence[Latency]) -> float:
    """The size at which the median, on the line through the first and the last point, is `seconds`."""
    low, high = line[0], line[-1]
    rise = high.latency_p50 - low.latency_p50
    if rise <= 0:
        return math.inf
    return low.batch_size + (seconds - low.latency_p50) * (high.batch_size - low.batch_size) / rise


def _below(too_slow: Latency, within: Sequence[Latency], aim: float) -> int:
    """The largest size whose median is likely to be within `aim`."""
    # On a saturated server, latency is in proportion to the size.
    saturated = too_slow.batch_size * aim / too_slow.latency_p50
    likely = max(_reaches(aim, [within[-1], too_slow]), min(_reaches(aim, within[-2:]), saturated))
    return min(max(int(likely), within[-1].batch_size + 1), too_slow.batch_size - 1)


def _hidden_peak(sweep: Sweep, within: Sequence[Latency], best: Latency, settings: ProfilerSettings) -> int | None:
    """A size at which a wide step may have passed over the peak of throughput, if there is one.

    Throughput can fall again, as when the KV cache overflows.
    """
    spare = _SIZE_BUDGET * max(1, settings.max_batch_size / 195) - sum(p.batch_size for p in sweep.latencies)
    for (before, low), (_, high) in pairwise(pairwise(sweep.latencies)):
        slope = (low.throughput - before.throughput) / (low.batch_size - before.batch_size)
        if slope <= 0 or low not in within or best not in (low, high) or high.throughput > _GAIN * best.throughput:
            continue
        # Where the rise so far would clearly beat the best.
        size = round(low.batch_size + (_PEAK * best.throughput - low.throughput) / slope)
        if low.batch_size < size <= spare and _GAIN * size < min(high.batch_size, sweep.overloaded or math.inf):
            return size
    return None
