import pytest

WARM = {"serving": {"standby_seconds": 600}}


def updated(rig):
    rig.submit("a", **WARM)
    rig.settle()
    first = rig.record().serving
    rig.submit("a", model_repo="acme/other", **WARM)
    rig.settle()
    return first


def test_a_revert_is_one_write_with_no_start_and_no_gate(rig):
    first = updated(rig)
    assert rig.record().standby.name == first.name
    rig.revert()
    effects = rig.settle()
    del effects["record"]
    assert effects == {"promote": 1}
    assert (rig.record().serving.name, rig.record().serving.model_repo) == (first.name, "acme/tiny")


def test_after_its_time_it_stops_and_a_revert_is_a_rollout(rig):
    updated(rig)
    rig.spend(700)
    rig.settle()
    assert (len(rig.live.workloads), rig.record().standby) == (1, None)
    rig.revert()
    assert rig.settle().keys() >= {"start_workload", "gate"}


@pytest.mark.parametrize(("budget", "stays"), [(2, False), (3, True)])
def test_it_gives_its_gpus_only_to_one_that_would_wait(make_rig, budget, stays):
    first = updated(rig := make_rig(gpu_budget=budget))
    rig.submit("b")
    rig.settle()
    assert (rig.standing("b"), first.name in rig.live.workloads) == (("deployed", "Deployed"), stays)


def test_one_that_has_died_is_started_again_only_for_a_revert(rig):
    first = updated(rig)
    rig.backend.kill(first.name)
    assert "start_workload" not in rig.settle()
    rig.revert()
    assert (rig.settle()["start_workload"], rig.record().serving.name) == (1, first.name)


def test_a_change_of_sampling_on_standby_does_not_hold_up_a_replacement(rig):
    serving, began = {"standby_seconds": 86_400, "rollout": "replace"}, rig.clock.now
    for fields in ({}, {"generation_params": {"temperature": 0.5}}, {"redeploy": 1}):
        rig.submit("a", serving=serving, **fields)
        rig.settle()
    assert (rig.standing(), rig.clock.now - began < 100) == (("deployed", "Deployed"), True)
