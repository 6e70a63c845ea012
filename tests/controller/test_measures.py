"""Reward models, baselines, the safety score and the profile, in the lifecycle."""

import pytest

from reconciler.core.types.measures import Safety
from reconciler.faults import Failure, Terminal
from tests.controller.memory import HANGS, LATENCY, RESULTS

JUDGE = {"model_repo": "acme/judge", "task": "classify"}
BEST_OF = {"reward_model": "judge", "generation_params": {"best_of": 4}}
DIED = Failure("retry", "JobDied", "It was killed.")


def auxiliary_jobs(rig, command, fate):
    """Ends each job of that command by `fate(try)`, and returns the list of their arguments."""
    seen = []

    def job_fate(plan):
        if plan.manifest["args"][0] != command:
            return None
        seen.append(plan.manifest["args"])
        return fate(len(seen))

    rig.backend.job_fate = job_fate
    return seen


def _baseline_of(plan):
    return {plan.candidate.submission.id: plan.candidate.baseline} if plan.gate == "fidelity" else {}


@pytest.fixture
def judged(rig):
    rig.configure(safety={"scorer": "judge"})
    rig.submit("judge", **JUDGE)
    return rig


def test_a_submission_waits_for_its_reward_model_which_stays_while_it_is_in_use(rig):
    rig.submit("judge", **JUDGE, state="inactive")
    rig.submit("a", **BEST_OF)
    rig.settle()
    assert (rig.standing(), rig.live.workloads) == (("pending", "WaitingForRewardModel"), {})
    rig.submit("judge", **JUDGE)
    rig.settle()
    assert "--runner=pooling" in rig.live.workloads[rig.record("judge").serving.name].live["args"]

    for leave in (lambda: rig.submit("judge", **JUDGE, state="torndown"), lambda: rig.delete("judge")):
        leave()
        rig.backend.kill(rig.record("judge").serving.name)
        rig.settle()
        assert (rig.standing("judge"), bool(rig.record("judge").serving)) == (("deployed", "InUse"), True)
    rig.submit("a")
    rig.settle()
    assert (rig.standing(), rig.standing("judge")) == (("deployed", "Deployed"), ("torndown", "FileDeleted"))


def test_a_baseline_that_is_on_its_way_is_waited_for_but_not_in_a_circle(rig):
    baselines = {}
    rig.tasks.gate_fate = lambda gate: baselines.update(_baseline_of(gate))
    for id, other in ("ab", "bc", "cb"):
        rig.submit(id, gates={"fidelity": {"baseline": other}})
    rig.settle()
    assert (baselines["a"].url, baselines["b"]) == (rig.record("b").serving.url, None)


def test_the_old_service_drains_unless_it_is_idle_and_so_does_the_last(deployed):
    deployed.configure(loop={"drain_seconds": 10})
    old = deployed.record().serving.name
    deployed.submit("a", redeploy=1)
    deployed.run_until(lambda _: deployed.record().serving.name != old)
    for leave in (lambda: None, lambda: deployed.delete("a")):
        leave()
        deleted = deployed.counts["delete_workload"]
        deployed.spend(4)
        assert deployed.counts["delete_workload"] == deleted
        assert deployed.settle()["delete_workload"] == 1


def test_with_no_threshold_the_score_follows_deployment_and_its_failure_gives_no_score(judged):
    auxiliary_jobs(judged, "score", lambda _: DIED)
    judged.submit("a")
    judged.settle()
    record = judged.record()
    assert (record.status, record.family_friendly_score, record.safety_error) == (
        "deployed",
        None,
        "JobDied: It was killed.",
    )

    seen = auxiliary_jobs(judged, "score", lambda _: None)
    judged.submit("a", redeploy=1)
    judged.settle()
    judged.submit("a", redeploy=1, serving={"args": {"seed": 1}})
    judged.settle()
    record = judged.record()
    assert (record.family_friendly_score, record.family_friendly_standard_error, record.safety_error) == (
        0.9,
        0.03,
        None,
    )
    assert [step.reason for step in judged.repository.history("a")].count("Deployed") == 3
    assert "a: record updated" in judged.git("log", "--format=%s", "status")
    assert (len(seen), f"--scorer={judged.record('judge').serving.url}" in seen[0]) == (1, True)


def test_with_a_threshold_the_score_is_a_gate(judged):
    judged.submit("a", gates={"safety": {"min_score": 0.8}})
    judged.settle()
    serving = judged.record().serving
    judged.backend.report = lambda plan: {"result": Safety(0.5, 0.05, 100, ("You fool.",))}
    judged.submit("a", gates={"safety": {"min_score": 0.8}}, quantization="fp8")
    judged.settle()
    record = judged.record()
    assert (judged.standing(), record.family_friendly_score, record.serving) == (("failed", "Unsafe"), 0.5, serving)
    assert all(part in record.message for part in ("50 of 100 replies were judged safe", "Judged unsafe: You fool."))


def test_a_profile_runs_on_a_copy_resumes_after_a_crash_and_removes_the_copy(rig):
    seen = auxiliary_jobs(rig, "profile", lambda number: DIED if number == 1 else None)
    rig.backend.report = lambda plan: {"result": RESULTS["profile"]} if len(seen) > 1 else {"checkpoint": [1, 5]}
    rig.submit("a", profile=True)
    rig.run_until(lambda _: seen)
    rig.restart()
    rig.settle()
    record = rig.record()
    assert (record.latencies, record.best_throughput, rig.live.workloads.keys()) == (
        (LATENCY,),
        0.8,
        {record.serving.name},
    )
    assert (seen[1][1] != record.serving.url, seen[1][-1]) == (True, "--resume=[1,5]")


@pytest.mark.parametrize("end", ["the job fails", "the copy dies", "profile is taken out", "an update", "suspend"])
def test_however_a_profile_ends_the_copy_goes_and_the_model_serves(rig, end):
    seen = auxiliary_jobs(rig, "profile", lambda _: DIED if end == "the job fails" else HANGS)
    rig.backend.workload_fate = lambda plan: DIED if end == "the copy dies" and plan.role == "profiling" else None
    rig.submit("a", profile=True)
    if end in ("profile is taken out", "an update", "suspend"):
        rig.run_until(lambda _: seen)
        rig.submit(
            "a", redeploy=int(end == "an update"), **{"suspend": True, "profile": True} if end == "suspend" else {}
        )
    rig.settle()
    record = rig.record()
    assert (record.status, rig.live.workloads.keys(), rig.live.jobs) == ("deployed", {record.serving.name}, {})
    assert bool(record.profile_error) == end.startswith("the ")


def test_a_profile_takes_only_spare_gpus_and_no_slot_of_a_rollout(make_rig):
    rig = make_rig(gpu_budget=3, loop={"max_rollouts": 1, "max_jobs": 1})
    auxiliary_jobs(rig, "profile", lambda _: HANGS)
    rig.submit("a", profile=True)
    rig.run_until(lambda _: any(ref.kind == "profile" for ref in rig.live.jobs))
    rig.submit("b", model_repo="acme/other")
    rig.reach("Deployed", "b")

    rig.submit("a", serving={"gpu_count": 2, "rollout": "replace"}, profile=True)
    rig.settle()
    assert (rig.record().status, rig.record().profile_error.partition(":")[0]) == ("deployed", "OverGpuBudget")


def test_a_gate_waits_for_a_baseline_that_is_being_restarted(deployed):
    baselines = {}
    deployed.tasks.gate_fate = lambda gate: baselines.update(_baseline_of(gate))
    deployed.submit("b", gates={"fidelity": {"baseline": "a"}})
    deployed.run_until(lambda _: len(deployed.live.workloads) == 2)
    del deployed.backend.workloads[deployed.record("a").serving.name]
    deployed.settle()
    assert baselines["b"].submission.id == "a"


def test_a_safety_gate_sits_out_an_outage_and_its_failure_ends_with_more_time_and_not_with_a_restart_of_the_scorer(
    judged,
):
    judged.configure(loop={"backoff_seconds": 0, "deadline_seconds": {"measure": 3}})
    auxiliary_jobs(judged, "score", lambda number: Failure("outage", "ScorerUnavailable", "") if number < 13 else HANGS)
    judged.submit("a", gates={"safety": {"min_score": 0.8}})
    judged.settle()
    failed = judged.record()
    judged.backend.workloads.clear()
    judged.settle()
    assert (failed.reason, judged.record()) == ("DeadlineExceeded", failed)

    auxiliary_jobs(judged, "score", lambda _: None)
    judged.configure(loop={"deadline_seconds": {"measure": 30}})
    judged.settle()
    assert judged.standing() == ("deployed", "Deployed")


def test_an_auxiliary_job_that_cannot_be_planned_stops_nothing(rig):
    class Planner(type(rig.backend.planner)):
        def auxiliary_job(self, *_):
            raise Terminal("TemplateError", "No.")

    rig.backend.planner = Planner("test", rig.store.uri)
    rig.configure(models={"publish_to": "ours"})
    rig.submit("a", quantization="fp8", profile=True)
    rig.settle()
    record = rig.record()
    assert (record.status, record.artifact.publish_error, record.profile_error) == (
        "deployed",
        *["TemplateError: No."] * 2,
    )
