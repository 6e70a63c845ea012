import pytest

from reconciler.checks.client.completions import Reply
from reconciler.checks.figures import percentiles
from reconciler.checks.gates.stress.rounds import _figures

# One round of a production stress check, and the figures that it printed.
LATENCIES = [
    2.803104877471924,
    2.7437338829040527,
    2.9412593841552734,
    2.8190865516662598,
    2.7608704566955566,
    3.038794994354248,
    2.667863368988037,
    2.7369818687438965,
    2.861752510070801,
    2.6682729721069336,
    3.3733954429626465,
    2.8321616649627686,
    2.950002670288086,
    2.835901975631714,
    2.9736621379852295,
    2.6745851039886475,
    2.719602346420288,
    2.6679041385650635,
    2.838935136795044,
    2.7395238876342773,
    2.9812240600585938,
    2.6930694580078125,
    2.8934693336486816,
    3.61285400390625,
    3.243400812149048,
    2.7455830574035645,
    2.9892566204071045,
    2.712451696395874,
    2.750088691711426,
    2.7836976051330566,
]
PERCENTILES = {
    "5": 2.668070113658905,
    "10": 2.673953890800476,
    "20": 2.718172216415405,
    "30": 2.74247088432312,
    "40": 2.756557750701904,
    "50": 2.811095714569092,
    "60": 2.837115240097046,
    "70": 2.907806348800659,
    "80": 2.9751745223999024,
    "90": 3.059255576133728,
    "95": 3.3148978590965266,
    "99": 3.5434110212326053,
}
MEAN = 2.868416357040405


def test_a_production_round_gives_its_published_figures():
    figures = _figures([Reply(seconds, (), None) for seconds in LATENCIES], [Reply(99, (), None)], 1)
    assert figures.percentiles == pytest.approx(PERCENTILES, rel=1e-12)
    assert figures.mean == pytest.approx(MEAN, rel=1e-12)


def test_one_latency_is_every_percentile():
    assert percentiles([2.5]) == dict.fromkeys(PERCENTILES, 2.5)
