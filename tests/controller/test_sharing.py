"""Several submissions on one workload: variants of one model, and the adapters of one base."""

import pytest

from reconciler.faults import Failure
from tests.simulation.world import ClusterPlanner

BROKEN = Failure("terminal", "Broken", "It cannot work.")
DEPLOYED = ("deployed", "Deployed")


def share(rig, id, temperature=1.0, tokens=1024, **serving):
    sampling = {"temperature": temperature, "max_input_tokens": tokens}
    rig.submit(id, serving={"share": True, **serving}, generation_params=sampling)


def only_workload(rig):
    [workload] = rig.live.workloads.values()
    return workload


@pytest.fixture
def on_cluster(make_rig):
    def make(gpu_budget=None):
        rig = make_rig(gpu_budget=gpu_budget)
        rig.backend.planner = ClusterPlanner("test", rig.store.uri)
        return rig

    return make


def test_variants_run_on_one_gpu_each_with_its_own_gate_and_address(make_rig):
    rig = make_rig(gpu_budget=1)
    for index, id in enumerate("abcde"):
        share(rig, id, temperature=index / 5, tokens=1000 + 20 * index)
    effects = rig.settle()
    assert (effects["start_workload"], effects["gate"], effects["promote"]) == (1, 5, 5)
    assert {rig.standing(id) for id in "abcde"} == {DEPLOYED}
    assert len({rig.record(id).arena_revision for id in "abcde"}) == 5


def test_one_that_joins_fails_or_leaves_disturbs_no_other_and_the_last_takes_the_workload_down(rig):
    share(rig, "a")
    rig.settle()
    record = rig.record()
    share(rig, "b", temperature=0.5)
    rig.submit("c", serving={"share": True}, gates={"stress": {"max_p50_seconds": 0.1}})
    effects = rig.settle()
    assert (rig.standing("b"), rig.standing("c")) == (DEPLOYED, ("failed", "TooSlow"))
    rig.delete("b")
    assert not {"start_workload", "update_workload", "delete_workload"} & (effects + rig.settle()).keys()
    assert rig.record() == record
    rig.delete("a")
    rig.settle()
    assert not rig.live.workloads


def test_the_last_owners_requests_are_drained_also_when_two_leave_at_once(make_rig):
    rig = make_rig(loop={"drain_seconds": 30})
    rig.submit("a", "b", serving={"share": True})
    rig.settle()
    rig.delete("a", "b")
    rig.spend(20)
    assert (only_workload(rig).run.phase, rig.live.addresses) == ("done", {})
    rig.settle()
    assert not rig.live.workloads


def test_turning_share_on_and_off_is_a_rollout(rig):
    rig.submit("a", "b")
    rig.settle()
    rig.submit("a", "b", serving={"share": True})
    assert (rig.settle()["gate"], len(rig.live.workloads)) == (2, 1)
    rig.submit("b")
    assert (rig.settle()["gate"], len(rig.live.workloads)) == (1, 2)


def test_a_full_budget_is_no_obstacle_to_sharing_with_replace(make_rig):
    rig = make_rig(gpu_budget=3)
    rig.submit("a", "b", "c", serving={"rollout": "replace"})
    rig.settle()
    rig.submit("a", "b", "c", serving={"rollout": "replace", "share": True})
    rig.settle()
    assert ({rig.standing(id) for id in "abc"}, len(rig.live.workloads)) == ({DEPLOYED}, 1)


def test_the_bounds_are_the_highest_of_the_owners_and_fall_when_one_leaves(on_cluster):
    rig = on_cluster()
    share(rig, "a", replicas=2)
    rig.settle()
    share(rig, "b", max_replicas=4)
    assert "start_workload" not in rig.settle()
    assert only_workload(rig).live["replicas"] == [2, 4]
    rig.delete("b")
    rig.settle()
    assert only_workload(rig).live["replicas"] == [2, 2]


def test_bounds_that_the_budget_refuses_hold_up_only_the_one_that_asks(on_cluster):
    rig = on_cluster(gpu_budget=2)
    share(rig, "a")
    rig.settle()
    share(rig, "b", replicas=3)
    rig.settle()
    assert (rig.standing("a"), rig.standing("b")) == (DEPLOYED, ("pending", "OverGpuBudget"))
    assert only_workload(rig).gpus == 1


def test_raising_redeploy_restarts_a_shared_workload_only_if_it_is_dead(make_rig):
    rig = make_rig(loop={"retries": 0})
    rig.submit("a", "b", serving={"share": True})
    rig.settle()
    rig.submit("a", serving={"share": True}, redeploy=1)
    effects = rig.settle()
    assert (effects["gate"], effects["start_workload"]) == (1, 0)
    rig.backend.kill(rig.record().serving.name)
    rig.settle()
    assert rig.record("b").status == "failed"
    rig.submit("a", serving={"share": True}, redeploy=2)
    rig.settle()
    assert (rig.record("a").status, rig.record("b").status) == ("deployed", "deployed")


def test_adapters_pack_their_base_once_and_come_and_go_with_no_restart(rig):
    rig.submit("a", model_repo="acme/lora-a8", quantization="fp8")
    rig.submit("b", model_repo="acme/lora-b16", quantization="fp8")
    effects = rig.settle()
    assert (effects["start_job"], effects["start_workload"]) == (3, 1)
    assert "--max-lora-rank=16" in only_workload(rig).live["args"]
    assert rig.record().serving.model == rig.record().artifact.key
    rig.tasks.branches["acme/tiny"] = "moved"
    rig.submit("c", model_repo="acme/lora-c8", quantization="fp8")
    rig.submit("a", model_repo="acme/lora-a8", quantization="fp8", revision="v2", redeploy=1)
    effects = rig.settle()
    rig.delete("b")
    effects += rig.settle()
    assert (effects["start_job"], effects["gate"]) == (2, 2)
    assert not {"start_workload", "update_workload", "delete_workload"} & effects.keys()
    rig.delete("a", "c")
    rig.settle()
    assert (rig.store.artifacts, rig.live.workloads) == ({}, {})


def test_the_base_moves_when_all_its_adapters_raise_redeploy(rig):
    rig.submit("a", "b", model_repo="acme/lora-8")
    rig.settle()
    base = only_workload(rig).artifact
    rig.tasks.branches["acme/tiny"] = "moved"
    rig.submit("a", "b", model_repo="acme/lora-8", redeploy=1)
    rig.settle()
    assert only_workload(rig).artifact != base


@pytest.mark.parametrize("passes", [True, False])
def test_the_others_follow_a_higher_rank_only_once_it_has_passed_its_gates(rig, passes):
    rig.submit("a", model_repo="acme/lora-8")
    rig.settle()
    record = rig.record()
    rig.tasks.gate_fate = lambda plan: None if passes or plan.candidate.submission.id == "a" else BROKEN
    rig.submit("b", model_repo="acme/lora-40")
    rig.settle()
    assert (rig.record() != record) is passes
    assert f"--max-lora-rank={64 if passes else 16}" in only_workload(rig).live["args"]
    rig.delete("b")
    assert "start_workload" not in rig.settle()


def test_adapters_of_mixed_ranks_start_one_server(make_rig):
    rig = make_rig(gpu_budget=1)
    for id, rank in zip("abc", (8, 64, 32), strict=True):
        rig.submit(id, model_repo=f"acme/lora-{rank}")
    assert rig.settle()["start_workload"] == 1
    assert {rig.standing(id) for id in "abc"} == {DEPLOYED}


def test_owners_that_all_replace_their_workload_need_no_spare_gpu(make_rig):
    rig, serving = make_rig(gpu_budget=1), {"share": True, "rollout": "replace"}
    rig.submit("a", "b", "c", serving=serving)
    rig.settle()
    rig.submit("a", "b", "c", serving=serving, revision="v2")
    assert rig.settle()["start_workload"] == 1
    assert {rig.standing(id) for id in "abc"} == {DEPLOYED}


def test_a_submission_whose_server_cannot_start_does_not_size_that_of_the_next(rig):
    rig.backend.workload_fate = lambda plan: BROKEN if plan.sharing.capacity.context > 10_000 else None
    share(rig, "big", tokens=30_000)
    rig.settle()
    share(rig, "a")
    assert rig.settle()["start_workload"] == 1
    assert (rig.standing(), rig.standing("big")) == (DEPLOYED, ("failed", "Broken"))


def test_replace_stops_nothing_for_a_shared_workload_that_may_not_grow(on_cluster):
    rig = on_cluster(gpu_budget=2)
    rig.submit("a")
    share(rig, "b")
    rig.settle()
    serving = rig.record().serving
    share(rig, "a", replicas=2, rollout="replace")
    rig.settle()
    assert (rig.standing(), rig.record().serving) == (("pending", "OverGpuBudget"), serving)
