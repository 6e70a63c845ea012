"""A short run of the simulation. `make soak` is the long one."""

from tests.simulation.machine import simulate
from tests.simulation.safeguards import SAFEGUARDS


def test_no_history_breaks_an_invariant_and_each_converges():
    totals = simulate(120, 0)
    assert totals["histories"] >= 120
    assert totals["effects"] > 10 * totals["histories"]
    assert totals["splits"] > totals["histories"] / 2
    assert min(totals["notes"], totals["shared"], totals["adapters"]) > totals["histories"] / 10


def test_the_simulation_fails_without_the_gate():
    assert "promoted with no gate" in SAFEGUARDS["the gate before promotion"].violation(0)
