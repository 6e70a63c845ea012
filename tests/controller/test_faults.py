"""Failures, outages and kills."""

from collections import Counter
from dataclasses import replace

import pytest

from reconciler.core.types.world import Address
from reconciler.faults import Failure, Outage, Terminal
from tests.controller.memory import HANGS
from tests.controller.rig import Killed

DIED = Failure("retry", "Died", "It died.")
HUB_DOWN = Failure("outage", "HubUnavailable", "The Hub is down.")
FATES = {
    "resolve": ("tasks", "resolve_fate"),
    "pack": ("backend", "job_fate"),
    "deploy": ("backend", "workload_fate"),
    "gate": ("tasks", "gate_fate"),
}


def doom(rig, stage, fate):
    """Everything of acme/bad meets `fate` in that stage."""
    part, name = FATES[stage]
    setattr(getattr(rig, part), name, lambda work: fate if "acme/bad" in repr(work) else None)


@pytest.mark.parametrize("stage", FATES)
@pytest.mark.parametrize("fate", [Failure("terminal", "Broken", "It cannot work."), DIED], ids=lambda f: f.kind)
def test_a_failure_in_any_stage_holds_and_harms_nothing_else(deployed, stage, fate):
    serving = deployed.record().serving
    doom(deployed, stage, fate)
    deployed.submit("a", model_repo="acme/bad")
    deployed.submit("b", model_repo="acme/other")
    deployed.settle()

    record = deployed.record()
    assert (record.status, record.stage, record.reason, record.message) == ("failed", stage, fate.reason, fate.message)
    assert record.serving == serving
    assert deployed.record("b").status == "deployed"

    doom(deployed, stage, None)
    deployed.restart()
    deployed.submit("a", model_repo="acme/bad", model_name="No input of the stage")
    assert deployed.settle() == Counter(record=1)

    deployed.submit("a", model_repo="acme/bad", redeploy=1)
    deployed.settle()
    assert deployed.record().status == "deployed"


@pytest.mark.parametrize(("stage", "start"), [("pack", "start_job"), ("deploy", "start_workload")])
def test_retries_back_off_and_are_bounded_across_restarts_of_the_loop(rig, stage, start):
    doom(rig, stage, DIED)
    rig.submit("a", model_repo="acme/bad")
    rig.reach("Died")
    died_at = rig.clock.now

    rig.run_until(lambda _: rig.record().status == "failed" or rig.restart())

    assert rig.counts[start] == 3
    assert rig.clock.now - died_at >= 5 + 10


@pytest.mark.parametrize("stage", FATES)
def test_a_stage_that_hangs_fails_at_its_deadline_and_a_longer_one_tries_again(make_rig, stage):
    rig = make_rig(loop={"deadline_seconds": {stage: 20}})
    doom(rig, stage, HANGS)
    rig.submit("a", model_repo="acme/bad")
    rig.settle()
    assert (*rig.standing(), rig.record().stage) == ("failed", "DeadlineExceeded", stage)
    assert f"loop.deadline_seconds.{stage}" in rig.record().message

    doom(rig, stage, None)
    rig.configure(loop={"deadline_seconds": {stage: 40}})
    rig.settle()
    assert rig.record().status == "deployed"


@pytest.mark.parametrize("stage", ["resolve", "pack"])
def test_an_outage_uses_up_neither_retries_nor_deadlines_and_makes_one_commit(rig, stage):
    doom(rig, stage, HUB_DOWN)
    rig.submit("a", model_repo="acme/bad")
    rig.reach("HubUnavailable")
    commits = rig.counts["record"]

    rig.spend(20_000, passes=40)
    assert (rig.standing(), rig.counts["record"]) == (("pending", "HubUnavailable"), commits)

    doom(rig, stage, None)
    rig.clock.now += 300
    rig.settle()
    assert rig.record().status == "deployed"


@pytest.mark.parametrize("read", ["fetch", "observe", "list"])
def test_a_failed_read_changes_nothing(deployed, read):
    deployed.delete("a")
    deployed.faults[read] = Outage("Down", "It is down.")
    effects = deployed.counts.copy()

    with pytest.raises(Outage):
        deployed.run_pass()

    assert deployed.counts == effects


def test_no_work_starts_while_its_pin_cannot_be_committed(rig):
    rig.submit("a")
    rig.reach("Resolving")
    rig.faults["record"] = Outage("PushRejected", "No.")
    for _ in range(3):
        rig.wait()
        with pytest.raises(Outage):
            rig.run_pass()
    assert rig.counts["start_job"] == 0

    rig.faults.clear()
    assert rig.settle()["start_job"] == 1


@pytest.mark.parametrize(("write", "stage"), [("start_job", "pack"), ("start_workload", "deploy")])
def test_what_the_backend_refuses_fails_and_is_not_sent_again(rig, write, stage):
    rig.faults[write] = Terminal("Refused", "The backend says no.")
    rig.submit("a")
    rig.settle()
    assert (*rig.standing(), rig.record().stage) == ("failed", "Refused", stage)

    rig.faults.clear()
    assert rig.settle() == Counter()


def test_a_broken_file_fails_with_its_line_and_loses_nothing(deployed):
    live, serving = deployed.live, deployed.record().serving
    deployed.write({"submissions/a.yaml": "model_repo: acme/tiny\nquantisation: fp8\n"})
    deployed.settle()
    assert deployed.standing() == ("failed", "InvalidSubmission")
    assert "submissions/a.yaml:2:1" in deployed.record().message
    assert (deployed.live, deployed.record().serving) == (live, serving)

    deployed.revert()
    assert deployed.settle() == Counter(record=1)


def test_a_broken_file_of_an_inactive_submission_keeps_its_weights(deployed):
    deployed.submit("a", state="inactive")
    deployed.settle()
    deployed.write({"submissions/a.yaml": "{"})
    deployed.settle()

    deployed.submit("a")
    assert deployed.settle()["start_job"] == 0


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("name: [", "InvalidSettings"),
        ("name: other", "PlacementChanged"),
        ("name: test\nstore: {url: /x}", "PlacementChanged"),
    ],
)
def test_settings_that_are_invalid_or_would_orphan_something_stop_the_pass(deployed, settings, reason):
    deployed.write({"reconciler.yaml": settings, "submissions/a.yaml": None})
    with pytest.raises(Terminal) as refusal:
        deployed.run_pass()
    assert refusal.value.reason == reason


def test_the_name_may_change_once_nothing_is_live(deployed):
    deployed.delete("a")
    deployed.settle()
    deployed.configure(name="other")
    deployed.submit("b")
    deployed.settle()
    assert deployed.record("b").status == "deployed"


@pytest.mark.parametrize("file", ["model_repo: acme/tiny", "{", "model_repo: acme/bad"])
@pytest.mark.parametrize("harm", ["killed", "deleted", "address deleted", "address damaged", "all deleted"])
def test_what_is_promoted_is_repaired_with_no_gate_whatever_its_file_says(deployed, file, harm):
    serving, backend = deployed.record().serving, deployed.backend
    doom(deployed, "pack", Failure("terminal", "Broken", "It cannot work."))
    deployed.write({"submissions/a.yaml": file})
    deployed.settle()
    if harm == "killed":
        backend.kill(serving.name)
    if harm in ("deleted", "all deleted"):
        backend.workloads.clear()
    if harm in ("address deleted", "all deleted"):
        backend.addresses.clear()
    if harm == "address damaged":
        backend.addresses["a"] = Address(None)

    assert deployed.settle()["gate"] == 0
    assert deployed.record().serving == serving


def test_a_promoted_service_that_keeps_dying_is_failed_but_never_cleaned_up(deployed):
    name = deployed.record().serving.name
    deployed.backend.workload_fate = lambda _: DIED
    deployed.backend.kill(name)

    assert deployed.settle()["start_workload"] == 2
    assert (deployed.standing(), deployed.record().serving) == (("failed", "Died"), None)
    assert deployed.live.addresses["a"].promotion.plan.name in deployed.live.workloads


def test_a_server_that_dies_once_a_day_is_always_started_again(deployed):
    for _ in range(4):
        deployed.clock.now += 86_400
        deployed.backend.kill(deployed.record().serving.name)
        deployed.settle()
    assert deployed.record().status == "deployed"


def test_a_lost_artifact_is_packed_again_under_the_running_service(deployed):
    deployed.store.artifacts.clear()
    effects = deployed.settle()
    assert (effects["start_job"], effects["start_workload"], deployed.record().status) == (1, 0, "deployed")


def live_through(rig):
    for change in (lambda: rig.submit("a"), lambda: rig.submit("a", quantization="fp8"), lambda: rig.delete("a")):
        commit = change()
        try:
            rig.settle()
        except Killed:
            rig.tasks.branches["acme/tiny"] = "moved" if rig.counts["start_job"] else "first"
            rig.restart()
            rig.settle()
        serving = rig.record().serving
        serving = serving and replace(serving, source_commit=serving.source_commit == commit)  # each rig has its own
        yield rig.standing(), serving, sorted(rig.store.artifacts), sorted(rig.live.workloads)


def test_killed_after_any_effect_it_ends_the_same_with_no_work_redone(make_rig):
    undisturbed = make_rig()
    expected = list(live_through(undisturbed))

    for effect in range(1, undisturbed.counts.total() + 1):
        rig = make_rig()
        rig.kill_after = effect
        assert list(live_through(rig)) == expected, effect
        assert (rig.counts["start_job"], rig.counts["start_workload"]) == (2, 2), effect
