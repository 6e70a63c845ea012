"""A wait that nothing under way can end."""

import pytest

from tests.witness.fleet import witnessed_fleet


@pytest.fixture
def fleet(tmp_path, model_folders):
    with witnessed_fleet(tmp_path, model_folders) as fleet:
        yield fleet


def test_a_wait_for_a_suspended_baseline_that_is_down_holds_neither_sync_nor_a_rollout_slot(fleet):
    fleet.configure(loop={"max_rollouts": 1})
    fleet.submit("base")
    fleet.sync()
    fleet.submit("base", suspend=True)
    fleet.sync()
    fleet.user("down")

    fleet.submit("candidate", gates={"fidelity": {"baseline": "base"}})
    fleet.sync(expect=1, seconds=60)
    assert fleet.standing("candidate") == ("pending", "WaitingForBaseline")
    assert all(word in fleet.record("candidate")["message"].lower() for word in ("base", "suspend"))

    fleet.submit("other")
    fleet.sync(expect=1, seconds=60)
    assert fleet.standing("other") == ("deployed", "Deployed")

    fleet.submit("base")
    fleet.sync()
    assert fleet.record("candidate")["fidelity"]["ratio"] == 1
