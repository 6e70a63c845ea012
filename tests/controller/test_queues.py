"""Job slots, rollout slots and the GPU budget."""

from collections import Counter

import pytest

from reconciler.faults import Failure
from tests.controller.memory import HANGS

REPLACE = {"rollout": "replace"}


def test_jobs_run_side_by_side_up_to_the_limit_and_the_rest_wait_in_order_with_no_deadline(make_rig):
    rig = make_rig(loop={"max_jobs": 2, "deadline_seconds": {"pack": 1000}})
    rig.backend.job_fate = lambda _: HANGS
    for id in "dcba":
        rig.submit(id, model_repo=f"acme/{id}")
        rig.spend(3)
    assert [rig.record(id).reason for id in "dcba"] == ["Packing", "Packing", "WaitingForJobSlot", "WaitingForJobSlot"]

    rig.spend(600)
    rig.delete("d")
    rig.spend(3)
    assert [rig.record(id).reason for id in "ba"] == ["Packing", "WaitingForJobSlot"]

    rig.spend(600)
    assert [rig.record(id).reason for id in "cb"] == ["DeadlineExceeded", "Packing"]
    assert rig.record("a").status == "pending"


def test_a_job_that_backs_off_holds_no_slot(make_rig):
    rig = make_rig(loop={"max_jobs": 1, "backoff_seconds": 300})
    rig.backend.job_fate = lambda plan: Failure("retry", "Died", "") if "acme/tiny" in str(plan) else None
    rig.submit("a")
    rig.submit("b", model_repo="acme/other")
    rig.reach("Deployed", "b")
    assert rig.standing("a") == ("pending", "Died")


def test_rollouts_are_bounded(make_rig):
    rig = make_rig(loop={"max_rollouts": 2})
    rig.submit(*"abcde")
    busiest = []

    def converged(decision):
        busiest.append(len(rig.live.workloads) - len(rig.live.addresses))
        return decision.converged

    rig.run_until(converged)
    assert (max(busiest), len(rig.live.addresses)) == (2, 5)


def test_what_no_running_work_will_make_room_for_blocks_neither_the_queue_nor_convergence(make_rig):
    rig = make_rig(gpu_budget=3)
    rig.submit("a", serving={"gpu_count": 4})
    rig.submit("b", serving={"gpu_count": 2})
    rig.submit("c", serving={"gpu_count": 2})
    rig.settle()
    assert [rig.record(id).reason for id in "abc"] == ["OverGpuBudget", "Deployed", "OverGpuBudget"]

    rig.submit("b", serving={"gpu_count": 2}, state="inactive")
    rig.settle()
    assert [rig.record(id).reason for id in "abc"] == ["OverGpuBudget", "Inactive", "Deployed"]


def test_a_small_request_does_not_overtake_one_that_running_work_will_make_room_for(make_rig):
    rig = make_rig(gpu_budget=3)
    rig.submit("a")
    rig.settle()
    rig.tasks.gate_fate = lambda _: HANGS
    rig.submit("a", redeploy=1)
    rig.reach("Gating")
    rig.submit("c", serving={"gpu_count": 2})
    rig.spend(3)
    rig.submit("b")
    rig.spend(3)
    assert [rig.record(id).reason for id in "cb"] == ["WaitingForGpus", "WaitingForGpus"]

    rig.tasks.gate_fate = lambda _: None
    rig.settle()
    assert [rig.record(id).reason for id in "acb"] == ["Deployed", "Deployed", "OverGpuBudget"]


def test_with_no_spare_gpu_surge_waits_and_replace_goes_ahead(make_rig):
    rig = make_rig(gpu_budget=1)
    rig.submit("a")
    rig.settle()
    serving = rig.record().serving
    rig.submit("a", redeploy=1)
    rig.settle()
    assert (rig.record().reason, rig.record().serving) == ("OverGpuBudget", serving)
    assert "rollout: replace" in rig.record().message

    rig.submit("a", redeploy=1, serving=REPLACE)
    rig.settle()
    assert rig.record().status == "deployed"
    assert rig.record().serving != serving


@pytest.mark.parametrize("failure", [{"gates": {"stress": {"max_p50_seconds": 0.001}}}, {"model_repo": "acme/bad"}])
def test_a_failed_replace_brings_the_old_revision_back_on_gpus_that_nobody_took(make_rig, failure):
    rig = make_rig(gpu_budget=1)
    rig.backend.workload_fate = lambda plan: Failure("terminal", "Broken", "") if "acme/bad" in str(plan) else None
    rig.submit("a")
    rig.settle()
    serving = rig.record().serving
    rig.submit("b")
    rig.settle()

    rig.submit("a", redeploy=1, serving=REPLACE, **failure)
    assert rig.settle()["start_workload"] == 2
    assert (rig.record().status, rig.record().serving) == ("failed", serving)
    assert rig.record("b").reason == "OverGpuBudget"
    assert rig.settle() == Counter()
