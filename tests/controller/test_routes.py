"""Routes and their canaries, through the real controller and git."""

import pytest

from reconciler.core.types.routes import Counts, StepCounts, Traffic
from reconciler.faults import Outage
from reconciler.spec.loading.folder import read_folder
from reconciler.spec.loading.loader import load_fleet
from tests.controller.memory import HANGS
from tests.controller.rig import Killed

CANARY = {"steps": [10, 50], "step_seconds": 5, "min_requests": 50}
ROUTE = "routes/chat"


@pytest.fixture
def routed(rig):
    rig.submit("a", "b")
    rig.route(to="a")
    rig.settle()
    return rig


def weights(rig):
    return rig.live.splits["chat"].weights


def log(rig):
    return [(each.reason, each.traffic) for each in rig.repository.history(ROUTE)]


def begin(rig, **canary):
    rig.route(to="b", canary=CANARY | canary)
    rig.reach("Canary", ROUTE)


def test_a_route_waits_for_its_target_and_then_is_one_write(routed):
    assert log(routed) == [("WaitingForTarget", None), ("Deployed", "a")]
    routed.route(to={"a": 3, "b": 1})
    assert routed.settle() == {"apply_split": 1, "record": 1}
    assert weights(routed) == {"a": 75, "b": 25}


def test_it_does_not_move_to_what_has_failed_its_gates(routed):
    routed.submit("c", gates={"stress": {"max_p50_seconds": 0.1}})
    routed.route(to="c")
    routed.settle()
    assert (weights(routed), routed.standing(ROUTE)) == ({"a": 100}, ("pending", "WaitingForTarget"))


@pytest.mark.parametrize("text", ["to: [", "to: absent", "to: {a: 0}", "to: b\ncanery: {}", ""])
def test_a_bad_edit_leaves_it_as_it_was(routed, text):
    routed.write({"routes/chat.yaml": text})
    assert routed.settle() == {"record": 1}
    assert (weights(routed), routed.standing(ROUTE)) == ({"a": 100}, ("failed", "InvalidRoute"))


@pytest.mark.parametrize("remove", [lambda rig: rig.delete("a"), lambda rig: rig.submit("a", state="inactive")])
def test_its_target_stays_until_it_has_moved_on(routed, remove):
    commit = remove(routed)
    routed.settle()
    assert (routed.standing("a"), "a" in routed.live.addresses) == (("deployed", "InUse"), True)
    routed.route(to="b")
    routed.settle()
    assert routed.live.addresses.keys() == {"b"}
    assert routed.repository.history("a")[-1].caused_by == commit


def test_a_target_that_has_recovered_still_says_why_it_stays(routed):
    routed.probes.answers = lambda name: not name.startswith("a")
    routed.reach("Unhealthy")
    routed.probes.answers = lambda name: True
    routed.reach("Recovered")
    routed.submit("a", state="inactive")
    routed.settle()
    assert routed.standing("a") == ("deployed", "InUse")


def test_its_target_is_not_retired(routed):
    routed.configure(arena={"retire": {"after_days": 0.0001, "keep_best": 0}})
    routed.spend(3600)
    routed.settle()
    assert (routed.standing("a")[0], routed.standing("b")[0]) == ("deployed", "inactive")


def test_it_keeps_its_task(routed):
    routed.submit("judge", task="classify")
    routed.route(to="judge")
    routed.settle()
    assert (weights(routed), routed.standing(ROUTE)) == ({"a": 100}, ("failed", "OtherTask"))


def test_a_submission_that_becomes_a_route_answers_throughout(rig):
    rig.submit("chat")
    rig.settle()
    rig.write(
        {"submissions/chat.yaml": None, "submissions/v1.yaml": "model_repo: acme/tiny", "routes/chat.yaml": "to: v1"}
    )

    def converged(decision):
        assert "chat" in rig.live.addresses or "chat" in rig.live.splits
        return decision.converged

    rig.run_until(converged)
    assert (rig.live.addresses.keys(), weights(rig)) == ({"v1"}, {"v1": 100})
    rig.revert()
    rig.run_until(converged)
    assert (rig.live.addresses.keys(), rig.live.splits) == ({"chat"}, {})
    rig.write({"submissions/chat.yaml": None, "routes/chat.yaml": "to: typo"})
    rig.run_until(converged)


def test_a_target_keeps_its_task_while_it_has_traffic(routed):
    routed.submit("a", task="classify")
    routed.settle()
    assert (routed.standing("a"), routed.live.addresses["a"].promotion.submission.task) == (
        ("failed", "OtherTask"),
        "generate",
    )
    routed.route()
    routed.settle()
    assert routed.standing("a") == ("deployed", "Deployed")


def test_moving_its_file_to_a_subfolder_changes_no_traffic(routed):
    routed.write({"routes/chat.yaml": None, "routes/prod/chat.yaml": "to: a"})
    assert "delete_split" not in routed.settle()
    assert load_fleet(read_folder(routed.work)).routes.keys() == {"chat"}


def test_going_back_after_a_promotion_is_one_switch_and_going_forward_a_canary_again(routed):
    routed.route(to="a", canary=CANARY)
    begin(routed)
    routed.settle()
    routed.revert()
    assert (routed.settle()["apply_split"], weights(routed)) == (1, {"a": 100})
    routed.revert()
    assert routed.settle()["apply_split"] == 3


def test_many_errors_in_too_few_sessions_for_a_verdict_promote_nothing(routed):
    begin(routed)
    counts = StepCounts(10, Counts(1278, 656, 0, 1), Counts(11_000, 149, 0, 15))
    routed.traffic.follow = lambda steps, *_: Traffic(routed.clock(), dict.fromkeys(steps, counts))
    routed.spend(60)
    assert (routed.standing(ROUTE), weights(routed)) == (("pending", "Inconclusive"), {"a": 90, "b": 10})


def test_a_good_canary_goes_step_by_step_and_each_step_is_a_commit_with_figures(routed):
    begin(routed)
    routed.settle()
    assert log(routed)[2:] == [("Canary", "a 90%, b 10%"), ("Canary", "a 50%, b 50%"), ("Promoted", "b")]
    steps = routed.repository.status.routes["chat"].split.verdict.steps
    assert [(step.percent, step.canary.requests >= 500) for step in steps] == [(10, True), (50, True)]
    assert "no regression found" in routed.git("log", "-1", "--format=%B", "status").replace("\n", " ")


def test_a_faulty_canary_is_rolled_back_and_tried_again_only_once_its_target_changes(routed):
    routed.traffic.faulty = {"b"}
    begin(routed)
    routed.settle()
    assert (weights(routed), routed.standing(ROUTE)) == ({"a": 100}, ("failed", "RolledBack"))
    assert "b fails more often than a" in routed.record(ROUTE).message
    routed.traffic.faulty = set()
    routed.restart()
    assert routed.settle() == {}
    routed.submit("b", redeploy=1)
    routed.settle()
    assert weights(routed) == {"b": 100}


@pytest.mark.parametrize(
    ("on_silence", "standing", "ends"),
    [
        ("wait", ("pending", "TooLittleTraffic"), {"a": 90, "b": 10}),
        ("roll_back", ("failed", "TooLittleTraffic"), {"a": 100}),
        ("promote", ("deployed", "Promoted"), {"b": 100}),
    ],
)
def test_too_little_traffic_is_an_outcome_of_its_own(routed, on_silence, standing, ends):
    routed.traffic.requests = 0
    begin(routed, on_silence=on_silence)
    routed.spend(60, passes=10)
    assert (routed.standing(ROUTE), weights(routed)) == (standing, ends)
    assert "no regression" not in routed.record(ROUTE).message


def test_counters_that_cannot_be_read_promote_nothing_and_still_roll_back(routed):
    routed.traffic.gap = "A gateway is down."
    begin(routed, on_silence="promote")
    routed.spend(60)
    assert (routed.standing(ROUTE), weights(routed)) == (("pending", "CountersUnreadable"), {"a": 90, "b": 10})
    assert routed.run_pass().waiting[ROUTE].blocked
    routed.traffic.faulty = {"b"}
    routed.reach("RolledBack", ROUTE)


def test_a_revert_aborts_in_the_next_pass(routed):
    begin(routed)
    routed.revert()
    routed.run_pass()
    assert weights(routed) == {"a": 100}
    routed.settle()
    assert routed.standing(ROUTE) == ("deployed", "Aborted")


def test_a_faulty_canary_is_rolled_back_while_git_is_down(routed):
    begin(routed)
    routed.traffic.faulty, routed.faults = {"b"}, {"fetch": Outage("Down", ""), "record": Outage("Down", "")}
    routed.wait()
    routed.controller.repair()
    assert weights(routed) == {"a": 100}
    routed.faults = {}
    routed.reach("RolledBack", ROUTE)


@pytest.mark.parametrize("effects", range(1, 7))
def test_a_kill_after_any_effect_loses_no_step(routed, effects):
    routed.route(to="b", canary=CANARY)
    routed.kill_after = routed.counts.total() + effects
    with pytest.raises(Killed):
        routed.settle()
    routed.restart()
    routed.settle()
    assert [traffic for _, traffic in log(routed)[2:]] == ["a 90%, b 10%", "a 50%, b 50%", "b"]


@pytest.mark.parametrize("left", [{}, {"chat": None}])
def test_an_address_that_is_lost_or_damaged_comes_back_from_git(routed, left):
    routed.write({"routes/chat.yaml": "to: ["})
    routed.backend.splits = left
    routed.settle()
    assert weights(routed) == {"a": 100}


def test_deleting_the_file_removes_it_but_deleting_most_routes_waits_for_a_word(routed):
    routed.route()
    routed.settle()
    assert (routed.live.splits, routed.standing(ROUTE)) == ({}, ("torndown", "FileDeleted"))
    routed.write({f"routes/r{n}.yaml": "to: a" for n in range(4)})
    routed.settle()
    routed.write({f"routes/r{n}.yaml": None for n in range(4)})
    routed.settle()
    assert (len(routed.live.splits), routed.record("routes/r0").reason) == (4, "PruneHeld")
    routed.settle(allow_prune=True)
    assert routed.live.splits == {}


def test_a_target_that_is_being_updated_is_not_moved_to(routed):
    routed.backend.workload_fate = lambda plan: HANGS
    routed.write({"submissions/b.yaml": "model_repo: acme/other", "routes/chat.yaml": "to: b"})
    routed.spend(10, passes=10)
    assert weights(routed) == {"a": 100}
