import threading
from contextlib import closing

from reconciler.controller.observers.probes import Target, ThreadProbes
from reconciler.spec.defaults import build_submission
from reconciler.spec.settings import MonitorSettings
from tests.checks.server import HANG, Server, error
from tests.cluster.processes import until


def reasons(rig, id="a"):
    told = [(step.status, step.reason) for step in rig.repository.history(id)]
    return told[told.index(("deployed", "Deployed")) + 1 :]


def test_a_service_that_stops_answering_is_recorded_restarted_and_recovers_with_no_new_gate(deployed):
    serving, gates = deployed.record().serving, deployed.gates
    deployed.probes.answers = lambda name: deployed.counts["start_workload"] > 1
    deployed.spend(120, passes=2)
    assert reasons(deployed) == []
    deployed.spend(60, passes=1)
    assert deployed.record().unhealthy == "3 requests in a row failed: HTTP 500."
    deployed.settle()
    assert reasons(deployed) == [("pending", "Unhealthy"), ("deployed", "Recovered")]
    assert (deployed.record().serving, deployed.record().unhealthy, deployed.gates) == (serving, None, gates)


def test_restarts_are_bounded_also_across_restarts_of_the_loop_and_a_late_recovery_is_recorded(deployed):
    deployed.probes.answers = lambda name: False
    for _ in range(4):
        deployed.restart()
        deployed.spend(600, passes=10)
    assert (deployed.standing(), deployed.counts["start_workload"]) == (("failed", "Unhealthy"), 3)
    deployed.probes.answers = lambda name: True
    deployed.spend(60, passes=1)
    assert deployed.standing() == ("deployed", "Recovered")


def test_a_service_whose_answers_flap_for_hours_leaves_few_commits(deployed):
    deployed.configure(monitor={"restarts": 0})
    deployed.probes.answers = lambda name: deployed.clock.now // 480 % 2
    deployed.spend(2 * 3600, passes=60)
    assert deployed.standing() == ("failed", "Unhealthy")
    # It answers for eight minutes at a time, and the fourth incident asks for fourteen.
    assert [reason for _, reason in reasons(deployed)] == [*["Unhealthy", "Recovered"] * 3, "Unhealthy"]


def test_a_service_that_keeps_dying_and_coming_back_leaves_few_commits(deployed):
    deployed.configure(loop={"retries": 100, "backoff_seconds": 0})
    name = deployed.record().serving.name
    for _ in range(15):
        deployed.backend.kill(name)
        deployed.spend(100, passes=4)
    assert (deployed.standing(), len(reasons(deployed))) == (("pending", "Unhealthy"), 5)
    deployed.spend(3600)
    assert deployed.standing() == ("deployed", "Recovered")


def test_the_revision_before_a_failed_update_is_watched_too(deployed):
    deployed.submit("a", redeploy=1, gates={"stress": {"max_p50_seconds": 0.1}})
    deployed.settle()
    deployed.probes.answers = lambda name: False
    deployed.spend(180)
    assert (deployed.standing(), bool(deployed.record().unhealthy)) == (("failed", "TooSlow"), True)
    deployed.probes.answers = lambda name: True
    deployed.spend(300, passes=5)
    assert (deployed.standing(), deployed.record().unhealthy) == (("failed", "TooSlow"), None)


def test_when_most_fail_at_once_none_is_restarted(rig):
    rig.submit(*"abcd")
    rig.settle()
    rig.probes.answers = lambda name: False
    rig.spend(600, passes=6)
    assert ({rig.record(id).reason for id in "abcd"}, rig.counts["delete_workload"]) == ({"Unhealthy"}, 0)


def test_real_requests_are_tallied_for_each_process():
    settings, changed = MonitorSettings(0.01, 0.5, 3, 2), threading.Event()
    with Server(models=["a"]) as server, closing(ThreadProbes(changed.set)) as probes:

        def tally(ready_at=1):
            target = Target(server.url, build_submission("a", {"model_repo": "acme/tiny"}), ready_at, False)
            return probes.follow({"service": target}, settings).get("service")

        assert (until(tally).failures, changed.is_set()) == (0, False)
        for reply, words in ((error(500, "engine dead"), "engine dead"), (HANG, "no reply within")):
            server.script = lambda call, reply=reply: reply
            until(lambda words=words: words in tally().evidence and tally().failures > 1)
        assert (changed.is_set(), tally(ready_at=2)) == (True, None)
