import random

import msgspec
import pytest

from reconciler.checks.profile.search import MAX_SIZES, Sweep, next_size
from reconciler.cli.jobs.report import MAX_BYTES
from reconciler.core.types.measures import Latency
from reconciler.spec.settings import ProfilerSettings

FIFTH_OF_THE_FULL_SWEEP = 40 * 200 // 5


def slots(capacity):
    return lambda size: max(1, size / capacity)


def batching(slope):
    return lambda size: 1 + slope * size


def thrashing(peak):
    return lambda size: max(1, (size / peak) ** 1.3)


def search(seconds, limit, *, most=195, refuses_from=None, sweep=None):
    sweep, asked = sweep or Sweep(), []
    while size := next_size(sweep, ProfilerSettings(limit, most, 200)):
        assert size not in asked
        assert size <= most
        asked.append(size)
        if refuses_from and size >= refuses_from:
            sweep = Sweep(sweep.latencies, size)
        else:
            taken = seconds(size)
            points = [*sweep.latencies, Latency(size, size / taken, taken, taken, taken)]
            sweep = Sweep(tuple(sorted(points, key=lambda point: point.batch_size)), sweep.overloaded)
    return sweep, asked


def true_best(seconds, limit):
    return max(size / seconds(size) for size in range(1, 196) if seconds(size) <= limit)


@pytest.mark.parametrize(
    ("curve", "shapes"), [(slots, range(1, 220, 3)), (batching, [0.0005, 0.002, 0.005, 0.01, 0.03, 0.1, 0.3])]
)
def test_it_finds_the_best_throughput_with_a_fifth_of_the_full_sweep(curve, shapes):
    for shape in shapes:
        for limit in (1.05, 1.2, 1.5, 2, 3, 5, 10, 1000):
            if (seconds := curve(shape))(1) <= limit:
                sweep, asked = search(seconds, limit)
                assert sweep.profile(limit).best.throughput >= 0.95 * true_best(seconds, limit), (shape, limit, asked)
                assert sum(2 * size + max(size, 10) for size in asked) <= FIFTH_OF_THE_FULL_SWEEP, (shape, limit, asked)


@pytest.mark.parametrize("peak", [8, 18, 40, 55, 100, 130])
def test_a_peak_between_two_steps_is_found(peak):
    sweep, _ = search(thrashing(peak), 1000)
    assert sweep.profile(1000).best.throughput >= 0.95 * peak


def test_it_stops_when_throughput_levels_off():
    assert max(search(slots(4), 1000)[1]) == 10


def test_a_server_that_is_too_slow_for_one_request_has_no_best():
    sweep, asked = search(slots(4), 0.5)
    assert (asked, sweep.profile(0.5).best) == ([1], None)


@pytest.mark.parametrize("refuses_from", [2, 4, 17, 33, 129])
def test_it_closes_in_on_the_size_at_which_requests_are_turned_away(refuses_from):
    sweep, _ = search(slots(500), 10, refuses_from=refuses_from)
    assert 0.94 * (refuses_from - 1) <= sweep.profile(10).best.batch_size < refuses_from


def test_a_resumed_search_measures_only_what_is_left():
    whole, asked = search(batching(0.01), 2)
    resumed, rest = search(batching(0.01), 2, sweep=Sweep(whole.latencies[:3]))
    assert (resumed, rest) == (whole, asked[3:])


def test_it_ends_whatever_is_measured():
    chance = random.Random(0)
    for _ in range(2000):
        most, refuses_from = chance.choice([1, 3, 60, 195, 4096]), chance.choice([None, 7, 100])
        sweep, _ = search(lambda _: chance.uniform(0.1, 3), 2, most=most, refuses_from=refuses_from)
        assert sweep.is_sound
        assert len(sweep.latencies) <= MAX_SIZES


def test_the_longest_sweep_fits_a_report_beside_a_failure():
    sweep = Sweep((Latency(4096, 0.001234, *[0.001234] * 4, 123400.0),) * MAX_SIZES, 4096)
    assert len(msgspec.json.encode({"checkpoint": sweep})) + 900 <= MAX_BYTES
