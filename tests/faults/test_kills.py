"""One submission's whole life, under a loop that is killed in each stage."""

from tests.cli.user import answers, until
from tests.faults.fleet import NAME

ROLLOUT = ("resolve", "start_job", "start_workload", "run_stress", "promote")
TEARDOWN = ("withdraw", "delete_workload")
# What runs inside the loop dies with it, unfinished. What it has started elsewhere is adopted.
# `delete_service` is not counted: it never waits, so each pass asks again until the service is gone.
WORK = {"resolve": 2, "start_job": 1, "start_workload": 1, "run_stress": 2, "promote": 1, "withdraw": 1}


def assert_it_ended_well(fleet):
    assert fleet.record("a")["status"] == "torndown"
    assert "failed" not in fleet.history("Status")
    assert {name: fleet.work()[name] for name in WORK} == WORK
    until(lambda: not fleet.user.processes())


def test_a_local_loop_killed_in_each_stage_redoes_nothing_and_leaks_nothing(fleet):
    fleet.user.env["SCRIPTED"] = "1"
    fleet.configure()
    fleet.push(a="acme/tiny")
    for work in ROLLOUT:
        fleet.killed_at(work)
        assert bool(list(fleet.state.rglob("addresses/*"))) == (work == "promote")
    fleet.sync()
    record = fleet.record("a")
    assert (record["status"], record["stress"]["requests"]) == ("deployed", 3)
    assert answers(record)
    assert len(fleet.user.processes("reconciler.engine")) == 1

    fleet.push(a=None)
    for work in TEARDOWN:
        fleet.killed_at(work)
    fleet.sync()
    assert_it_ended_well(fleet)
    for kind in ("live/jobs", "live/services", "live/addresses", f"store/{NAME}"):
        assert list(fleet.state.glob(f"reconciler/*/{kind}/*")) == []
    [job_log], [server_log] = (fleet.state.rglob(f"logs/{kind}/*") for kind in ("jobs", "services"))
    assert (job_log.read_text().count("resolving acme/tiny"), server_log.read_text().count("serving")) == (1, 1)


def test_a_controller_killed_in_each_stage_redoes_nothing_and_leaks_nothing(site, on_cluster):
    fleet = on_cluster

    def kill_at(work):
        fleet.killed_at(work)
        site.patch("Lease", f"reconciler-{NAME}", {"spec": {"holderIdentity": ""}})

    def addresses():
        return [s for s in site.list("Service") if "reconciler/promotion" in s["metadata"].get("annotations", {})]

    fleet.push(a="acme/tiny")
    for work in ROLLOUT:
        kill_at(work)
        assert bool(addresses()) == (work == "promote")
    fleet.sync()
    record = fleet.record("a")
    assert (record["status"], record["stress"]["requests"]) == ("deployed", 3)
    assert [service["metadata"]["name"] for service in site.list("InferenceService")] == [record["serving"]["name"]]

    fleet.push(a=None)
    for work in TEARDOWN:
        kill_at(work)
    fleet.sync()
    assert_it_ended_well(fleet)
    until(lambda: not site.objects())
    assert site.minio.contents(site.bucket) == []
    kinds = ("jobs", "inferenceservices", "services")
    writes = [(verb, resource) for verb, resource, _ in site.writes() if resource in kinds]
    assert sorted(writes) == sorted((verb, kind) for verb in ("patch", "delete") for kind in kinds)
