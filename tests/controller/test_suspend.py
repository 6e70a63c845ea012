def test_a_suspended_fleet_is_left_alone_and_catches_up_afterwards(deployed):
    deployed.configure(suspend=True)
    deployed.backend.workloads.clear()
    deployed.submit("b")
    assert not deployed.settle()
    deployed.configure(suspend=False)
    deployed.settle()
    assert (deployed.record("a").status, deployed.record("b").status) == ("deployed", "deployed")


def test_a_suspended_submission_is_neither_restarted_nor_updated_nor_torn_down(deployed):
    serving = deployed.record().serving
    deployed.submit("a", suspend=True)
    deployed.probes.answers = lambda name: False
    deployed.spend(600, passes=5)
    assert deployed.standing() == ("deployed", "Suspended")
    for change in ({"quantization": "fp8"}, {"state": "torndown"}):
        deployed.submit("a", suspend=True, **change)
        assert deployed.settle().keys() == {"record"}
        assert (deployed.standing(), deployed.record().serving) == (("pending", "Suspended"), serving)
    deployed.probes.answers = lambda name: True
    deployed.wait()
    deployed.submit("a")
    assert deployed.settle().keys() == {"record"}
    assert deployed.standing() == ("deployed", "Deployed")


def test_a_rollout_that_is_suspended_holds_no_slot_and_goes_on_from_where_it_was(rig):
    rig.configure(loop={"max_rollouts": 1})
    rig.submit("a")
    rig.reach("Starting")
    rig.submit("a", suspend=True)
    rig.submit("b")
    rig.settle()
    assert rig.record("b").status == "deployed"
    rig.submit("a")
    assert (rig.settle()["start_workload"], rig.record().status) == (0, "deployed")
