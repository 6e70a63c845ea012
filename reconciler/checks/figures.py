"""Percentiles of latency."""

from collections.abc import Sequence

PERCENTILES = (5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)


def percentiles(latencies: Sequence[float]) -> dict[str, float]:
    """The percentiles of `latencies`, by linear interpolation between ranks. Empty if there is no latency."""
    ranked = sorted(latencies)

    def at(percent: int) -> float:
        below, hundredths = divmod(percent * (len(ranked) - 1), 100)
        above = min(below + 1, len(ranked) - 1)
        return ranked[below] + (ranked[above] - ranked[below]) * hundredths / 100

    return {str(percent): at(percent) for percent in PERCENTILES} if ranked else {}
