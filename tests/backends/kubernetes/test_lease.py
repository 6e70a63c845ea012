from contextlib import ExitStack, closing, suppress

import pytest

from reconciler.backends.kubernetes.client.api import Api
from reconciler.backends.kubernetes.client.lease import Lease, Timing
from reconciler.core.types.actions import StartOperation
from reconciler.faults import Outage
from tests.cluster.processes import until

QUICK = Timing(duration=3, give_up=2, renew_every=0.1)


@pytest.fixture
def candidate(site):
    with ExitStack() as stack:
        yield lambda fleet="test": stack.enter_context(closing(Lease(Api(site.namespace), fleet, QUICK)))


def wins(lease):
    with suppress(Outage):
        return lease.claim()


def test_each_fleet_has_one_leader_who_hands_over_on_leaving(candidate):
    first, second, neighbour = candidate(), candidate(), candidate("other")
    assert (first.claim(), first.claim(), neighbour.claim()) == (True, False, True)
    with pytest.raises(Outage, match=r"holds the Lease .*reconciler-test"):
        second.claim()
    first.close()
    assert (first.held, second.claim()) == (False, True)


@pytest.mark.parametrize("loss", ["taken", "deleted"])
def test_a_leader_that_loses_the_lease_lets_go_before_another_starts(site, candidate, loss):
    first, second = candidate(), candidate()
    assert (first.claim(), wins(second)) == (True, None)
    if loss == "taken":
        site.patch("Lease", "reconciler-test", {"spec": {"holderIdentity": "someone"}})
    else:
        site.cluster.delete("Lease", site.namespace, "reconciler-test")
    until(lambda: wins(second))
    assert (first.held, second.held) == (False, True)


def test_a_leader_stops_between_two_effects_once_it_has_lost(rig):
    class LosesAfterOneEffect:
        claim = staticmethod(lambda settings: False)
        held = property(lambda self: not rig.writes)

    rig.submit("a")
    rig.submit("b", model_repo="acme/other")
    rig.run_until(lambda _: len(rig.tasks.observe()) == 2)
    until(lambda: all(task.result for task in rig.tasks.observe().values()))
    rig.run_pass()
    rig.controller.leadership = LosesAfterOneEffect()
    decision = rig.run_pass()
    assert sum(isinstance(action, StartOperation) and action.ref.kind == "pack" for action in decision.actions) == 2
    assert [method for method, _ in rig.writes] == ["start_job"]
