"""Scale to zero."""

import pytest

from reconciler.faults import Failure, Outage, Terminal
from tests.controller.memory import HANGS

SLEEPS = {"replicas": 0, "idle_seconds": 60}
DEPLOYED = ("deployed", "Deployed")


def states(rig):
    """Of each submission's workload."""
    names = {id: address.promotion.plan.name for id, address in rig.live.addresses.items()}
    return {id: rig.live.sleeps[name].state if name in rig.live.sleeps else "awake" for id, name in names.items()}


def call(rig, ids):
    rig.traffic.called = set(ids)
    return rig.settle()


def idle(rig, seconds=100):
    rig.traffic.called = set()
    rig.spend(seconds)
    rig.settle()


def asleep(rig, *ids, **fields):
    for id in ids:
        rig.submit(id, serving=SLEEPS, **fields)
        rig.settle()
        idle(rig)
    return rig


def test_sleeping_and_waking_make_no_commit_and_wake_only_what_is_called(rig):
    rig.submit("a", "b", serving=SLEEPS)
    rig.settle()
    before = rig.counts["record"], rig.gates
    idle(rig, 30)
    assert states(rig) == {"a": "awake", "b": "awake"}
    idle(rig)
    assert (states(rig), rig.live.workloads) == ({"a": "asleep", "b": "asleep"}, {})
    rig.restart()
    call(rig, "a")
    assert states(rig) == {"a": "awake", "b": "asleep"}
    assert (rig.counts["record"], rig.gates) == before


def test_counters_that_cannot_be_read_put_nothing_to_sleep(rig):
    rig.submit("a", serving=SLEEPS)
    rig.settle()
    rig.traffic.gap = "No gateway is running."
    idle(rig)
    assert states(rig) == {"a": "awake"}
    assert rig.run_pass().warnings == ("no workload is put to sleep. No gateway is running.",)


def test_a_request_that_comes_as_it_falls_asleep_keeps_the_server(rig):
    rig.submit("a", serving=SLEEPS)
    rig.settle()
    rig.spend(100, passes=1)
    assert states(rig) == {"a": "asleep"}
    assert call(rig, "a") == {"delete_sleep": 1}


def test_a_shared_workload_sleeps_only_if_all_its_owners_let_it(rig):
    rig.submit("a", serving=SLEEPS | {"share": True})
    rig.submit("b", serving={"share": True})
    rig.settle()
    idle(rig)
    assert states(rig) == {"a": "awake", "b": "awake"}
    rig.submit("b", serving=SLEEPS | {"share": True, "idle_seconds": 500})
    rig.settle()
    idle(rig)
    assert states(rig)["a"] == "awake"
    idle(rig, 500)
    assert not rig.live.workloads


def test_the_longest_idle_gives_way_and_one_in_use_does_not(make_rig):
    rig = asleep(make_rig(gpu_budget=2), "a", "b", "c")
    for id in "ba":
        call(rig, id)
        idle(rig, 10)
    call(rig, "c")
    assert states(rig) == {"a": "awake", "b": "asleep", "c": "awake"}
    call(rig, "abc")
    assert states(rig) == {"a": "awake", "b": "no room", "c": "awake"}
    call(rig, "ac")
    assert states(rig)["b"] == "asleep"


def test_a_workload_gives_way_to_a_rollout_once_it_is_really_idle_and_light_traffic_makes_no_commit(make_rig):
    rig = make_rig(gpu_budget=1)
    rig.submit("a", serving={"replicas": 0})
    rig.settle()
    rig.submit("b")
    rig.settle()
    before = rig.counts.copy()
    for _ in range(5):
        call(rig, "a")
        idle(rig, 4)
    assert (rig.standing("b"), rig.counts) == (("pending", "OverGpuBudget"), before)
    idle(rig, 70)
    assert (rig.standing("b"), states(rig)) == (DEPLOYED, {"a": "asleep", "b": "awake"})


def test_only_an_edit_that_needs_a_gate_or_a_replica_wakes_it(rig):
    asleep(rig, "a").submit("a", serving=SLEEPS, model_name="Renamed")
    assert "start_workload" not in rig.settle()
    rig.submit("a", serving=SLEEPS, generation_params={"temperature": 0.5})
    assert rig.settle().keys() >= {"start_workload", "gate"}
    idle(rig)
    rig.submit("a", generation_params={"temperature": 0.5})
    assert "gate" not in rig.settle()
    idle(rig)
    assert states(rig) == {"a": "awake"}


@pytest.mark.parametrize(("budget", "standing"), [(2, DEPLOYED), (1, ("failed", "NoRoomToWake"))])
def test_a_gate_wakes_its_baseline_and_never_goes_without(make_rig, budget, standing):
    rig, compared = asleep(make_rig(gpu_budget=budget), "a"), []
    rig.tasks.gate_fate = lambda plan: compared.append(plan.candidate.baseline) if plan.gate == "fidelity" else None
    rig.submit("b", gates={"fidelity": {"baseline": "a"}})
    rig.settle()
    assert rig.standing("b") == standing
    assert [peer.submission.id for peer in compared] == ["a"] * (standing == DEPLOYED)


def test_a_route_moves_to_a_sleeper(rig):
    asleep(rig, "a").route(to="a")
    assert rig.settle().keys() == {"apply_split", "record"}


def test_a_wake_that_fails_for_good_is_recorded(rig):
    asleep(rig, "a").backend.workload_fate = lambda plan: Failure("terminal", "Broken", "It cannot start.")
    call(rig, "a")
    assert (rig.standing(), rig.live.sleeps) == (("failed", "Broken"), {})


def test_a_lost_note_starts_nothing(rig):
    asleep(rig, "a").backend.sleeps.clear()
    assert rig.settle() == {"note_sleep": 1}


def test_it_wakes_while_git_is_down(rig):
    asleep(rig, "a").faults["fetch"] = Outage("Down", "It is down.")
    rig.traffic.called = {"a"}
    for _ in range(3):
        rig.controller.repair()
        rig.wait()
    assert (states(rig), len(rig.live.workloads)) == ({"a": "awake"}, 1)


def test_it_wakes_while_the_fleet_is_suspended(rig):
    asleep(rig, "a").configure(suspend=True)
    assert call(rig, "a").keys() == {"note_sleep", "start_workload", "delete_sleep"}


def test_a_held_request_comes_before_the_rollouts_that_queue(make_rig):
    rig = asleep(make_rig(gpu_budget=1), "a")
    rig.submit("b", "c", model_repo="acme/other")
    rig.reach("Packing", "b")
    call(rig, "a")
    assert (states(rig), rig.standing("b")) == ({"a": "awake"}, ("pending", "OverGpuBudget"))


def test_one_owners_replacement_does_not_keep_a_shared_workload_asleep(rig):
    serving = SLEEPS | {"share": True, "rollout": "replace"}
    rig.submit("a", "b", serving=serving)
    rig.settle()
    idle(rig)
    rig.backend.workload_fate = lambda plan: HANGS if plan.pin.model.repo == "acme/other" else None
    rig.submit("a", model_repo="acme/other", serving=serving)
    rig.reach("Starting")
    rig.traffic.called = {"b"}
    rig.spend(5, passes=5)
    assert states(rig)["b"] == "awake"


def test_with_no_budget_an_idle_workload_gives_way_when_the_gpu_is_full(rig, monkeypatch):
    def start_if_alone(plan, attempt):
        if rig.backend.workloads:
            raise Terminal("NotEnoughGpuMemory", "The GPU is full.")
        start(plan, attempt)

    start = asleep(rig, "a", "b").backend.start_workload
    monkeypatch.setattr(rig.backend, "start_workload", start_if_alone)
    call(rig, "a")
    idle(rig, 5)
    call(rig, "b")
    assert states(rig) == {"a": "asleep", "b": "awake"}


def test_a_restart_by_the_monitor_is_no_sleep_and_keeps_the_gpu(make_rig):
    rig = make_rig(gpu_budget=1)
    rig.submit("a", serving=SLEEPS)
    rig.settle()
    rig.submit("b")
    rig.traffic.called, rig.probes.answers = {"a"}, lambda name: False
    rig.reach("Unhealthy")
    rig.probes.answers = lambda name: True
    rig.settle()
    assert (rig.standing(), rig.standing("b")) == (("deployed", "Recovered"), ("pending", "OverGpuBudget"))


@pytest.mark.parametrize("baseline_of_a", [None, "b"])
def test_a_sleeping_baseline_that_is_being_replaced_fails_no_gate(rig, baseline_of_a):
    asleep(rig, "a", "b")
    for id, baseline in (("a", baseline_of_a), ("b", "a")):
        rig.submit(id, redeploy=1, serving=SLEEPS | {"rollout": "replace"}, gates={"fidelity": {"baseline": baseline}})
    rig.tasks.gate_fate = lambda plan: HANGS if plan.gate == "stress" and plan.candidate.submission.id == "a" else None
    rig.spend(12, passes=12)
    rig.tasks.gate_fate = lambda plan: None
    rig.settle()
    assert (rig.standing("a"), rig.standing("b")) == (DEPLOYED, DEPLOYED)
