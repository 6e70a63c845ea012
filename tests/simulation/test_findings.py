"""Histories that once broke an invariant, each cut down to its cause."""

from dataclasses import replace

import pytest

from reconciler.core.types.world import Address, Run
from reconciler.faults import Failure, Terminal
from tests.controller.memory import HANGS
from tests.simulation.ending import settle
from tests.simulation.world import Simulation


def deployed(ids, gpu_budget):
    sim = Simulation(gpu_budget)
    sim.edit(ids)
    settle(sim)
    return sim


def test_a_new_service_that_must_grow_does_not_wait_for_the_gpus_that_its_own_promotion_would_free():
    sim = deployed("a", gpu_budget=2)
    serving = sim.record().serving
    sim.edit("a", redeploy=1)
    while len(sim.live.workloads) < 2:
        sim.step()
    sim.edit("a", serving={"max_replicas": 2})
    settle(sim)
    assert (sim.standing(), sim.live.workloads.keys()) == (("pending", "OverGpuBudget"), {serving.name})


@pytest.mark.parametrize("harm", ["kill", "delete_workload"])
def test_a_promoted_service_is_repaired_while_there_is_no_room_for_it_to_grow(harm):
    sim = deployed("a", gpu_budget=1)
    serving = sim.record().serving
    sim.edit("a", serving={"max_replicas": 2})
    getattr(sim.backend, harm)(serving.name)
    settle(sim)
    assert (sim.standing(), sim.record().serving) == (("pending", "OverGpuBudget"), serving)


def test_a_pack_that_failed_for_a_stale_listing_goes_on_once_the_store_shows_its_artifact():
    sim = Simulation(loop={"retries": 0})
    sim.edit("a")
    while not sim.backend.jobs:
        sim.step()
    sim.spells["stale list"] = 1
    sim.step()
    assert sim.standing() == ("failed", "NoArtifact")
    settle(sim)
    assert (sim.standing(), sim.counts["start_job"]) == (("deployed", "Deployed"), 1)


def test_a_refused_restart_is_not_tried_on_every_other_pass():
    sim, tries = deployed("a", gpu_budget=None), []

    def refuse(plan, attempt):
        tries.append(plan)
        raise Terminal("NotEnoughGpuMemory", "No room.")

    sim.backend.workloads.clear()
    sim.backend.start_workload = refuse
    sim.step(20)
    assert (sim.standing(), len(tries)) == (("failed", "NotEnoughGpuMemory"), 1)


def test_an_update_that_no_node_can_take_blocks_no_queue():
    sim = deployed("a", gpu_budget=3)
    sim.edit("a", redeploy=1)
    while len(sim.live.workloads) < 2:
        sim.step()
    [name] = sim.live.workloads.keys() - {sim.record().serving.name}
    stuck = Run("running", None, blocked=Failure("outage", "Unschedulable", ""))
    sim.backend.workloads[name] = replace(sim.backend.workloads[name], run=stuck)
    sim.backend.workload_fate = lambda plan: HANGS if plan.name == name else None
    sim.edit("b", serving={"gpu_count": 2})
    sim.edit("c")
    sim.step(12)
    assert (sim.standing("b"), sim.standing("c")) == (("pending", "OverGpuBudget"), ("deployed", "Deployed"))


def test_an_update_goes_through_when_neither_the_address_nor_git_says_what_was_promoted():
    sim = deployed("a", gpu_budget=None)
    sim.backend.addresses["a"] = Address(None)
    sim.remote.lose_status()
    sim.edit("a", redeploy=1)
    settle(sim)
    assert (sim.standing(), len(sim.live.workloads)) == (("deployed", "Deployed"), 1)


def test_no_probe_is_awaited_of_an_unhealthy_service_that_has_died_for_good():
    sim = deployed("a", gpu_budget=None)
    sim.configure(loop={"retries": 0}, monitor={"restarts": 0})
    sim.sick.add(name := sim.record().serving.name)
    sim.step(4)
    sim.backend.kill(name)
    assert (sim.step(3).converged, sim.standing()) == (True, ("failed", "Unhealthy"))


def test_a_service_that_dies_for_good_while_its_bounds_change_is_not_updated_to_and_fro():
    sim = Simulation(loop={"retries": 0})
    sim.edit("a")
    settle(sim)
    sim.edit("a", serving={"max_replicas": 2})
    sim.step()
    sim.backend.kill(sim.record().serving.name)
    settle(sim)
    assert (sim.standing(), sim.counts["update_workload"]) == (("failed", "ServerDied"), 1)


def test_an_inactive_submission_that_a_route_holds_up_keeps_the_weights_of_its_file():
    sim = deployed("a", gpu_budget=None)
    sim.route("r", {"to": "a"})
    settle(sim)
    sim.edit("a", model_repo="acme/crashing")
    sim.step(3)
    sim.edit("a", state="inactive")
    sim.step()
    packed = {key for key, manifest in sim.store.artifacts.items() if manifest}
    settle(sim)
    assert (sim.standing(), len(packed), sim.store.artifacts.keys()) == (("deployed", "InUse"), 2, packed)
