"""On Kubernetes, the live objects alone are enough to go on from."""

import shutil
import signal

from tests.cli.user import until

REMEMBERED = ("pin", "previous_artifact", "promotion")


def test_records_come_back_without_the_state_folder_and_the_status_branch(site, on_cluster, server):
    fleet = on_cluster

    def lose_state():
        trash = fleet.state.rename(fleet.user.scratch / "trash")
        fleet.on_remote("update-ref", "-d", "refs/heads/status")
        until(lambda: shutil.rmtree(trash, ignore_errors=True) or not trash.exists())

    def standing():
        memory = fleet.recorded("loop/a.json")
        return {
            "record": fleet.record("a") | {"timestamp": None},
            "memory": {name: memory[name] for name in REMEMBERED},
            "rendered": fleet.on_remote("show", "status:status/rendered/a.yaml"),
            "writes": [write for write in site.writes() if write[1] not in ("leases", "events")],
            "services": [service["metadata"]["uid"] for service in site.list("InferenceService")],
            "stored": site.minio.contents(site.bucket),
            # Each pass asks again for the deletion of what is still stopping. Real deletions are among the writes.
            "work": {kind: count for kind, count in fleet.work().items() if kind != "delete_workload"},
            "requests": len(server.calls),
        }

    fleet.push(a="acme/tiny")
    with fleet.user.background("run") as loop:
        loop.wait_for("a: deployed")
        first = fleet.record("a")
        fleet.push(a="acme/other")
        loop.wait_for("a: deployed", 2)
        until(lambda: len(site.list("InferenceService")) == 1 and not site.list("Job"))
        before = standing()
        assert before["memory"]["previous_artifact"] == first["artifact"]["key"]
        # With the models gone, a pin that was forgotten could not be made again.
        shutil.rmtree(fleet.models / "acme")

        lose_state()
        loop.wait_for("a: deployed", 3)
        assert standing() == before
        assert loop.end(signal.SIGTERM) == 0

    lose_state()
    fleet.sync()
    assert standing() == before
    assert fleet.history() == ["Deployed"]

    fleet.push(a="acme/tiny")
    fleet.sync()
    reverted = fleet.record("a")
    serving = first["serving"] | {"source_commit": reverted["source_commit"]}
    assert (reverted["artifact"], reverted["serving"]) == (first["artifact"], serving)
    assert (fleet.work()["resolve"], fleet.work()["start_job"]) == (2, 2)
